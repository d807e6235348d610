"""What a saved result says about one metric."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from ..results.record import Record
from ..runtime.system import math
from .answer import BLIND_SPOT, Answer, rules_out_gross_growth
from .drift import allowance, judge_drifting, typical_step, was_crowded
from .exact import judge_exact
from .floor import judge_floor, least_step
from .paired import is_slight
from .unseen import unknown, unless_unlike, unless_unseen

USE_PAIRS = "compare with a git ref, using --energy-against"
_NOISY = Obstacle("the stored figure cannot rule out growth of 25%", USE_PAIRS)
_CROWDED = Obstacle("other programs crowded the machine", USE_PAIRS)
_CROWDED_THEN = Obstacle(
    "the baseline was saved while other programs crowded the machine",
    "save it again with --energy-save, on a quiet machine",
)
_COLDER = Obstacle(
    "its first call grew, but other tests had run before it when it was saved, and may have paid "
    "for a library's set-up",
    "run the same tests, or set first_call=False on the marker",
)


def from_stored(
    metric: Metric, old: Record | Obstacle, runs: Sequence[Record], tolerance: float
) -> Answer:
    """Firm only where no ordinary difference between two days could change it."""
    if isinstance(old, Obstacle):
        return Answer(Check("inconclusive").hindered_by(old), False)
    runs = [run for run in runs if _has_figure(metric, run)]
    if not runs or not _has_figure(metric, old):
        return Answer(Check("inconclusive").hindered_by(unknown(metric)), False)
    if metric.noise == "exact":
        check = judge_exact(metric, [old], runs[:1])
        return Answer(check, not check.remedy)
    rule = _by_interval if metric.noise == "paired" else _by_floor
    check, is_firm = rule(metric, old, runs, tolerance)
    is_alone = check.verdict == "regressed" and len(runs) == 1  # one process can be slow by chance
    why = _CROWDED_THEN if was_crowded(old) else _CROWDED if all(map(was_crowded, runs)) else _NOISY
    is_gross = check.verdict == "regressed" and (
        is_firm or (metric.noise == "paired" and (check.ratio or 0) > 1 + BLIND_SPOT)
    )
    return Answer(
        check, is_firm and not check.remedy and not is_alone, why, len(runs) if is_gross else 0
    )


def _has_figure(metric: Metric, record: Record) -> bool:
    """A ratio needs one above zero."""
    value = record.value(metric.name)
    return bool(value) if metric.noise == "paired" else value is not None


def _by_interval(
    metric: Metric, old: Record, runs: Sequence[Record], tolerance: float
) -> tuple[Check, bool]:
    check = judge_drifting(metric, old, runs, tolerance)
    ratio = check.ratio
    assert ratio and check.low and check.high
    # The model of two days is rough, so a firm verdict clears the tolerance by a further width.
    width = check.high / check.low
    is_firm = check.high * width <= 1 + tolerance or check.low / width > 1 + tolerance
    if check.verdict in ("inconclusive", "regressed"):
        if is_slight(check, metric.least_step + _by_chance(metric, old)):
            check, is_firm = Check("pass", check.old, check.new, tolerance=tolerance), False
        elif ratio <= 1 + tolerance and rules_out_gross_growth(check):
            check = replace(check, verdict="pass")
    return unless_unlike(unless_unseen(check, metric, runs), metric, old, runs[0]), is_firm


def _by_floor(
    metric: Metric, old: Record, runs: Sequence[Record], tolerance: float
) -> tuple[Check, bool]:
    # Chance only ever adds to these, so the smallest run is the truest.
    run = min(runs, key=lambda each: each.value(metric.name) or 0)
    before, now = old.value(metric.name) or 0, run.value(metric.name) or 0
    step, noise = least_step(metric, old, run), _noise(metric, old)
    if metric.unit in ("J", "s"):
        slower = math.exp(max(0, allowance(metric, old, run).most))
        tolerance = round((1 + max(tolerance, metric.least_tolerance)) * slower - 1, 2)
    check = judge_floor(metric, before, now, tolerance, step, noise)
    if check.verdict in ("pass", "improved"):
        return unless_unseen(check, metric, [run]), True
    if metric.of_first_call and not any(_is_as_warm(each, old) for each in runs):
        return check.hindered_by(_COLDER), False
    is_like = old.machine == run.machine and not metric.of_first_call
    return check, is_like and check.verdict == "regressed"


def _is_as_warm(new: Record, old: Record) -> bool:
    """Whether the tests that ran before the old result seem to have run before the new one too."""
    then, now = ((r.ran_after.get("latest") or "").split() for r in (old, new))
    enough = (new.ran_after.get("count") or 0) >= (old.ran_after.get("count") or 0)
    return enough and set(then[-4:]) <= set(now)  # a few may have been added since


def _by_chance(metric: Metric, old: Record) -> float:
    if old.is_benchmark:
        return 0.0
    return min(metric.chance_share * (old.value(metric.name) or 0), metric.chance_most)


def _noise(metric: Metric, old: Record) -> float:
    saves = [v for entry in (*old.history, old.history_entry()) if (v := entry.get(metric.name))]
    if len(saves) > 3:
        return 3 * typical_step([b - a for a, b in pairwise(saves)])
    return _by_chance(metric, old)
