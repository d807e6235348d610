"""When windows were open, in a fixed amount of memory, so that ranks' windows can be laid together.

The axis is a sensor's own counter where every process reads the same one, and otherwise time.
"""

import math
from dataclasses import dataclass

TIME = ""
"""The name of the axis of seconds since the epoch. A counter's axis has its domain's name."""

_MOST_POINTS = 2**15
_FINEST_SCALE = -20


def _grid(low: float, high: float) -> tuple[int, int]:
    """Points lie at the multiples of ``2 ** scale``. Gives the scale, and the first one's index."""
    scale = max(_FINEST_SCALE, math.frexp((high - low) / _MOST_POINTS or 1e-9)[1])
    return scale, math.ceil(math.ldexp(low, -scale))


def points(start: float, end: float, low: float, high: float) -> int:
    """The bits of a stretch, on the grid from `low` to `high`."""
    scale, first = _grid(low, high)
    begin, stop = (math.ceil(math.ldexp(each, -scale)) for each in (start, end))
    return ((1 << max(0, stop - begin)) - 1) << (begin - first)


@dataclass(frozen=True)
class Coverage:
    """A bit for each of some evenly spaced points from `low` to `high`: whether it is covered."""

    low: float
    high: float
    bits: int = 0

    def on(self, low: float, high: float) -> int:
        """Its bits on the grid of a range that contains its own."""
        (own_scale, own_first), (scale, first) = _grid(self.low, self.high), _grid(low, high)
        step, bits = 1 << (scale - own_scale), self.bits
        skipped = -own_first % step
        if step > 1:
            bits = int(f"{bits:b}"[::-1][skipped::step][::-1] or "0", 2)
        return bits << ((own_first + skipped) // step - first)

    def adding(self, start: float, end: float) -> "Coverage":
        low, high = min(self.low, start), max(self.high, end)
        return Coverage(low, high, self.on(low, high) | points(start, end, low, high))

    def less(self, part: "Coverage") -> "Coverage":
        low, high = min(self.low, part.low), max(self.high, part.high)
        return Coverage(low, high, self.on(low, high) & ~part.on(low, high))

    def gaps(self) -> "Coverage":
        return Coverage(self.low, self.high).adding(self.low, self.high).less(self)

    def moved(self, by: float) -> "Coverage":
        return Coverage(self.low + by, self.high + by, self.bits)
