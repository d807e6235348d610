"""The rule for figures that repeat to within a fixed step, such as peak memory."""

import math

from ..results.checks import Check, Verdict
from ..results.metrics import Metric
from ..results.record import Record


def sensor_step(metric: Metric, *records: Record) -> float:
    """What the sensor's own resolution adds to the least step of a first call's energy."""
    if metric.name != "first_call.joules":
        return 0.0
    return math.hypot(*(record.value("first_call.uncertainty") or 0 for record in records))


def judge_floor(
    metric: Metric,
    old: float,
    new: float,
    tolerance: float,
    noise: float = 0,
    extra_step: float = 0,
) -> Check:
    """`noise` is how far the difference may be off, as far as repeats have shown."""
    tolerance, step = max(tolerance, metric.least_tolerance), metric.least_step + extra_step
    doubt = max(step, noise)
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
