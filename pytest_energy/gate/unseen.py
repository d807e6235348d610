"""What was not counted or seen is never green."""

from collections.abc import Sequence
from dataclasses import replace

from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from ..results.record import Record


def unknown(metric: Metric) -> Obstacle:
    return Obstacle(f"its {metric.label} is unknown or zero", metric.if_unknown)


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
    obstacle = Obstacle(f"its {metric.label} is only a lower bound", "its warning says why")
    return Check("inconclusive", check.old).hindered_by(obstacle)
