"""`compare()`: several functions taking turns, so that all meet the same noise."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

from .. import stats
from ..errors import EnergyError
from ..gate.wall_time import Ratios, describe, disagreement, rests_on_cpu_time
from ..instruments.protocol import Setting
from ..instruments.registry import declared_metrics
from ..results.measurement import Benchmark
from ..results.metrics import JOULES
from ..results.reference import Reference, Share
from ..runtime.system import math
from ..sources.pool import Sources
from ..sources.shared_state import this_process
from ..text.console import for_console
from ..text.html import notebook_table
from ..text.tables import align, printable
from ..text.units import format_bytes, format_joules, format_seconds
from .awaiting import finish
from .driver import Driver, run
from .schedules import Plan, standard

_CHANCE_OF_A_FALSE_ALARM, _CHANCE_OF_A_MISS = 0.001, 0.01
"""At one look at a ratio that lies right on its budget."""


class Comparison(Mapping[str, Benchmark[Any]]):
    """What `compare()` gives: each candidate's `Benchmark` by its name. Print it for a table."""

    def __init__(self, results: Mapping[str, Benchmark[Any]]) -> None:
        self._results = dict(results)

    def __getitem__(self, name: str) -> Benchmark[Any]:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def ratio(self, name: str) -> stats.Ratio:
        """That candidate's energy over the first one's, with its 95% interval.

        Where an estimate's CPU time and wall time disagree, the interval reaches to both ratios.
        """
        return self._ratio(next(iter(self)), name)

    @property
    def winner(self) -> str | None:
        """The candidate that surely takes the least energy. None if that was not shown."""
        if len(self) < 2 or not all(result.joules for result in self.values()):
            return None
        least = self._least()
        beaten = (self._ratio(least, name).low > 1 for name in self if name != least)
        return least if all(beaten) else None

    def _least(self) -> str:
        return min(self, key=lambda name: self[name].joules or 0)

    def _disagreement(self, base: str, name: str) -> Ratios | None:
        first, other = self[base], self[name]
        if not (rests_on_cpu_time(first) and first.joules and other.joules):
            return None
        rounds = zip(
            first.round_joules, other.round_joules, first.round_seconds, other.round_seconds,
            strict=False,
        )  # fmt: skip
        gaps = [math.log(t2 / t1 * j1 / j2) for j1, j2, t1, t2 in rounds if j1 and j2 and t1 and t2]
        cpu = other.joules / first.joules
        return disagreement([(cpu, cpu * math.exp(gap)) for gap in stats.batch_means(gaps)])

    def _ratio(self, base: str, name: str, tail: float = 0.025) -> stats.Ratio:
        first, other = self[base], self[name]
        if not first.joules or other.joules is None:
            raise EnergyError(
                f"there is no ratio of {name} ({format_joules(other.joules)}) "
                f"to {first.name} ({format_joules(first.joules)})"
            )
        value = other.joules / first.joules
        if other is first or not value:
            return stats.ratio_interval(value, 0)
        # Rounds of the same index ran side by side, so their common noise cancels here.
        pairs = zip(first.round_joules, other.round_joules, strict=False)
        residuals = [(b - value * a) / other.joules for a, b in pairs]
        margin = stats.margin(stats.batch_means(residuals), tail) if residuals[1:] else math.inf
        ratio = stats.ratio_interval(value, margin)
        wall = (self._disagreement(base, name) or (value, value))[1]
        return stats.Ratio(value, min(ratio.low, wall), max(ratio.high, wall))

    def _conclusion(self) -> list[str]:
        if self.winner is not None:
            return [f"winner: {self.winner}"]
        if len(self) < 2 or not all(result.joules for result in self.values()):
            return []
        doubts = [
            f"winner: inconclusive. For {name} beside {base}, {describe(ratios)}"
            for base, name in combinations(self, 2)
            if self._least() in (base, name) and (ratios := self._disagreement(base, name))
        ]
        return doubts or ["winner: too close to call"]

    def _table(self) -> list[tuple[str, ...]]:
        first = next(iter(self.values()))
        rows: list[tuple[str, ...]] = [
            ("", f"energy ({first.provenance})", "time", "peak memory", "ratio")
        ]
        for name, result in self.items():
            known = first.joules and result.joules is not None
            rows.append((
                str(name),
                format_joules(result.joules, result.uncertainty),
                format_seconds(result.seconds),
                "" if result.peak_memory is None else format_bytes(result.peak_memory),
                "1" if result is first else str(self.ratio(name)) if known else "unknown",
            ))  # fmt: skip
        return rows

    def _warnings(self) -> list[str]:
        return list(dict.fromkeys(w for result in self.values() for w in result.warnings))

    def __str__(self) -> str:
        notes = [*self._conclusion(), *(f"warning: {w}" for w in self._warnings())]
        return for_console("\n".join([*align(self._table()), *map(printable, notes)]))

    def _repr_html_(self) -> str:
        return notebook_table(
            "; ".join(["for one call", *self._conclusion()]), self._table(), self._warnings()
        )

    __repr__ = __str__


def as_reference(name: str, first: Benchmark[Any], result: Benchmark[Any]) -> Reference:
    """The first of two benchmarks that took turns, as the judge needs it for the other's ratios."""
    shares = {}
    limited = [metric for metric in declared_metrics().values() if metric.ratio_budget]
    for metric in (each for m in limited for each in (m.name, *m.finer)):
        own, theirs = result.figure(metric), first.figure(metric)
        if own is not None and theirs is not None:
            rooms = [each.unseen.get(metric, 0) for each in (first, result)]
            room = None if None in rooms else max(each or 0 for each in rooms)
            shares[metric] = Share(own, theirs, room=room)
    energy = shares.pop(JOULES.name, None)
    if energy and energy.theirs and energy.room == 0:
        if first.round_joules[1:] and result.round_joules[1:]:
            both = Comparison({"first": first, "result": result})
            low = both._ratio("first", "result", _CHANCE_OF_A_FALSE_ALARM).low
            high = both._ratio("first", "result", _CHANCE_OF_A_MISS).high
            energy = replace(energy, low=low, high=high)
        shares[JOULES.name] = energy
    return Reference(name, shares)


def compare(
    candidates: Mapping[str, Callable[..., Any]],
    *,
    setup: Callable[[], Any] | None = None,
    min_time: float | None = None,
    rounds: int | None = None,
    sources: Sources = None,
    memory: bool = True,
    idle: bool = False,
    hold: float | None = None,
    tick: float = 1.0,
) -> Comparison:
    """Benchmark the candidates in short turns in random order. Options are `benchmark()`'s.

    >>> table = compare({"max": lambda: max(data), "sorted": lambda: sorted(data)[-1]})
    >>> table.ratio("sorted").low > 1  # is it surely hungrier than the first?
    """
    plan = Plan(min_time, rounds, memory, idle, hold, tick)
    setting = Setting(this_process().pool.sensors(sources), memory, idle)
    drivers = [Driver(fn, setup, setting, name) for name, fn in checked(candidates).items()]

    async def work() -> Comparison:
        for driver in drivers:
            await driver.finish_first_call()
        results = await run(drivers, standard(drivers, plan))
        return Comparison(dict(zip(candidates, results, strict=True)))

    result: Comparison = finish(work(), any(driver.awaits for driver in drivers))
    return result


def checked(candidates: Mapping[str, Any]) -> Mapping[Any, Any]:
    if not isinstance(candidates, Mapping) or not candidates:
        raise ValueError("compare() needs a dict from names to functions, with one entry or more")
    return candidates
