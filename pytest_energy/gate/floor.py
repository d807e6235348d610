"""The rule for figures that repeat to within a fixed step, such as peak memory."""

from ..results.checks import Check, Verdict
from ..results.metrics import Metric
from ..results.record import Record
from ..runtime.system import math


def least_step(metric: Metric, *records: Record) -> float:
    """The metric's own, and what the sensor's resolution adds to it in these results."""
    if not metric.uncertainty:
        return metric.least_step
    return metric.least_step + math.hypot(*(r.value(metric.uncertainty) or 0 for r in records))


def judge_floor(
    metric: Metric, old: float, new: float, tolerance: float, step: float, noise: float = 0
) -> Check:
    """`noise` is how far the difference may be off, as far as repeats have shown."""
    tolerance, doubt = max(tolerance, metric.least_tolerance), max(step, noise)
    verdict: Verdict = "pass"
    if new - doubt > old * (1 + tolerance):
        verdict = "regressed"
    elif new - step > old * (1 + tolerance):
        verdict = "inconclusive"
    # A first call also gets cheaper when another test has come to run before it.
    elif new + doubt < old / (1 + tolerance) and not metric.of_first_call:
        verdict = "improved"
    if old <= step:  # a ratio to next to nothing would only mislead
        return Check(verdict, old, new, tolerance=tolerance)
    return Check(verdict, old, new, max(0, new - doubt) / old, (new + doubt) / old, tolerance)
