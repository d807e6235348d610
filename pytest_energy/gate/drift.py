"""The rule for a noisy figure against one from another day, when the machine had another speed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from .. import stats
from ..results.checks import Check
from ..results.metrics import JOULES, Metric
from ..results.record import Record
from .pace import Weights, is_crowded, slowdown
from .paired import UNUSABLE, judge_ratio

BLIND_SPOT = 0.25
"""A stored figure can rarely prove the tolerance. `pass` rules out this much growth beyond it."""

# The spread between runs of unchanged code, after allowing for the pace, until saves have shown it.
_BENCHMARK_SPREAD = 0.035
_SINGLE_RUN_SPREAD = 0.08
_LEAST_SPREAD = 0.005
_PRIOR_SAVES = 3
# From repeated runs of six kinds of code on a host whose speed halves and doubles.
_LEAST_COMPILED, _DOUBT_OF_THE_MIX = 0.3, 0.7
_CLEAR_CHANGE = math.log(1.1)
STEADY = 0.001
"""Rounds that vary less than this don't follow the machine's speed at all."""
_MEDIAN_STEP = 0.6745 * math.sqrt(2)
"""The median difference of two normal values, in standard deviations."""

_OTHER_WEIGHTS: tuple[Weights, ...] = ((0, 0), (0, 0.5), (0, 1), (0.5, 0.5), (1, 0))


def typical_step(values: Sequence[float]) -> float:
    """A standard deviation from successive differences, which a real change hardly moves."""
    return stats.median([abs(value) for value in values]) / _MEDIAN_STEP


@dataclass(frozen=True)
class _Model:
    weights: Weights
    spread: float
    doubt: float
    """The share of an allowance for the pace that may be wrong."""


def _pooled(assumed: float, seen: float, count: int) -> float:
    """A spread in which the assumption weighs as much as a few observations."""
    return math.sqrt((_PRIOR_SAVES * assumed**2 + count * seen**2) / (_PRIOR_SAVES + count))


def _learn(metric: Metric, old: Record) -> _Model:
    share, of_rounds = old.value("pace.native_share"), old.spread if metric == JOULES else None
    if of_rounds is not None and of_rounds < STEADY:
        model = _Model((0, 0), _LEAST_SPREAD, 0)
    elif share is not None:
        spread = min(_BENCHMARK_SPREAD, of_rounds or math.inf)
        # The share is too low where the compiled calls are short, or keep the GIL.
        compiled = _LEAST_COMPILED + (1 - _LEAST_COMPILED) * math.sqrt(share)
        model = _Model((1 - compiled, compiled), max(_LEAST_SPREAD, spread), 0.15 + 0.15 * share)
    else:
        model = _Model((0.7, 0.3), _SINGLE_RUN_SPREAD, 0.4)
    saves = [
        (math.log(entry[metric.name]), entry.get("pace"))
        for entry in (*old.history, old.history_entry())
        if entry.get(metric.name) and not is_crowded(entry.get("pace"))
    ]
    if len(saves) <= _PRIOR_SAVES:
        return model

    def seen(weights: Weights) -> float:
        steps = [b[0] - a[0] - slowdown(a[1], b[1], weights) for a, b in pairwise(saves)]
        return typical_step(steps)

    best = min(_OTHER_WEIGHTS, key=seen)
    # With few saves some weights will fit by chance, so they must fit much better.
    weights = best if seen(best) < 0.5 * seen(model.weights) else model.weights
    spread = _pooled(model.spread, seen(weights), len(saves) - 1)
    return _Model(weights, max(_LEAST_SPREAD, spread), model.doubt)


def _own_error(metric: Metric, record: Record) -> float:
    if metric != JOULES:
        return 0.0
    if (scatter := record.value("pace.scatter")) is not None:
        return scatter
    return min(1, (record.figures.uncertainty or 0) / (record.figures.joules or 1) / 2)


def _is_reversed(raw: float, allowed: float, tolerance: float) -> bool:
    """Whether the logarithms of new ÷ old, before and after an allowance, point opposite ways."""
    fall, rise = sorted([raw, allowed])
    return fall < -_CLEAR_CHANGE and rise > max(_CLEAR_CHANGE, math.log(1 + tolerance))


def judge_drifting(
    metric: Metric, old: Record, runs: Sequence[Record], tolerance: float
) -> tuple[Check, Record]:
    """Judge one or more runs of the new code. Also gives the run that stands for them."""
    before = old.value(metric.name)
    usable = [run for run in runs if run.value(metric.name)]
    if not before or not usable:
        return UNUSABLE, runs[0]
    model = _learn(metric, old)

    def change(run: Record) -> float:
        return math.log((run.value(metric.name) or 1) / before)

    def excuse(run: Record) -> float:
        return slowdown(old.figures.figure("pace"), run.figures.figure("pace"), model.weights)

    usable.sort(key=lambda run: change(run) - excuse(run))
    run = usable[(len(usable) - 1) // 2]  # the lower median: of two runs, both must show it
    raw, allowance, count = change(run), excuse(run), len(usable)
    # Processes that agree show that this code is steadier than single windows are taken to be.
    seen = stats.deviation([change(each) - excuse(each) for each in usable])
    spread = min(model.spread, max(_BENCHMARK_SPREAD, _pooled(model.spread, seen, count - 1)))
    errors = _own_error(metric, old) ** 2 + _own_error(metric, run) ** 2 / count
    width = 2 * math.sqrt(spread**2 * (1 + 1 / count) + errors)
    if metric == JOULES and run.figures.provenance == "estimated":
        # The mix is a guess, which matters as far as the two kinds of work changed differently.
        apart = slowdown(old.figures.figure("pace"), run.figures.figure("pace"), (1, -1))
        mix = _DOUBT_OF_THE_MIX * apart if any(model.weights) else 0
        centre, width = raw - allowance, math.hypot(width, model.doubt * allowance, mix)
        ratio = stats.ratio_interval(math.exp(centre), width)
        # Yardsticks that differ, and overshoot this code's own change, may well not describe it.
        if abs(apart) > _CLEAR_CHANGE and _is_reversed(raw, centre, tolerance):
            note = (
                f"{math.exp(raw) - 1:+.0%} as measured but {math.exp(centre) - 1:+.0%} at the "
                "baseline's pace, by yardsticks that differ; use --energy-against"
            )
            return Check("inconclusive", before, run.value(metric.name), note=note), run
    else:
        # A sensor's figure follows the CPU's speed only in part, and no more than the time did.
        longer = math.log((run.figures.seconds or 1) / (old.figures.seconds or 1))
        allowance = sorted([0, allowance, longer])[1]
        centre = sorted([raw, 0, raw - allowance])[1]
        both = stats.ratio_interval(math.exp(raw - allowance / 2), width + abs(allowance) / 2)
        ratio = replace(both, value=math.exp(centre))
    check = judge_ratio(before, ratio, tolerance)
    within = ratio.value <= 1 + tolerance and ratio.high <= 1 + tolerance + BLIND_SPOT
    if check.verdict == "pass" or (check.verdict == "inconclusive" and within):
        return replace(check, verdict="pass"), run
    notes = [f"from {count} processes"] if count > 1 else []
    if abs(centre - raw) > 0.005:
        kind = "slower" if raw > centre else "faster"
        notes.append(f"it was saved as {metric.format(before)}, but the machine is {kind} today")
    return replace(check, note="; ".join(notes) or None), run
