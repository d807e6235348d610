"""Verdicts on energy against a figure from another day, when the machine ran at another speed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from .. import stats
from ..measuring.pace import Pace
from ..results.checks import Check
from ..results.record import Record, pace_from_dict
from ..units import format_joules
from .ratios import verdict_of

BLIND_SPOT = 0.25
"""A stored figure can rarely prove the tolerance. `pass` rules out this much growth beyond it."""

# The spread between runs of unchanged code, after allowing for the pace, until saves have shown it.
_BENCHMARK_SPREAD = 0.035
_SINGLE_RUN_SPREAD = 0.08
_LEAST_SPREAD = 0.005
_PRIOR_SAVES = 3
_STEADY = 0.001
"""Rounds that vary less than this don't follow the machine's speed at all."""
_MEDIAN_STEP = 0.6745 * math.sqrt(2)
"""The median difference of two normal values, in standard deviations."""

Weights = tuple[float, float]
"""How much code follows the speed of the interpreter, and that of compiled arithmetic."""

_OTHER_WEIGHTS: tuple[Weights, ...] = ((0, 0), (0, 0.5), (0, 1), (0.5, 0.5), (1, 0))


def _slowdown(old: Pace | None, new: Pace | None, weights: Weights) -> float:
    change = new.change_since(old) if old and new else None
    return change[0] * weights[0] + change[1] * weights[1] if change else 0.0


def typical_step(values: Sequence[float]) -> float:
    """A standard deviation from successive differences, which a real change hardly moves."""
    return stats.median([abs(value) for value in values]) / _MEDIAN_STEP


@dataclass(frozen=True)
class _Model:
    weights: Weights
    spread: float
    doubt: float
    """The share of an allowance for the pace that may be wrong."""


def _learn(old: Record) -> _Model:
    share = old.pace.native_share if old.pace else None
    if old.spread is not None and old.spread < _STEADY:
        model = _Model((0, 0), _LEAST_SPREAD, 0)
    elif share is not None:
        spread = min(_BENCHMARK_SPREAD, old.spread or math.inf)
        model = _Model((1 - share, share), max(_LEAST_SPREAD, spread), 0.2 + 0.15 * share)
    else:
        model = _Model((0.7, 0.3), _SINGLE_RUN_SPREAD, 0.4)
    saves = [
        (math.log(entry["joules"]), pace_from_dict(entry))
        for entry in (*old.history, old.history_entry())
        if entry.get("joules")
    ]
    if len(saves) <= _PRIOR_SAVES:
        return model

    def seen(weights: Weights) -> float:
        steps = [b[0] - a[0] - _slowdown(a[1], b[1], weights) for a, b in pairwise(saves)]
        return typical_step(steps)

    best = min(_OTHER_WEIGHTS, key=seen)
    # With few saves some weights will fit by chance, so they must fit much better.
    weights = best if seen(best) < 0.5 * seen(model.weights) else model.weights
    count = len(saves) - 1
    variance = (_PRIOR_SAVES * model.spread**2 + count * seen(weights) ** 2) / (
        _PRIOR_SAVES + count
    )
    return _Model(weights, max(_LEAST_SPREAD, math.sqrt(variance)), model.doubt)


def _own_error(record: Record) -> float:
    if record.pace and record.pace.scatter is not None:
        return record.pace.scatter
    return min(1, (record.figures.uncertainty or 0) / (record.figures.joules or 1) / 2)


def judge_energy(old: Record, runs: Sequence[Record], tolerance: float) -> tuple[Check, Record]:
    """Judge one or more runs of the new code. Also gives the run that stands for them."""
    before = old.figures.joules
    usable = [run for run in runs if run.figures.joules]
    if not before or not usable:
        return Check("inconclusive", note="a figure is unknown or zero"), runs[0]
    model = _learn(old)

    def paced(run: Record) -> float:
        return math.log(run.figures.joules or 1) - _slowdown(old.pace, run.pace, model.weights)

    # The lower median: of two runs, both must show a regression.
    run = sorted(usable, key=paced)[(len(usable) - 1) // 2]
    raw = math.log((run.figures.joules or 1) / before)
    allowance = _slowdown(old.pace, run.pace, model.weights)
    width = 2 * math.sqrt(
        model.spread**2
        + _own_error(old) ** 2
        + (model.spread**2 + _own_error(run) ** 2) / len(usable)
    )
    if run.figures.provenance == "estimated":
        centre, width = raw - allowance, math.hypot(width, model.doubt * allowance)
        low, high = centre - width, centre + width
    else:
        # A sensor's figure follows the CPU's speed only in part, and no more than the time did.
        longer = math.log((run.figures.seconds or 1) / (old.figures.seconds or 1))
        allowance = sorted([0, allowance, longer])[1]
        centre = sorted([raw, 0, raw - allowance])[1]
        low, high = min(raw, raw - allowance) - width, max(raw, raw - allowance) + width
    low, high = math.exp(low), math.exp(high)
    verdict = verdict_of(low, high, tolerance)
    within = math.exp(centre) <= 1 + tolerance and high <= 1 + tolerance + BLIND_SPOT
    if verdict == "inconclusive" and within:
        verdict = "pass"
    notes = [f"from {len(usable)} processes"] if len(usable) > 1 else []
    if abs(centre - raw) > 0.1 and verdict != "pass":
        now = format_joules(run.figures.joules)
        notes.append(
            f"{now} before allowing for a {'slower' if raw > centre else 'faster'} machine"
        )
    note = "; ".join(notes) if verdict != "pass" and notes else None
    return Check(verdict, before, before * math.exp(centre), low, high, tolerance, note), run
