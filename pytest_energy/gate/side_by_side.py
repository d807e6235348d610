"""What pairs of processes say about one metric."""

from dataclasses import replace

from .. import stats
from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from .answer import Answer
from .exact import judge_exact
from .floor import judge_floor, least_step
from .paired import FEWEST_PAIRS, judge_paired
from .quick import judge_quick_look
from .samples import PairSample, Samples
from .unseen import unknown, unless_unlike, unless_unseen

_TAIL = 0.01
"""The chance of overstating a ratio at one look, shared among all the results of a run."""
_NOISY = Obstacle("it is too noisy to rule out growth of 25%", "raise --energy-time-budget")


def false_alarm_chance(samples: Samples) -> float:
    return _TAIL / samples.results_in_run


def from_pairs(metric: Metric, samples: Samples, tolerance: float) -> Answer | None:
    """None if the old side has no such figure."""
    name = metric.name
    pairs = [pair for pair in samples.pairs if name not in pair.left_out]
    pairs = [pair for pair in pairs if metric.required or pair.old.value(name) is not None]
    if not pairs:
        return None
    enough, tail = len(pairs) >= FEWEST_PAIRS, false_alarm_chance(samples)
    changes = samples.changes_of(name)
    pairs = [pair for pair in pairs if pair.new.value(name) is not None]
    if not (changes if metric.noise == "paired" else pairs):
        return Answer(Check("inconclusive").hindered_by(unknown(metric)), enough)
    olds, news = [pair.old for pair in pairs], [pair.new for pair in pairs]
    if metric.noise == "exact":
        return Answer(judge_exact(metric, olds, news), enough)
    if metric.noise == "paired" and samples.is_quick_look:
        check = judge_quick_look(metric, changes[-1], tolerance)
    elif metric.noise == "paired":
        check = judge_paired(metric, changes, tolerance, tail)
    else:
        check = _by_floor(metric, pairs, tolerance, tail)
    is_firm = check.verdict != "inconclusive" and (
        enough or (metric.repeats and check.verdict == "pass")
    )
    check = unless_unlike(unless_unseen(check, metric, news), metric, olds[-1], news[-1])
    return Answer(check, is_firm or bool(enough and check.remedy), _NOISY)


def _by_floor(metric: Metric, pairs: list[PairSample], tolerance: float, tail: float) -> Check:
    before = [pair.old.value(metric.name) or 0 for pair in pairs]
    now = [pair.new.value(metric.name) or 0 for pair in pairs]
    noise = stats.margin([b - a for a, b in zip(before, now, strict=True)], tail)
    step = max(least_step(metric, pair.old, pair.new) for pair in pairs)
    means = stats.mean(before), stats.mean(now)
    old, new = map(round, means) if metric.unit == "B" else means
    check = judge_floor(metric, old, new, tolerance, step, noise)
    if len(pairs) < FEWEST_PAIRS and check.verdict == "regressed":
        return replace(check, verdict="inconclusive")
    return check
