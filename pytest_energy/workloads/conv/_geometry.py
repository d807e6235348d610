"""How a kernel moves over its input."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import nn

Pair = tuple[int, int]


def pair(value: int | tuple[int, ...]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


@dataclass(frozen=True)
class Geometry:
    """A convolution's stride, padding and dilation."""

    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    dilation: Pair = (1, 1)
    border: tuple[int, ...] = ()
    """Left, right, top and bottom, for padding that a convolution cannot do by itself."""
    border_mode: str = "constant"

    @classmethod
    def of(cls, conv: nn.Conv2d) -> "Geometry":
        left, right, top, bottom = border = tuple(conv._reversed_padding_repeated_twice)
        stride, dilation = pair(conv.stride), pair(conv.dilation)
        if conv.padding_mode == "zeros" and (left, top) == (right, bottom):
            return cls(stride, (top, left), dilation)
        mode = "constant" if conv.padding_mode == "zeros" else conv.padding_mode
        return cls(stride, (0, 0), dilation, border, mode)

    def over(self, height: int, width: int) -> "Geometry":
        """For a kernel of that many taps, which moves only along axes where it has several."""

        def kept(values: Pair, still: int) -> Pair:
            return values[0] if height > 1 else still, values[1] if width > 1 else still

        return Geometry(kept(self.stride, 1), kept(self.padding, 0), kept(self.dilation, 1))

    def output_size(self, size: Pair, taps: Pair) -> Pair:
        """Of an input that already has its border."""
        height, width = (
            (size[i] + 2 * self.padding[i] - self.dilation[i] * (taps[i] - 1) - 1) // self.stride[i]
            + 1
            for i in (0, 1)
        )
        if min(height, width) < 1:
            raise ValueError(f"an input of {size[0]}×{size[1]} is smaller than the kernel's reach")
        return height, width

    def tap_count(self, axis: int, size: int, taps: int) -> int:
        """Along one axis, how often a tap meets the input, and not its padding."""
        return sum(out.stop - out.start for _, _, out in self.tap_slices(axis, size, taps))

    def flat_axis(self, axis: int, size: int, taps: int) -> tuple[slice, slice]:
        """On an axis with one tap, the inputs that are read, and the outputs that they give."""
        stride, padding = self.stride[axis], self.padding[axis]
        if taps > 1:
            return slice(None), slice(None)
        start, skipped = -padding % stride, -(-padding // stride)
        count = max(0, -((start - size) // stride))
        return slice(start, None, stride), slice(skipped, skipped + count) if padding else slice(
            None
        )

    def tap_slices(self, axis: int, size: int, taps: int) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that meets more than padding, with the inputs and the outputs where it does."""
        stride, padding, dilation = self.stride[axis], self.padding[axis], self.dilation[axis]
        outputs = (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for tap in range(taps):
            shift = tap * dilation - padding
            first, end = max(0, -(shift // stride)), min(outputs, (size - 1 - shift) // stride + 1)
            if first < end:
                reads = slice(first * stride + shift, (end - 1) * stride + shift + 1, stride)
                yield tap, reads, slice(first, end)
