"""From an interval of new ÷ old to a verdict."""

from ..results.checks import Verdict


def verdict_of(low: float, high: float, tolerance: float) -> Verdict:
    if low > 1 + tolerance:
        return "regressed"
    if high < 1 / (1 + tolerance):
        return "improved"
    return "pass" if high <= 1 + tolerance else "inconclusive"
