"""Where a plot with two axes puts its ticks and points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Point(NamedTuple):
    """A dot, in the units of the axes, on a bar from `low` to `high`: the interval of `y`.

    `label` shows when the reader points at it.
    """

    x: float
    y: float
    low: float
    high: float
    label: str
    radius: float = 2.5

    @property
    def is_noise(self) -> bool:
        """Whether its interval holds zero."""
        return self.low <= 0 <= self.high


@dataclass(frozen=True)
class Series:
    """Points of one colour. `kind` holds their CSS classes."""

    kind: str
    points: Sequence[Point]


class Axis:
    """A linear scale from the pixel `start` to `end`, whose round ticks cover zero and `values`."""

    def __init__(self, label: str, values: Sequence[float], start: int, end: int) -> None:
        self.label, self.start, self.end = label, start, end
        low, high = min(0, *values), max(0, *values)
        rough = (high - low or 1) / 6
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first = math.floor(low / step)
        last = max(first + 1, math.ceil(high / step))
        self.ticks: list[float] = [i * step for i in range(first, last + 1)]

    def pixel(self, value: float) -> float:
        """Where `value` lies in the picture, or the end of the axis if it lies beyond."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)


def _reach(points: Sequence[Point]) -> tuple[float, float]:
    """The dots and their bars, except that one wild bar must not squeeze the dots into a line."""
    low, high = min(0, *(p.y for p in points)), max(0, *(p.y for p in points))
    room = (high - low) / 4
    return max(low - room, min(p.low for p in points)), min(
        high + room, max(p.high for p in points)
    )


class Plot:
    """Series on two axes. The y axis also fits `others`, so that plots can share a scale."""

    width, height = 300, 215

    def __init__(
        self,
        title: str,
        x_label: str,
        y_label: str,
        series: Sequence[Series],
        others: Sequence[Point] = (),
    ) -> None:
        self.title, self.series = title, series
        points = [point for each in series for point in each.points]
        self.x = Axis(x_label, [point.x for point in points], start=46, end=284)
        self.y = Axis(y_label, _reach([*others, *points]), start=180, end=8)
