"""Small charts as inline SVG. Widths are in percent, so they fit any screen undistorted."""

import math
from collections.abc import Iterable, Sequence
from html import escape
from itertools import pairwise

from ..results.checks import Check
from ..tables import printable
from ..units import format_change

_WIDEST_RATIO = 2
"""One wild change must not squeeze all the other intervals into dots."""
_NARROWEST_RATIO = 1.1
_INSET = 3


def _svg(height: int, label: str, shapes: Iterable[str]) -> str:
    return (
        f'<svg height="{height}" role="img" aria-label="{escape(printable(label))}">'
        f"{''.join(shapes)}</svg>"
    )


def _title(text: str) -> str:
    return f"<title>{escape(printable(text))}</title>"


def _percent(share: float) -> float:
    return round(_INSET + share * (100 - 2 * _INSET), 2)


class RatioAxis:
    """One logarithmic scale for every change, so that halving and doubling look alike."""

    def __init__(self, checks: Iterable[Check]) -> None:
        ratios = [r for c in checks for r in (c.low, c.high, c.ratio, 1 + (c.tolerance or 0)) if r]
        widest = max([_NARROWEST_RATIO, *ratios, *(1 / ratio for ratio in ratios)])
        self._edge = min(_WIDEST_RATIO, widest**1.05)

    def _x(self, ratio: float) -> float:
        clamped = min(max(ratio, 1 / self._edge), self._edge)
        return _percent((1 + math.log(clamped, self._edge)) / 2)

    def labels(self) -> str:
        ticks = (
            (1 / self._edge, format_change(1 / self._edge), "start"),
            (1, "no change", "middle"),
            (self._edge, format_change(self._edge), "end"),
        )
        texts = (
            f'<text x="{self._x(ratio)}%" y="13" text-anchor="{anchor}">{text}</text>'
            for ratio, text, anchor in ticks
        )
        return _svg(18, "the scale of the changes", texts)

    def interval(self, check: Check) -> str:
        if check.ratio is None:
            return ""
        shapes = []
        if check.tolerance is not None:
            left, right = self._x(1 / (1 + check.tolerance)), self._x(1 + check.tolerance)
            shapes.append(
                f'<rect class="band" x="{left}%" width="{right - left:.2f}%" height="26"/>'
            )
        shapes.append('<line class="zero" x1="50%" x2="50%" y2="26"/>')
        if check.low is not None and check.high is not None:
            low, high = self._x(check.low), self._x(check.high)
            shapes.append(f'<line class="range" x1="{low}%" x2="{high}%" y1="13" y2="13"/>')
        ends = [ratio for ratio in (check.low, check.high, check.ratio) if ratio is not None]
        if min(ends) < 1 / self._edge:
            shapes.append('<text class="beyond" y="18">‹</text>')
        if max(ends) > self._edge:
            shapes.append('<text class="beyond" x="100%" y="18" text-anchor="end">›</text>')
        if 1 / self._edge <= check.ratio <= self._edge:
            shapes.append(f'<circle cx="{self._x(check.ratio)}%" cy="13" r="4.5"/>')
        return _svg(26, format_change(check.ratio), shapes)


def stacked(parts: Sequence[tuple[str, str, float]]) -> str:
    """A full-width bar of (CSS class, label, amount) parts."""
    total = sum(amount for _, _, amount in parts)
    shapes, left = [], 0.0
    for kind, label, amount in parts:
        width = 100 * amount / total
        shapes.append(
            f'<rect class="part {kind}" x="{left:.2f}%" width="{width:.2f}%" height="20">'
            f"{_title(label)}</rect>"
        )
        left += width
    return _svg(20, ", ".join(label for _, label, _ in parts), shapes)


def trend(points: Sequence[tuple[str, float | None]]) -> str:
    """Two or more (label, value) points, from zero up. An unknown value leaves a gap."""
    top = max(value or 0 for _, value in points) or 1
    spots = [
        None
        if value is None
        else (_percent(i / (len(points) - 1)), round(46 - 40 * value / top, 1))
        for i, (_, value) in enumerate(points)
    ]
    shapes = ['<line class="zero" x2="100%" y1="46" y2="46"/>']
    shapes += [
        f'<line class="trend" x1="{a[0]}%" y1="{a[1]}" x2="{b[0]}%" y2="{b[1]}"/>'
        for a, b in pairwise(spots)
        if a and b
    ]
    shapes += [
        f'<circle cx="{spot[0]}%" cy="{spot[1]}" r="3">{_title(label)}</circle>'
        for spot, (label, _) in zip(spots, points, strict=True)
        if spot
    ]
    return _svg(50, f"from {points[0][0]} to {points[-1][0]}", shapes)
