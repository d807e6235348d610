"""The rule for a noisy figure against one from another day, when the machine had another speed.

Whatever is unsure about the two days widens the interval, so gross growth shows through any load.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from .. import stats
from ..results.checks import Check
from ..results.metrics import Metric
from ..results.record import Record
from ..runtime.system import math
from .paired import judge_ratio

Pace = Mapping[str, Any] | None
"""A result's `pace` field."""

# The spread between runs of unchanged code, after allowing for the pace, until saves have shown it.
_BENCHMARK_SPREAD, _SINGLE_RUN_SPREAD, _LEAST_SPREAD = 0.035, 0.06, 0.005
_LONG_WINDOW_SECONDS = 0.5
"""A single window this long averages as much as a benchmark does."""
_PRIOR_SAVES = 3
_STEADY_ROUNDS, _STEADY_RUNS = 1e-3, 1e-4
"""A figure that varies less than this does not follow the machine's speed at all."""
_MEDIAN_STEP = 0.6745 * math.sqrt(2)
"""The median difference of two normal values, in standard deviations."""
_LEAST_FOLLOWED, _MOST_FOLLOWED = 0.5, 1.3
"""How much of a yardstick's change CPU time follows, on a host whose speed halves and doubles."""
_MOST_CROWDING = 0.25
_COST_OF_CROWDING = math.log(3)
"""Caches go cold, and threads spin while one of them waits for a CPU."""


class Allowance(NamedTuple):
    """How much of a change the machine accounts for, as logarithms of new ÷ old."""

    least: float
    likely: float
    most: float


def typical_step(values: Sequence[float]) -> float:
    """A standard deviation from successive differences, which a real change hardly moves."""
    return stats.median([abs(value) for value in values]) / _MEDIAN_STEP


def _is_crowded(pace: Pace) -> bool:
    """Some stored results have a yardstick in torch, whose spinning threads are in the figure."""
    if not pace:
        return False
    return "torch" in pace["seconds"] or (pace.get("crowding") or 0) > _MOST_CROWDING


def _is_steady(record: Record) -> bool:
    return record.spread is not None and record.spread < _STEADY_ROUNDS


def was_crowded(record: Record) -> bool:
    """Whether other programs kept it waiting for a CPU, and that may have moved its figures."""
    return _is_crowded(record.figures.figure("pace")) and not _is_steady(record)


def _yardsticks(old: Pace, new: Pace) -> list[float]:
    """The logarithm of how much longer each takes now."""
    if not (old and new):
        return [0.0]
    before, now = old["seconds"], new["seconds"]
    return [math.log(now[n] / before[n]) for n in before if before[n] and now.get(n)] or [0.0]


def allowance(metric: Metric, old: Record, run: Record) -> Allowance:
    then, now = old.figures.figure("pace"), run.figures.figure("pace")
    changes, before = _yardsticks(then, now), old.figures
    if metric.unit == "s" or (metric.unit == "J" and run.figures.provenance == "estimated"):
        working = 1.0
        if metric.unit == "s" and before.cpu_seconds is not None:  # waiting takes what it takes
            working = min(1, before.cpu_seconds / (metric.own_part(old.value) or math.inf))
        ends = [working * c * share for c in changes for share in (_LEAST_FOLLOWED, _MOST_FOLLOWED)]
        likely = working * stats.mean(changes)
    else:  # a sensor's figure follows the CPU's speed only in part, and no more than the time did
        longer = math.log((run.figures.seconds or 1) / (before.seconds or 1))
        ends = [0.0, *(sorted([0, change, longer])[1] for change in changes)]
        raw = math.log((run.value(metric.name) or 1) / (old.value(metric.name) or 1))
        likely = sorted([min(ends), raw, max(ends)])[1]
    if _is_crowded(then) or _is_crowded(now):  # the load may have slowed only the yardsticks
        ends.append(0.0)
    return Allowance(
        min(ends) - (_COST_OF_CROWDING if _is_crowded(then) else 0),
        likely,
        max(ends) + (_COST_OF_CROWDING if _is_crowded(now) else 0),
    )


def _pooled(assumed: float, seen: float, count: int) -> float:
    """A spread in which the assumption weighs as much as a few observations."""
    return math.sqrt((_PRIOR_SAVES * assumed**2 + count * seen**2) / (_PRIOR_SAVES + count))


def _spread_between_days(metric: Metric, old: Record) -> float:
    is_long = old.is_benchmark or old.figures.seconds > _LONG_WINDOW_SECONDS
    assumed = _BENCHMARK_SPREAD if is_long else _SINGLE_RUN_SPREAD
    if metric.uncertainty and old.spread is not None:
        assumed = min(assumed, old.spread)
    saves = [
        (math.log(entry[metric.name]), entry.get("pace"))
        for entry in (*old.history, old.history_entry())
        if entry.get(metric.name) and not _is_crowded(entry.get("pace"))
    ]
    if len(saves) > _PRIOR_SAVES:
        raw = [b[0] - a[0] for a, b in pairwise(saves)]
        paced = [b[0] - a[0] - stats.mean(_yardsticks(a[1], b[1])) for a, b in pairwise(saves)]
        assumed = _pooled(assumed, min(typical_step(raw), typical_step(paced)), len(raw))
    return max(_LEAST_SPREAD, assumed)


def _own_error(metric: Metric, record: Record) -> float:
    if (scatter := record.value("pace.scatter")) is not None:
        return scatter
    doubt = record.value(metric.uncertainty) if metric.uncertainty else None
    return min(1, (doubt or 0) / (record.value(metric.name) or 1) / 2)


def _ignores_the_machine(metric: Metric, old: Record, runs: Sequence[Record]) -> bool:
    values = [run.value(metric.name) or 0 for run in runs]
    if len(runs) > 2 and stats.deviation(values) <= _STEADY_RUNS * stats.mean(values):
        return True
    return bool(metric.uncertainty) and _is_steady(old)  # `spread` is that of this very figure


def judge_drifting(metric: Metric, old: Record, runs: Sequence[Record], tolerance: float) -> Check:
    """Judge one or more runs of the new code. All of them, and `old`, have the figure."""
    before, steady = metric.own_part(old.value) or 1, _ignores_the_machine(metric, old, runs)
    changes = []
    for run in [run for run in runs if steady or not was_crowded(run)] or runs:
        raw = math.log((metric.own_part(run.value) or 1) / before)
        least, likely, most = (0, 0, 0) if steady else allowance(metric, old, run)
        changes.append((raw - likely, raw - most, raw - least, likely, _own_error(metric, run)))
    changes.sort()
    count = len(changes)
    # Of two runs that differ, neither is believed until a third has joined it.
    (centre, low, _, allowed, error), high = changes[(count - 1) // 2], changes[count // 2][2]
    spread = _spread_between_days(metric, old)
    # Processes that agree show that this code is steadier than single windows are taken to be.
    seen = stats.deviation([each[0] for each in changes])
    spread = min(spread, max(_BENCHMARK_SPREAD, _pooled(spread, seen, count - 1)))
    errors = _own_error(metric, old) ** 2 + error**2 / count
    width = 2 * math.sqrt(spread**2 * (1 + 1 / count) + errors)
    ratio = stats.Ratio(math.exp(centre), math.exp(low - width), math.exp(high + width))
    check = judge_ratio(metric, before, ratio, tolerance)
    if check.verdict != "regressed":
        return check
    notes = [f"from {len(runs)} processes"] if runs[1:] else []
    if abs(allowed) > 0.005:
        kind = "slower" if allowed > 0 else "faster"
        notes.append(f"it was saved as {metric.format(before)}, but the machine is {kind} today")
    return replace(check, note="; ".join(notes) or None)
