"""What was not counted or seen is never green."""

from collections.abc import Iterable
from dataclasses import replace

from ..results.checks import Check
from ..results.metrics import Metric
from ..results.record import Record


def unless_unseen(check: Check, metric: Metric, records: Iterable[Record]) -> Check:
    """Withdraw a good verdict that rests on a lower bound, unless the upper bound is good too."""
    rooms = [r.figures.unseen[metric.name] for r in records if metric.name in r.figures.unseen]
    if not rooms or check.verdict not in ("pass", "improved"):
        return check
    assert check.old is not None and check.new is not None
    allowed = check.old
    if check.tolerance is not None:  # a budget has no slack
        allowed = allowed * (1 + check.tolerance) + metric.least_step
    if all(room is not None and check.new + room <= allowed for room in rooms):
        return replace(check, verdict="pass")
    note = f"{metric.format(check.new)} is only a lower bound, so it cannot be held against "
    return Check("inconclusive", check.old, note=note + metric.format(check.old))
