"""The rule for noisy figures: an interval of new ÷ old, from turns that ran side by side."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from .. import stats
from ..results.checks import Check, Verdict

FEWEST_PAIRS = 3
OLD, NEW = 0, 1
UNUSABLE = Check("inconclusive", note="a figure is unknown or zero")

_NEIGHBOURS = 2
_LEAST_SKEW = 0.03
_CHANCE_OF_A_MISS = 0.01


def judge_ratio(old: float, ratio: stats.Ratio, tolerance: float) -> Check:
    verdict: Verdict = "pass" if ratio.high <= 1 + tolerance else "inconclusive"
    if ratio.low > 1 + tolerance:
        verdict = "regressed"
    elif ratio.high < 1 / (1 + tolerance):
        verdict = "improved"
    return Check(verdict, old, old * ratio.value, ratio.low, ratio.high, tolerance)


class PairSample(NamedTuple):
    """What one pair of processes showed. The changes are logarithms of new ÷ old."""

    old: float
    total_change: float
    typical_change: float
    turns: int


def sample_of(turns: Sequence[tuple[int, float | None]]) -> PairSample | None:
    """From each turn's side and its figure for one call, in the order in which they ran."""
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
    return PairSample(old, total, stats.median(near) if near else total, len(turns))


def is_uneven(samples: Sequence[PairSample], tolerance: float) -> bool:
    """The median is blind to a cost that only some calls pay, such as a flush."""
    skew = sum((each.total_change - each.typical_change) * each.turns for each in samples)
    return abs(skew) / sum(each.turns for each in samples) > max(tolerance, _LEAST_SKEW)


def judge_paired(samples: Sequence[PairSample], tolerance: float, tail: float) -> Check:
    """One sample from each pair of processes: the rounds of one process are not independent.

    `tail` is the chance of a false alarm that may be taken. One is enough to turn a whole run red,
    so it is smaller in a long run. A miss concerns only its own result.
    """
    if len(samples) < 2:
        return UNUSABLE
    uneven = is_uneven(samples, tolerance)
    logs = [each.total_change if uneven else each.typical_change for each in samples]

    def judged(chance: float) -> Check:
        margin = stats.margin(logs, chance) if len(samples) >= FEWEST_PAIRS else math.inf
        ratio = stats.ratio_interval(math.exp(stats.mean(logs)), margin)
        return judge_ratio(stats.mean([each.old for each in samples]), ratio, tolerance)

    check = judged(_CHANCE_OF_A_MISS)
    return check if check.verdict in ("pass", "improved") else judged(min(tail, _CHANCE_OF_A_MISS))
