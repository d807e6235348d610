"""The rule for limits on a result's ratio to a reference that ran by turns with it."""

from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from ..results.record import Record
from ..results.reference import Share
from .answer import Answer

_NOISY = Obstacle(
    "it is too noisy to rule out a ratio 25% over its budget", "raise --energy-min-time"
)
_NO_ROUNDS = Obstacle(
    "a ratio needs several rounds of each candidate",
    "let each be called many times, with setup= for fresh input and without Hypothesis",
)


def judge_share(metric: Metric, limit: float, record: Record) -> Answer:
    """The check's `old` is the budget in the metric's unit: the limit times the reference's."""
    shares = record.reference.shares if record.reference else {}
    if (share := shares.get(metric.name)) is None:
        obstacle = Obstacle(f"there is no figure for {metric.ratio_budget}", metric.if_unknown)
        return Answer(Check("inconclusive").hindered_by(obstacle), True)
    if metric.noise == "paired":
        return _by_interval(share, limit)
    step = metric.step_in_one_process or metric.least_step
    finer = [name for name in metric.finer if name in shares]
    fine = Share(sum(shares[n].own for n in finer), sum(shares[n].theirs for n in finer))
    # Exact figures of a part serve better, where the rest is too small to be seen.
    if finer and abs(share.own - fine.own) <= step and abs(share.theirs - fine.theirs) <= step:
        step = max(record.metrics[name].least_step for name in finer)
        share = Share(fine.own, fine.theirs, room=share.room and max(0, share.room - step))
    return Answer(_by_step(metric, share, limit, step), True)


def _by_interval(share: Share, limit: float) -> Answer:
    budget = limit * share.theirs
    if share.low is None or share.high is None:
        return Answer(Check("inconclusive", budget, share.own).hindered_by(_NO_ROUNDS), True)
    low, high = share.low / limit, share.high / limit
    if low > 1 or high <= 1:
        return Answer(Check("regressed" if low > 1 else "pass", budget, share.own, low, high), True)
    return Answer(Check("inconclusive", budget, share.own, low, high), False, _NOISY)


def _by_step(metric: Metric, share: Share, limit: float, step: float) -> Check:
    budget = limit * share.theirs
    if share.room is not None and share.own + share.room - step <= budget:
        return Check("pass", budget, share.own)
    if share.room is not None and share.own - step > limit * (share.theirs + share.room):
        return Check("regressed", budget, share.own)
    obstacle = Obstacle(f"its {metric.label} is only a lower bound", metric.if_unseen)
    return Check("inconclusive").hindered_by(obstacle)
