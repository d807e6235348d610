"""The rule for noisy figures: an interval of new ÷ old, from turns that ran side by side."""

from collections.abc import Mapping, Sequence

from .. import stats
from ..results.checks import Check, Verdict
from ..results.metrics import Metric
from ..results.record import Record
from ..runtime.system import math
from .samples import Change, PairSample

FEWEST_PAIRS = 3
OLD, NEW = 0, 1

Turns = Sequence[tuple[int, Mapping[str, float | None]]]
"""A side and its figures for one call, in the order in which they ran."""

_NEIGHBOURS = 2
_LEAST_SKEW = 0.03
_CHANCE_OF_A_MISS = 0.01


def judge_ratio(metric: Metric, old: float, ratio: stats.Ratio, tolerance: float) -> Check:
    verdict: Verdict = "pass" if ratio.high <= 1 + tolerance else "inconclusive"
    if ratio.low > 1 + tolerance:
        verdict = "regressed"
    elif ratio.high < 1 / (1 + tolerance) and old * (1 - ratio.value) >= metric.least_step:
        verdict = "improved"
    return Check(verdict, old, old * ratio.value, ratio.low, ratio.high, tolerance)


def pair_sample(
    old: Record, new: Record, turns: Turns, left_out: frozenset[str] = frozenset()
) -> PairSample:
    changes = {}
    for name, metric in new.metrics.items():
        if metric.noise == "paired":
            series = [(side, metric.own_part(each.get)) for side, each in turns if name in each]
            # One that needs a pass of its own has a single figure for each process.
            if change := _change(series or [(OLD, old.value(name)), (NEW, new.value(name))]):
                changes[name] = change
    return PairSample(old, new, changes, left_out)


def _change(turns: Sequence[tuple[int, float | None]]) -> Change | None:
    known = [(side, value) for side, value in turns if value is not None]
    sides = [[value for side, value in known if side == wanted] for wanted in (OLD, NEW)]
    if len(known) < len(turns) or not all(map(sum, sides)):
        return None
    old, new = map(stats.mean, sides)
    total = math.log(new / old)
    # A busy neighbour can halve a core's speed from one moment to the next. Most turns that ran
    # close together met the same speed, and the median leaves out those that did not.
    near = [
        math.log(b[1] / a[1]) * (b[0] - a[0])
        for distance in range(1, _NEIGHBOURS + 1)
        for a, b in zip(known, known[distance:], strict=False)
        if a[0] != b[0] and a[1] and b[1]
    ]
    low, typical, high = (stats.quantile(near or [total], share) for share in (0.25, 0.5, 0.75))
    return Change(old, total, typical, len(turns), (low, high))


def is_uneven(changes: Sequence[Change], tolerance: float) -> bool:
    """Whether only some calls pay a cost, such as a flush. The median is blind to that."""
    skew = sum((each.total - each.typical) * each.turns for each in changes)
    return abs(skew) / sum(each.turns for each in changes) > max(tolerance, _LEAST_SKEW)


def judge_paired(metric: Metric, changes: Sequence[Change], tolerance: float, tail: float) -> Check:
    """There is one change for each pair of processes: the rounds of one are not independent.

    `tail` is the chance of a false alarm that may be taken. A miss concerns only its own result,
    so its chance does not depend on the others.
    """
    uneven = is_uneven(changes, tolerance)
    logs = [each.total if uneven else each.typical for each in changes]
    old = stats.mean([each.old for each in changes])

    def judged(chance: float) -> Check:
        margin = stats.margin(logs, chance) if len(logs) >= FEWEST_PAIRS else math.inf
        return judge_ratio(
            metric, old, stats.ratio_interval(math.exp(stats.mean(logs)), margin), tolerance
        )

    hopeful = judged(_CHANCE_OF_A_MISS)
    if hopeful.verdict in ("pass", "improved"):
        return hopeful
    check = judged(min(tail, _CHANCE_OF_A_MISS))
    if check.verdict == "regressed":
        return check
    if is_slight(hopeful, metric.least_step):
        return Check("pass", old, hopeful.new, tolerance=tolerance)
    return Check("inconclusive", old, check.new, check.low, hopeful.high, tolerance)


def is_slight(check: Check, step: float) -> bool:
    """Whether even the top of its interval is growth of less than that."""
    return bool(step and check.old and check.high and check.old * (check.high - 1) < step)
