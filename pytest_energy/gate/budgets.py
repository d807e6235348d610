"""The rule for fixed limits on a result."""

from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from ..results.record import Record
from .floor import least_step
from .unseen import unless_unseen

WARM_UP_HINT = "if that call is mere warm-up, say so with first_call=False on the marker"
_ROUNDING = 1e-12
"""No call takes so little. An estimate under it is what subtracting equal times has left."""
_NO_TICK = Obstacle(
    "the CPU's clock did not move while it ran", "measure more work, or raise --energy-min-time"
)


def judge_budget(metric: Metric, limit: float, record: Record) -> Check:
    value = record.value(metric.name)
    if value is None:
        obstacle = Obstacle(f"there is no figure for {metric.budget}", metric.if_unknown)
        return Check("inconclusive", limit).hindered_by(obstacle)
    if value < _ROUNDING and metric.checked_by and record.figures.provenance == "estimated":
        return Check("inconclusive", limit).hindered_by(_NO_TICK)
    check = unless_unseen(_judge_figure(metric, limit, value, record), metric, [record])
    first = record.metrics.get(f"first_call.{metric.name}")
    if check.verdict == "regressed" or not first or (once := record.value(first.name)) is None:
        return check
    # One call is too noisy to be held to a limit that the mean of many just keeps.
    slack = 1 + first.least_tolerance if metric.noise == "paired" else 1
    step = least_step(first, record) if metric.noise == "paired" else metric.least_step
    if once - step > limit * slack:
        return check.hindered_by(
            Obstacle(f"its first call took {first.format(once)}", WARM_UP_HINT)
        )
    unsure = unless_unseen(Check("pass", limit, once), first, [record])
    return unsure if unsure.remedy else check


def _judge_figure(metric: Metric, limit: float, value: float, record: Record) -> Check:
    if value <= limit:
        return Check("pass", limit, value)
    own = metric.own_part(record.value) or 0
    if own <= limit:
        note = f"{metric.format(value - own)} of it was spent waiting for other programs"
        return Check("pass", limit, value, note=note)
    doubt = (record.value(metric.uncertainty) or 0) if metric.uncertainty else 0
    if own - doubt > limit or not limit:
        return Check("regressed", limit, value)
    return Check("inconclusive", limit, value, max(0, own - doubt) / limit, (own + doubt) / limit)
