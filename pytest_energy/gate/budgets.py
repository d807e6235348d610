"""Fixed limits on a result."""

from collections.abc import Mapping

from ..results.checks import Check
from ..results.metrics import GPU_MEMORY, JOULES, LEAKED, Metric
from ..results.record import Record
from .floor import judge_floor, sensor_step
from .unseen import unless_unseen

WARM_UP_HINT = "if that call is mere warm-up, say so with first_call=False on the marker"


def check_budgets(record: Record, budgets: Mapping[str, float]) -> dict[str, Check]:
    return {name: _check(record, record.metric_of(name), limit) for name, limit in budgets.items()}


def _check(record: Record, metric: Metric, limit: float) -> Check:
    value = record.value(metric.name)
    if value is None:
        no_gpu = metric == GPU_MEMORY and record.value("peak_memory") is not None
        cause = "no GPU is in use" if no_gpu else "there is no figure"
        if metric == LEAKED:
            cause += "; a leak shows only over the many calls of energy(fn)"
        return Check("inconclusive", limit, note=f"{metric.budget} was not checked: {cause}")
    if value > limit:
        if metric == JOULES and value - (record.figures.uncertainty or 0) <= limit:
            return Check("inconclusive", limit, value, note="that is within the uncertainty")
        return Check("regressed", limit, value)
    # A library's own set-up lands on the first call too, so that alone cannot turn a test red.
    first = record.metrics.get(f"first_call.{metric.name}")
    if first and (once := record.value(first.name)):
        gross = judge_floor(first, limit, once, 0, extra_step=sensor_step(first, record))
        if gross.verdict != "pass" if metric == JOULES else once - metric.least_step > limit:
            note = f"but the first call took {metric.format(once)}; {WARM_UP_HINT}"
            return Check("inconclusive", limit, value, note=note)
    check = unless_unseen(Check("pass", limit, value), metric, [record])
    if first and once is not None and check.verdict == "pass":
        unsure = unless_unseen(Check("pass", limit, once), first, [record])
        return check if unsure.verdict == "pass" else unsure
    return check
