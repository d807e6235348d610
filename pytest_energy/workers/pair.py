"""One test in one pair of live processes. Only one of the two runs at any moment."""

import random
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from ..gate.paired import NEW, OLD
from ..measuring.schedules import OWN_PASSES, ROUND_SECONDS
from ..results.record import Record
from ..system import time
from .messages import Answer, AtBenchmark, Done, FinishBenchmark, RunTest, TakeTurn, TurnTaken
from .process import Worker

_MOST_RUNS = 40

Turns = list[tuple[int, Mapping[str, float | None]]]


@dataclass
class PairResult:
    old: Done
    new: Done
    turns: dict[str, Turns] = field(default_factory=dict)
    """By the result's name, for those that both sides measured."""


def _as_a_turn(side: int, record: Record) -> tuple[int, dict[str, float | None]]:
    return side, {name: record.value(name) for name in record.metrics}


class Pair:
    def __init__(self, old: Worker, new: Worker) -> None:
        self.workers = (old, new)
        self._random = random.Random()
        self._core = self._random.randrange(2**16)

    def _order(self) -> list[int]:
        return self._random.sample([OLD, NEW], 2)

    def run(self, test: str, settled: Collection[str], seconds: float, passes: bool) -> PairResult:
        """Measure the test's results, but for the `settled` ones, for about `seconds` each."""
        deadline = time.perf_counter() + 3 * seconds
        result = self._run_once(test, settled, seconds, passes)
        old, new = result.old, result.new
        # A benchmark that the sides reach in another order is left to a later pair.
        once = old.records.keys() & new.records.keys() - {*settled, *result.turns}
        once -= old.took_turns & new.took_turns
        # Results that are measured once take their turn as a whole test.
        again = result
        for _ in range(_MOST_RUNS):
            if again.old.problem or again.new.problem:
                break  # a test need not be able to run twice in one process
            for side, done in enumerate((again.old, again.new)):
                for name in once & done.records.keys():
                    result.turns.setdefault(name, []).append(_as_a_turn(side, done.records[name]))
            if not once - old.took_turns - new.took_turns or time.perf_counter() > deadline:
                break
            again = self._run_once(test, {*old.records, *new.records}, 0, False)
        return result

    def _run_once(
        self, test: str, settled: Collection[str], seconds: float, passes: bool
    ) -> PairResult:
        at = {side: self.workers[side].ask(RunTest(test, self._core)) for side in self._order()}
        turns = {}
        while waiting := {side: a for side, a in at.items() if isinstance(a, AtBenchmark)}:
            names = {answer.name for answer in waiting.values()}
            together, going_on = len(waiting) == 2 and len(names) == 1, list(waiting)
            if together and not names <= set(settled):
                slower = max(answer.call_seconds for answer in waiting.values())
                turns[names.pop()] = self._take_turns(at, slower, seconds)
            elif not together:
                # One side has a benchmark that the other lacks, or has later: let it go on alone.
                going_on = [max(waiting, key=lambda side: waiting[side].name in settled)]
            # The test may read its own memory figure, so one pass is always made.
            finish = FinishBenchmark(OWN_PASSES.calls if passes and together else 1)
            at |= {s: self.workers[s].ask(finish) for s in going_on if at[s] is waiting[s]}
        old, new = at[OLD], at[NEW]
        assert isinstance(old, Done) and isinstance(new, Done)
        return PairResult(old, new, turns)

    def _take_turns(self, at: dict[int, Answer], call_seconds: float, seconds: float) -> Turns:
        order = TakeTurn(max(1, round(ROUND_SECONDS / call_seconds)), self._core)
        turns: Turns = []
        deadline = time.perf_counter() + 2 * seconds
        while time.perf_counter() < deadline:
            # Each goes first once, which cancels a steady drift.
            first = self._order()
            for side in (*first, *reversed(first)):
                answer = self.workers[side].ask(order)
                if not isinstance(answer, TurnTaken):
                    at[side] = answer
                    return []
                turns.append((side, answer.figures))
        return turns
