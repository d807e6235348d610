"""One test in one pair of live processes. Only one of the two runs at any moment."""

import random
import time
from collections.abc import Collection
from dataclasses import dataclass, field

from ..gate.paired import NEW, OLD, Figures, Turns
from ..measuring.plan import ROUND_SECONDS
from .process import Message, Side, SideEnded

_MOST_RUNS = 40


@dataclass
class Bout:
    """What the two sides showed. Lists are indexed by `OLD` and `NEW`."""

    figures: dict[str, list[Figures]] = field(default_factory=dict)
    """By the result's name, for those that both sides measured."""
    turns: dict[str, Turns] = field(default_factory=dict)
    names: list[set[str]] = field(default_factory=lambda: [set(), set()])
    problems: list[str | None] = field(default_factory=lambda: [None, None])
    tolerance: float | None = None


class Pair:
    def __init__(self, old: Side, new: Side) -> None:
        self.sides = (old, new)
        self._random = random.Random()
        self._core = self._random.randrange(2**16)

    def _order(self) -> list[int]:
        return self._random.sample([OLD, NEW], 2)

    def _ask(self, side: int, message: Message) -> Message:
        try:
            return self.sides[side].ask(message | {"core": self._core})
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
            if name in turns:
                bout.turns[name] = turns[name]
            elif all(result["took_turns"] for result in both):
                continue  # the sides reach it in another order; a later pair gets it
            else:
                bout.turns[name] = [(side, both[side]["joules"]) for side in (OLD, NEW)]
                if not any(result["took_turns"] for result in both):
                    once.append(name)
            bout.figures[name] = both
        if once:
            self._repeat(test, bout, once, start + 3 * seconds)
        return bout

    def _repeat(self, test: str, bout: Bout, names: list[str], deadline: float) -> None:
        """Results that are measured once take their turn as a whole test."""
        for _ in range(_MOST_RUNS):
            if time.perf_counter() > deadline:
                break
            ends, _turns = self._run_once(test, bout.names[OLD] | bout.names[NEW], 0, False)
            found = [{r["name"] or "": r["joules"] for r in end["results"]} for end in ends]
            if any(end["problem"] for end in ends):
                break  # a test need not be able to run twice in one process
            for name in names:
                bout.turns[name] += [(side, found[side].get(name)) for side in (OLD, NEW)]

    def _run_once(
        self, test: str, settled: Collection[str], seconds: float, memory: bool
    ) -> tuple[list[Message], dict[str, Turns]]:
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

    def _take_turns(self, at: list[Message], seconds: float) -> Turns:
        slower = max(message["call_seconds"] for message in at)
        order = {"do": "turn", "calls": max(1, round(ROUND_SECONDS / slower))}
        turns: Turns = []
        deadline = time.perf_counter() + 2 * seconds
        while time.perf_counter() < deadline:
            # Each goes first once, which cancels a steady drift.
            first = self._order()
            for side in (*first, *reversed(first)):
                answer = self._ask(side, order)
                if answer["is"] == "done":
                    at[side] = answer
                    return []
                turns.append((side, answer["joules"]))
        return turns
