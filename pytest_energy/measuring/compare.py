"""`compare()`: several functions taking turns, so that all meet the same noise."""

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .. import stats
from ..errors import EnergyError
from ..tables import align
from ..units import format_bytes, format_joules, format_seconds
from .driving import drive
from .holding import held_turn
from .idle import idle_watts
from .measurement import Benchmark
from .meter import Meter, Sources, sensors
from .plan import ROUND_SECONDS, STEPS_IN_A_TURN, Plan
from .runner import Runner, Turn
from .summary import summarize

_FEWEST_TURNS = 5
_MOST_TURNS = 100


@dataclass(frozen=True)
class Ratio:
    """Energy relative to the first candidate, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3g}× ({self.low:.3g} to {self.high:.3g})"


class Comparison(Mapping[str, Benchmark[Any]]):
    def __init__(self, results: Mapping[str, Benchmark[Any]]) -> None:
        self._results = dict(results)

    def __getitem__(self, name: str) -> Benchmark[Any]:
        return self._results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def ratio(self, name: str) -> Ratio:
        first, other = next(iter(self.values())), self[name]
        if not first.joules or other.joules is None:
            raise EnergyError(
                f"there is no ratio of {name} ({format_joules(other.joules)}) "
                f"to {first.name} ({format_joules(first.joules)})"
            )
        value = other.joules / first.joules
        if other is first:
            return Ratio(value, value, value)
        # Rounds of the same index ran side by side, so their common noise cancels here.
        pairs = zip(first.round_joules, other.round_joules, strict=False)
        residuals = [(b - value * a) / first.joules for a, b in pairs]
        margin = stats.margin(stats.batch_means(residuals)) if len(residuals) > 1 else math.inf
        return Ratio(value, max(0.0, value - margin), value + margin)

    def __str__(self) -> str:
        first = next(iter(self.values()))
        rows = [("", f"energy ({first.provenance})", "time", "peak memory", "ratio")]
        for name, result in self.items():
            known = first.joules and result.joules is not None
            rows.append((
                str(name),
                format_joules(result.joules, result.uncertainty),
                format_seconds(result.seconds),
                "" if result.peak_memory is None else format_bytes(result.peak_memory),
                "1" if result is first else str(self.ratio(name)) if known else "unknown",
            ))  # fmt: skip
        warnings = dict.fromkeys(w for result in self.values() for w in result.warnings)
        return "\n".join([*align(rows), *(f"warning: {warning}" for warning in warnings)])

    __repr__ = __str__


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
    """Benchmark the candidates in short turns in random order. Options are `benchmark()`'s."""
    plan = Plan(min_time, rounds, memory, idle, hold, tick)
    runners = make_runners(candidates, setup, sensors.meter(sources))
    awaits = any(runner.awaits for runner in runners.values())
    result: Comparison = drive(run_comparison(runners, plan), awaits)
    return result


def make_runners(
    candidates: Mapping[str, Callable[..., Any]], setup: Callable[[], Any] | None, meter: Meter
) -> dict[str, Runner]:
    if not isinstance(candidates, Mapping) or not candidates:
        raise ValueError("compare() needs a dict from names to functions, with one entry or more")
    return {name: Runner(function, setup, meter) for name, function in candidates.items()}


async def run_comparison(runners: Mapping[str, Runner], plan: Plan) -> Comparison:
    meter = next(iter(runners.values())).meter
    idle = idle_watts(meter) if plan.idle else None
    for runner in runners.values():
        await runner.warm_up()
    slowest = max(runner.call_seconds for runner in runners.values())
    shortest = max([ROUND_SECONDS, *(c.resolution_seconds for c in meter.coarse)])
    fitting = min(_MOST_TURNS, int(plan.seconds / max(shortest, slowest)))
    count = plan.rounds or (_FEWEST_TURNS if meter.coarse else max(_FEWEST_TURNS, fitting))
    seconds = plan.seconds / count
    turns: dict[str, list[Turn]] = {name: [] for name in runners}
    shuffler = random.Random()  # the user's own random stream stays as it was
    for _ in range(1 if plan.hold else count):
        for name in shuffler.sample(list(runners), len(runners)):
            runner = runners[name]
            turns[name].append(
                await held_turn(runner, plan)
                if plan.hold
                else await runner.turn(1, runner.calls_in(seconds), STEPS_IN_A_TURN)
            )
    results = {}
    for name, runner in runners.items():
        watch = await runner.peaks() if plan.memory else None
        results[name] = summarize(runner, name, turns[name], watch, idle)
    return Comparison(results)
