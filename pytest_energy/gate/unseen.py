"""What was not counted or seen is never green."""

from collections.abc import Sequence
from dataclasses import replace

from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from ..results.record import Record

_CALLED_ONCE = Obstacle(
    "only one side could be called more than once", "give each call fresh input, with setup="
)


def unknown(metric: Metric) -> Obstacle:
    return Obstacle(f"its {metric.label} is unknown or zero", metric.if_unknown)


def unless_unlike(check: Check, metric: Metric, old: Record, new: Record) -> Check:
    """One cold call costs more than the mean of warm ones, and would hide growth behind that."""
    then, now = (any(w.code == "called-once" for w in r.figures.warnings) for r in (old, new))
    if then == now or metric.noise != "paired" or check.verdict == "regressed":
        return check
    return check.hindered_by(_CALLED_ONCE)


def unless_unseen(check: Check, metric: Metric, records: Sequence[Record]) -> Check:
    """A verdict that rests on a lower bound holds only if it is bad, or the upper bound is good."""
    rooms = [r.figures.unseen[metric.name] for r in records if metric.name in r.figures.unseen]
    if not rooms or check.verdict == "regressed" or check.old is None or check.new is None:
        return check
    allowed = check.old
    if check.tolerance is not None:  # a budget has no slack
        allowed = allowed * (1 + check.tolerance) + metric.least_step
    if all(room is not None and check.new + room <= allowed for room in rooms):
        return replace(check, verdict="pass")
    obstacle = Obstacle(f"its {metric.label} is only a lower bound", metric.if_unseen)
    return Check("inconclusive", check.old).hindered_by(obstacle)
