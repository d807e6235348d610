"""The few statistics that intervals need, without SciPy's import time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from .runtime.system import math
from .text.console import for_console


def mean(values: Sequence[float]) -> float:
    return math.fsum(values) / len(values)


def deviation(values: Sequence[float]) -> float:
    """The sample standard deviation, or 0 for a single value."""
    centre = mean(values)
    return math.sqrt(math.fsum((v - centre) ** 2 for v in values) / max(1, len(values) - 1))


def quantile(values: Sequence[float], share: float) -> float:
    ordered = sorted(values)
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def median(values: Sequence[float]) -> float:
    return quantile(values, 0.5)


def _central_mass(angle: float, freedom: int) -> float:
    """P(|T| < √freedom · tan(angle)), by the finite series for whole degrees of freedom."""
    odd = freedom % 2
    term = math.cos(angle) if odd else 1.0
    series = 0.0
    for k in range(odd, freedom - 1, 2):
        series += term
        term *= math.cos(angle) ** 2 * (k + 1) / (k + 2)
    series *= math.sin(angle)
    return (angle + series) * 2 / math.pi if odd else series


@cache
def student_t(freedom: int, tail: float = 0.025) -> float:
    """The value that Student's t exceeds with probability `tail`."""
    low, high = 0.0, math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        if _central_mass(middle, freedom) < 1 - 2 * tail:
            low = middle
        else:
            high = middle
    return math.sqrt(freedom) * math.tan(high)


def margin(values: Sequence[float], tail: float = 0.025) -> float:
    """Half the width of the confidence interval of the mean of independent values."""
    if len(values) < 2:
        return 0.0
    return student_t(len(values) - 1, tail) * deviation(values) / math.sqrt(len(values))


def batch_means(values: Sequence[float], batches: int = 8) -> list[float]:
    """Means of consecutive values. Neighbours share their noise; long batches much less so."""
    count = min(batches, len(values))
    edges = [len(values) * i // count for i in range(count + 1)]
    return [mean(values[edges[i] : edges[i + 1]]) for i in range(count)]


@dataclass(frozen=True)
class Ratio:
    """How many times as much one thing costs as another: `value`, between `low` and `high`.

    Where the interval holds 1, the measurement has not shown a difference.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return for_console(f"{self.value:.3g}× ({self.low:.3g} to {self.high:.3g})")


def ratio_interval(value: float, log_margin: float) -> Ratio:
    """Every ratio gets its interval here: even on a log scale, where half and double are alike."""
    factor = math.exp(min(20, log_margin))
    return Ratio(value, value / factor, value * factor)
