"""Plots with two axes, as inline SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from ..tables import printable

_WIDTH, _HEIGHT = 300, 215
_LEFT, _RIGHT, _TOP, _BOTTOM = 46, 284, 8, 180


class Point(NamedTuple):
    x: float
    y: float
    label: str
    radius: float = 2.5


@dataclass(frozen=True)
class Series:
    kind: str
    """CSS classes."""
    points: Sequence[Point]
    joined: bool = True


def _ticks(values: Sequence[float]) -> list[float]:
    low, high = min(0, *values), max(0, *values)
    rough = (high - low or 1) / 6
    unit = 10 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def plot(
    title: str, x_label: str, y_label: str, series: Sequence[Series], y_range: Sequence[float] = ()
) -> str:
    """`y_range` holds values that the axis must reach too, so that plots can share a scale."""
    points = [point for each in series for point in each.points]
    xs, ys = _ticks([p.x for p in points]), _ticks([*y_range, *(p.y for p in points)])

    def x(value: float) -> float:
        return round(_LEFT + (value - xs[0]) / (xs[-1] - xs[0]) * (_RIGHT - _LEFT), 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (value - ys[0]) / (ys[-1] - ys[0]) * (_BOTTOM - _TOP), 1)

    shapes = [
        f'<line class="{"grid" if tick else "zero"}" x1="{_LEFT}" x2="{_RIGHT}" y1="{y(tick)}" '
        f'y2="{y(tick)}"/><text x="{_LEFT - 5}" y="{y(tick) + 4}" text-anchor="end">{tick:g}</text>'
        for tick in ys
    ]
    shapes += [f'<text x="{x(t)}" y="{_BOTTOM + 15}" text-anchor="middle">{t:g}</text>' for t in xs]
    shapes += [
        f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">{x_label}</text>',
        f'<text transform="translate(11 {_BOTTOM / 2}) rotate(-90)" text-anchor="middle">'
        f"{y_label}</text>",
    ]
    for each in series:
        path = " ".join(f"{x(p.x)},{y(p.y)}" for p in each.points)
        dots = "".join(
            f'<circle cx="{x(p.x)}" cy="{y(p.y)}" r="{p.radius:.1f}">'
            f"<title>{escape(printable(p.label))}</title></circle>"
            for p in each.points
        )
        line = f'<polyline points="{path}"/>' if each.joined else ""
        shapes.append(f'<g class="series {each.kind}">{line}{dots}</g>')
    name = escape(printable(title))
    return (
        f'<figure><figcaption>{name}</figcaption><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        f'aria-label="{name}">{"".join(shapes)}</svg></figure>'
    )
