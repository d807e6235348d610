"""Tests in one pair of live processes. Only one of the two runs at any moment."""

import random
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ..gate.paired import NEW, OLD
from ..measuring.schedules import OWN_PASSES
from ..results.record import Record
from ..runtime.system import time
from .messages import (
    Answer,
    AtBenchmark,
    Done,
    FinishBenchmark,
    Order,
    RunTest,
    TakeTurn,
    TearDown,
    TurnTaken,
)
from .process import Worker

_MOST_RUNS, _FEWEST_TURNS = 40, 3
_TURNS_FOR_A_MEDIAN = 8
_SHORT_RUN_SECONDS = 0.015
_GRACE_SECONDS, _UNKNOWN_SECONDS = 2, 4
_NOT_RUN = Done(None)

Turns = list[tuple[int, Mapping[str, float | None]]]


@dataclass(frozen=True)
class Visit:
    """What to measure of one test in one pair."""

    key: str
    seconds: float = 0.0
    """For each of its results, on each side."""
    settled: frozenset[str] = frozenset()
    """The results that need no more."""
    passes: bool = False
    """Whether the figures that come from passes of their own are still needed."""
    settled_metrics: frozenset[str] = frozenset()
    is_quick: bool = False
    """Whether this pair may be its only one, and so must hold enough turns by itself."""


@dataclass
class PairResult:
    """How a test ended on each side, and its turns."""

    old: Done
    new: Done
    turns: dict[str, Turns] = field(default_factory=dict)
    """By the result's name, for those that both sides measured."""
    twin_may_be_to_blame: bool = False

    @property
    def failed(self) -> bool:
        return bool(self.old.problem or self.new.problem)

    @property
    def both_skipped(self) -> bool:
        return all(done.problem and done.problem.is_skip for done in (self.old, self.new))

    def add_run(self, side: int, done: Done, names: Collection[str]) -> None:
        """A whole run of the test counts as one turn."""
        for name in done.records.keys() & names:
            self.turns.setdefault(name, []).append((side, _figures(done.records[name])))

    def shared(self, visit: Visit) -> set[str]:
        return self.old.records.keys() & self.new.records.keys() - visit.settled


def _figures(record: Record) -> dict[str, float | None]:
    more = filter(None, (metric.undisturbed for metric in record.metrics.values()))
    return {name: record.value(name) for name in (*record.metrics, *more)}


class Pair:
    """Three ways to take turns, from the most exact to the most tolerant of fixtures that clash."""

    def __init__(self, old: Worker, new: Worker, core: int | None = None) -> None:
        self.workers = (old, new)
        self._random = random.Random()
        self._core = self._random.randrange(2**16) if core is None else core

    def _order(self) -> list[int]:
        return self._random.sample([OLD, NEW], 2)

    def _both_ways(self) -> list[int]:
        """Each goes first once, which cancels a steady drift."""
        first = self._order()
        return [*first, *reversed(first)]

    def _ask(self, side: int, order: Order, expected: float = _UNKNOWN_SECONDS) -> Answer:
        may_clash = self.workers[1 - side].may_hold_fixtures
        return self.workers[side].ask(order, _GRACE_SECONDS + 3 * expected if may_clash else None)

    def _start(self, visit: Visit) -> RunTest:
        return RunTest(visit.key, self._core, is_brief=visit.is_quick)

    def _result(self, done: Mapping[int, Answer]) -> PairResult:
        old, new = done.get(OLD, _NOT_RUN), done.get(NEW, _NOT_RUN)
        assert isinstance(old, Done) and isinstance(new, Done)
        twin = self.workers[NEW if old.problem else OLD]
        return PairResult(old, new, twin_may_be_to_blame=twin.may_hold_fixtures)

    def together(self, visit: Visit) -> PairResult:
        """Both hold their fixtures, and a benchmark's turns are milliseconds apart."""
        deadline = time.perf_counter() + 3 * visit.seconds
        result = again = self._run_together(visit)
        old, new = result.old, result.new
        # A benchmark that the sides reach in another order is left to a later pair.
        once = result.shared(visit) - result.turns.keys() - (old.took_turns & new.took_turns)
        for runs in range(1, _MOST_RUNS + 1):
            if again.failed:
                break  # a test need not be able to run twice in one process
            result.add_run(OLD, again.old, once)
            result.add_run(NEW, again.new, once)
            is_late = time.perf_counter() > deadline
            is_enough = is_late and (runs >= _FEWEST_TURNS or not visit.is_quick)
            if is_enough or not once - old.took_turns - new.took_turns:
                break
            again = self._run_together(
                Visit(visit.key, settled=frozenset({*old.records, *new.records}))
            )
        return result

    def _run_together(self, visit: Visit) -> PairResult:
        at: dict[int, Answer] = {}
        expected: float = _UNKNOWN_SECONDS
        for side in self._order():
            start = time.perf_counter()
            at[side] = answer = self._ask(side, self._start(visit), expected)
            expected = time.perf_counter() - start
            problem = answer.problem if isinstance(answer, Done) else None
            if problem and not problem.is_skip and side == NEW:
                break  # where the ref fails or either skips, it matters what the other side does
        turns = {}
        while waiting := {side: a for side, a in at.items() if isinstance(a, AtBenchmark)}:
            names = {answer.name for answer in waiting.values()}
            together, going_on = len(waiting) == 2 and len(names) == 1, list(waiting)
            if together and not names <= visit.settled:
                turns[names.pop()] = self._take_turns(at, waiting, visit)
            elif not together:
                # One side has a benchmark that the other lacks, or has later: let it go on alone.
                going_on = [max(waiting, key=lambda side: waiting[side].name in visit.settled)]
            finish = _finish(visit, together)
            at |= {s: self._ask(s, finish) for s in going_on if at[s] is waiting[s]}
        return replace(self._result(at), turns=turns)

    def _take_turns(
        self, at: dict[int, Answer], waiting: Mapping[int, AtBenchmark], visit: Visit
    ) -> Turns:
        slower = max(answer.call_seconds for answer in waiting.values())
        # Equal numbers of calls meet a cache's or a buffer's cycle alike, unless one side is far
        # quicker: its turn would then be mostly our own cost.
        calls = {
            side: max(1, round(a.turn_seconds / min(slower, 2 * a.call_seconds)))
            for side, a in waiting.items()
        }
        turns: Turns = []
        # Reaching the benchmark has cost a few calls, so slow ones get at least as many turns.
        seconds = max(visit.seconds, _FEWEST_TURNS * min(slower, 5 * visit.seconds))
        deadline = time.perf_counter() + len(waiting) * seconds
        # Where turns must be long, the look would otherwise hold too few for a median.
        is_short = max(slower, *(a.turn_seconds for a in waiting.values())) < _SHORT_RUN_SECONDS
        needs_a_median = visit.is_quick or seconds > _SHORT_RUN_SECONDS
        fewest = _TURNS_FOR_A_MEDIAN if is_short and needs_a_median else 1
        while len(turns) < fewest or time.perf_counter() < deadline:
            for side in filter(waiting.__contains__, self._both_ways()):
                answer = self._ask(side, TakeTurn(calls[side], self._core), 1 + slower)
                if not isinstance(answer, TurnTaken):
                    at[side] = answer
                    return []
                turns.append((side, answer.figures))
        return turns

    def alone(self, side: int, visit: Visit) -> Done:
        at = {side: self._ask(side, self._start(visit))}
        while isinstance(answer := at[side], AtBenchmark):
            if visit.seconds and answer.name not in visit.settled:
                self._take_turns(at, {side: answer}, visit)
            if at[side] is answer:
                at[side] = self._ask(side, _finish(visit, True))
        assert isinstance(answer, Done)
        return answer

    def by_runs(self, visit: Visit) -> PairResult:
        """A turn is a short run of the whole test, after which all its fixtures end."""
        deadline = time.perf_counter() + 4 * visit.seconds
        for side in (OLD, NEW):
            self._ask(side, TearDown())
        runs: list[tuple[int, Done]] = []
        firsts: dict[int, Answer] = {}
        while not runs or (time.perf_counter() < deadline and len(runs) < 2 * _MOST_RUNS):
            for side in self._both_ways():
                passes = visit.passes and side not in firsts
                done = self.alone(side, replace(visit, seconds=_SHORT_RUN_SECONDS, passes=passes))
                self._ask(side, TearDown())
                firsts.setdefault(side, done)
                if done.problem:  # a test need not be able to run twice in one process
                    return self._of_runs(visit, firsts, runs)
                runs.append((side, done))
        return self._of_runs(visit, firsts, runs)

    def by_processes(self, visits: Sequence[Visit]) -> dict[str, PairResult]:
        """One side runs all these tests and ends, and then the other. It needs a fresh pair."""
        runs: dict[Visit, list[tuple[int, Done]]] = {}
        for side in self._order():
            for visit in visits:
                if self.workers[side].alive:  # after a crash, the next pair goes on from here
                    runs.setdefault(visit, []).append((side, self.alone(side, visit)))
            self.workers[side].end()
        return {
            visit.key: self._of_runs(visit, dict(found), found)
            for visit, found in runs.items()
            if len(found) == 2 or found[0][1].problem
        }

    def _of_runs(
        self, visit: Visit, firsts: Mapping[int, Answer], runs: Sequence[tuple[int, Done]]
    ) -> PairResult:
        result = self._result(firsts)
        for side, done in runs:
            result.add_run(side, done, result.shared(visit))
        return result


def _finish(visit: Visit, is_compared: bool) -> FinishBenchmark:
    """The test may read its own memory figure, so one pass is always made."""
    passes = OWN_PASSES.calls if visit.passes and is_compared and not visit.is_quick else 1
    return FinishBenchmark(passes, visit.settled_metrics)
