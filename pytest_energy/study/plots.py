"""Where a plot with two axes puts its ticks and points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class Point(NamedTuple):
    """A dot, in the units of the axes. `label` shows when the reader points at it."""

    x: float
    y: float
    label: str
    radius: float = 2.5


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
        """Where `value` lies in the picture."""
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + share * (self.end - self.start), 1)


class Plot:
    """Series on two axes. The y axis also reaches `y_range`, so that plots can share a scale."""

    width, height = 300, 215

    def __init__(
        self,
        title: str,
        x_label: str,
        y_label: str,
        series: Sequence[Series],
        y_range: Sequence[float] = (),
    ) -> None:
        self.title, self.series = title, series
        points = [point for each in series for point in each.points]
        self.x = Axis(x_label, [point.x for point in points], start=46, end=284)
        self.y = Axis(y_label, [*y_range, *(point.y for point in points)], start=180, end=8)
