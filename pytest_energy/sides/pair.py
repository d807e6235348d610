"""One test in one pair of live processes. Only one of the two runs at any moment."""

import random
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ..measuring.plan import ROUND_SECONDS
from ..results.checks import METRICS
from .process import Message, Side, SideEnded

OLD, NEW = 0, 1
_MOST_RUNS = 40

Figures = dict[str, float | None]


@dataclass
class Bout:
    """What the two sides showed. Lists are indexed by `OLD` and `NEW`."""

    figures: dict[str, list[Figures]] = field(default_factory=dict)
    """By the result's name, for those that both sides measured."""
    names: list[set[str]] = field(default_factory=lambda: [set(), set()])
    problems: list[str | None] = field(default_factory=lambda: [None, None])
    tolerance: float | None = None


class Pair:
    def __init__(self, old: Side, new: Side) -> None:
        self.sides = (old, new)
        self._random = random.Random()

    def _order(self) -> list[int]:
        return self._random.sample([OLD, NEW], 2)

    def _ask(self, side: int, message: Message) -> Message:
        try:
            return self.sides[side].ask(message)
        except SideEnded as error:
            return {"is": "done", "problem": str(error), "results": []}

    def run(self, test: str, settled: Collection[str], seconds: float, memory: bool) -> Bout:
        """Measure the test's results, but for the `settled` ones, for about `seconds` each."""
        bout, start = Bout(), time.perf_counter()
        ends, turns = self._run_once(test, settled, seconds, memory)
        bout.problems = [end["problem"] for end in ends]
        bout.tolerance = ends[NEW].get("tolerance")
        results = [{result["name"] or "": result for result in end["results"]} for end in ends]
        bout.names = [set(found) for found in results]
        if any(bout.problems):
            return bout
        once = []
        for name in bout.names[OLD] & bout.names[NEW] - set(settled):
            both = [results[side][name] for side in (OLD, NEW)]
            figures = [{metric: result.get(metric) for metric in METRICS} for result in both]
            if name in turns:
                for side, joules in enumerate(turns[name]):
                    figures[side]["joules"] = joules
            elif any(result["took_turns"] for result in both):
                if all(result["took_turns"] for result in both):
                    continue  # the sides reach it in another order; a later pair gets it
            else:
                once.append(name)
            bout.figures[name] = figures
        if once:
            self._repeat(test, bout, once, start + 3 * seconds)
        return bout

    def _repeat(self, test: str, bout: Bout, names: list[str], deadline: float) -> None:
        """Results that are measured once take their turn as a whole test."""
        runs: dict[str, list[list[float | None]]] = {
            name: [[figures["joules"]] for figures in bout.figures[name]] for name in names
        }
        for _ in range(_MOST_RUNS):
            if time.perf_counter() > deadline:
                break
            ends, _turns = self._run_once(test, bout.names[OLD] | bout.names[NEW], 0, False)
            found = [{r["name"] or "": r["joules"] for r in end["results"]} for end in ends]
            if any(end["problem"] for end in ends):
                break  # a test need not be able to run twice in one process
            for name in names:
                for side in (OLD, NEW):
                    runs[name][side].append(found[side].get(name))
        for name in names:
            for side in (OLD, NEW):
                # The mean keeps the first run in: for cached work it is the only true one.
                bout.figures[name][side]["joules"] = _mean(runs[name][side])

    def _run_once(
        self, test: str, settled: Collection[str], seconds: float, memory: bool
    ) -> tuple[list[Message], dict[str, list[float | None]]]:
        at: list[Message] = [{}, {}]
        for side in self._order():
            at[side] = self._ask(side, {"do": "run", "test": test})
        turns = {}
        while waiting := [side for side in (OLD, NEW) if at[side]["is"] == "benchmark"]:
            names = {at[side]["name"] for side in waiting}
            together = len(waiting) == 2 and len(names) == 1
            if together and not names <= set(settled):
                name = names.pop()
                turns[name] = self._take_turns(at, seconds)
            elif len(waiting) == 2 and not together:
                # One side has a benchmark that the other lacks, or has later: let it go on alone.
                ahead = [side for side in waiting if at[side]["name"] in settled]
                waiting = (ahead or self._order())[:1]
            for side in waiting:
                if at[side]["is"] != "done":
                    at[side] = self._ask(side, {"do": "finish", "memory": memory and together})
        return at, turns

    def _take_turns(self, at: list[Message], seconds: float) -> list[float | None]:
        slower = max(message["call_seconds"] for message in at)
        order = {"do": "turn", "calls": max(1, round(ROUND_SECONDS / slower))}
        joules: list[list[float | None]] = [[], []]
        deadline = time.perf_counter() + 2 * seconds
        while time.perf_counter() < deadline:
            # Each goes first once, which cancels a steady drift.
            first = self._order()
            for side in (*first, *reversed(first)):
                answer = self._ask(side, order)
                if answer["is"] == "done":
                    at[side] = answer
                    return [None, None]
                joules[side].append(answer["joules"])
        return [_mean(values) for values in joules]


def _mean(values: list[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if len(known) == len(values) else None
