"""Running a plan, with the channels last inside it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import cast

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._plan import Step
from pytest_energy.workloads.factors._product import capturing, is_large, multiply

_CHUNK_VALUES = 2**17
_MATRIX_PIXELS = 512
_CONVOLUTION_PIXELS = 2048
"""A chunk has at least that many, since each one has the library repack the weights."""
_NARROW = 128


def _by_image(pixels: int, narrow_side: int) -> bool:
    """Whether a product for each image beats a copy into one large matrix."""
    return pixels >= 100 or (pixels >= 16 and narrow_side <= _NARROW)


def _by_tap(pixels: int, images: int, weights: int) -> bool:
    """Whether products for each tap beat the library's convolution."""
    return (pixels <= 4 and weights > 2**16) or (pixels <= 16 and images >= 64 and weights > 2**18)


def chunks(batch: Tensor, pixels: int) -> list[slice]:
    """Even runs of whole images, of at most that many pixels unless one image has more."""
    count = -(-len(batch) // max(1, pixels // (batch.shape[2] * batch.shape[3])))
    return [slice(len(batch) * i // count, len(batch) * (i + 1) // count) for i in range(count)]


Frame = tuple[slice, slice]
"""The rows and columns of an output that are more than the bias."""


def _in_zeros(x: Tensor, size: Sequence[int], frame: Frame) -> Tensor:
    whole = x.new_zeros(len(x), *size, x.shape[1]).permute(0, 3, 1, 2)
    whole[:, :, frame[0], frame[1]] = x
    return whole


def traced() -> bool:
    """Whether a compiler or autocast is watching, which need the operators whole."""
    return capturing() or torch.is_autocast_enabled("cpu")


class Stage(nn.Module):
    """One step of a plan, as a module with its weight laid out for speed."""

    weight: Tensor

    def __init__(self, step: Step, geometry: Geometry, first: bool, last: bool) -> None:
        super().__init__()
        kernel = step.padded_kernel(first, last)
        self.pointwise, self.summed = step.taps == (1, 1), step.groups_summed
        self.outputs, self.groups = len(kernel), len(kernel) if step.depthwise else 1
        self._moves = step.moves(geometry)
        self._taps = step.taps
        self._wide = min(step.inputs, step.outputs) > _NARROW // (4 if last else 2)
        if self.pointwise:
            # The last product has it on the left, where the other layout is twice as fast.
            kernel = kernel.flatten(1)
            kernel = kernel.contiguous().T if last or self._wide else kernel.T.contiguous()
        else:
            kernel = kernel.contiguous(memory_format=torch.channels_last)
        self.register_buffer("weight", kernel.clone(), persistent=False)

    def _is_heavy(self, x: Tensor) -> bool:
        """Whether the product outweighs a change of layout."""
        if not (self.pointwise and self._wide and x.is_cpu) or traced():
            return False
        return is_large(x.numel() // x.shape[1], x.shape[1], self.outputs)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        """Gives its result channels last."""
        count, channels, height, width = x.shape
        if not self.pointwise:
            x = x.contiguous(memory_format=torch.channels_last)
            if self.groups == 1 and x.is_cpu and not traced():
                size = self._moves.output_size((height, width), self._taps)
                if _by_tap(size[0] * size[1], count, self.weight.numel()):
                    return self._tap_by_tap(x, bias, size)
            moves = self._moves
            x = torch.conv2d(
                x, self.weight, bias, moves.stride, moves.padding, moves.dilation, self.groups
            )
            if self.summed == 1:
                return x
            total, *parts = x.chunk(self.summed, 1)
            total = total + parts[0]
            for part in parts[1:]:
                total += part
            return total
        if self._is_heavy(x):
            rows = multiply(x.permute(0, 2, 3, 1).reshape(-1, channels), self.weight.T)
        # A product takes an operand transposed for free, which spares most of a change of layout.
        elif x.stride(1) == 1 or height * width < 8 or not x.is_cpu:
            rows = x.permute(0, 2, 3, 1).reshape(-1, channels) @ self.weight
        elif _by_image(height * width, self.outputs):
            rows = torch.bmm(x.flatten(2).mT, self.weight.expand(count, -1, -1))
        else:
            rows = x.transpose(0, 1).reshape(channels, -1).T @ self.weight
        rows = rows if bias is None else rows.add_(bias)
        return rows.view(count, height, width, self.outputs).permute(0, 3, 1, 2)

    def _tap_by_tap(self, x: Tensor, bias: Tensor | None, size: Pair) -> Tensor:
        """One product for each tap, without the pixels on padding: most, in a tiny output."""
        pixels, kernel = x.permute(0, 2, 3, 1), self.weight.permute(2, 3, 0, 1)
        output = x.new_zeros(len(x), *size, self.outputs)
        reaches = (
            self._moves.tap_slices(axis, x.shape[2 + axis], self._taps[axis]) for axis in (0, 1)
        )
        for (i, rows, out_rows), (j, columns, out_columns) in product(*reaches):
            into = output[:, out_rows, out_columns]
            into += multiply(pixels[:, rows, columns].flatten(0, 2), kernel[i, j]).view_as(into)
        return (output if bias is None else output.add_(bias)).permute(0, 3, 1, 2)

    def write(self, x: Tensor, bias: Tensor | None, into: Tensor) -> None:
        """As `forward`, with the result put into a part of the output. Not for autograd."""
        count, channels, height, width = x.shape
        rows = x.permute(0, 2, 3, 1)
        direct = self.pointwise and x.dtype == into.dtype == self.weight.dtype
        by_plane = self.pointwise and into.stride(1) != 1 and height * width >= 8
        if self._is_heavy(x):
            self._write_heavy(rows, into, by_plane)
        elif direct and into.is_contiguous(memory_format=torch.channels_last):
            flat = into.permute(0, 2, 3, 1).view(-1, self.outputs)
            torch.mm(rows.reshape(-1, channels), self.weight, out=flat)
        elif direct and into.is_contiguous() and _by_image(height * width, channels):
            torch.bmm(self.weight.T.expand(count, -1, -1), x.flatten(2), out=into.flatten(2))
        elif by_plane:
            columns = self.weight.T @ rows.reshape(-1, channels).T
            into.copy_(columns.view(self.outputs, count, height, width).transpose(0, 1))
        else:
            into.copy_(self.forward(x, None))
        if bias is not None:
            into += bias[:, None, None]

    def _write_heavy(self, pixels: Tensor, into: Tensor, by_plane: bool) -> None:
        """In parts, since this product cannot write straight into the output."""
        for part in chunks(into, _MATRIX_PIXELS):
            rows, target = pixels[part].flatten(0, 2), into[part]
            target = target.transpose(0, 1) if by_plane else target.permute(0, 2, 3, 1)
            operands = (self.weight.T, rows) if by_plane else (rows, self.weight.T)
            target.copy_(multiply(*operands).view_as(target))

    def extra_repr(self) -> str:
        kind = "matrix" if self.pointwise else "depthwise" if self.groups > 1 else "convolution"
        return f"{kind} {tuple(self.weight.shape)}"


class Chain(nn.Module):
    """A plan's stages, run one after another."""

    def __init__(self, steps: Sequence[Step], geometry: Geometry) -> None:
        super().__init__()
        self.steps = [replace(step, kernel=Tensor) for step in steps]  # without their closures
        stages = [Stage(step, geometry, step is steps[0], step is steps[-1]) for step in steps]
        self.stages = nn.ModuleList(stages)
        widest = max(stage.outputs for stage in stages[:-1] or stages)
        convolves = any(not stage.pointwise and stage.groups == 1 for stage in stages)
        least = _MATRIX_PIXELS * (2 if widest <= 2 * _NARROW else 1)
        least = _CONVOLUTION_PIXELS if convolves else least
        self._chunk_pixels = max(
            least, _CHUNK_VALUES // max(widest, steps[0].inputs * (widest > _NARROW))
        )

    @property
    def _stages(self) -> list[Stage]:
        """Not kept in a list of their own, which DataParallel would leave on the first GPU."""
        return cast("list[Stage]", list(self.stages))

    def _all_but_last(self, x: Tensor) -> Tensor:
        for stage in self._stages[:-1]:
            x = stage.forward(x, None)
        return x

    def forward(self, batch: Tensor, bias: Tensor | None) -> Tensor:
        return self._stages[-1].forward(self._all_but_last(batch), bias)

    def write(self, batch: Tensor, bias: Tensor | None, into: Tensor, frame: Frame | None) -> None:
        """In chunks of whole images, so that the intermediates stay in the cache."""
        last = self._stages[-1]
        # Framing a narrow intermediate with zeros is far cheaper than framing the output.
        early = last.pointwise and len(last.weight) <= _NARROW // 2
        if frame and not early:
            into[:] = 0 if bias is None else bias[:, None, None]
            into = into[:, :, frame[0], frame[1]]
        for part in chunks(batch, self._chunk_pixels):
            x = self._all_but_last(batch[part])
            last.write(
                _in_zeros(x, into.shape[2:], frame) if frame and early else x, bias, into[part]
            )
            del x  # before the next chunk makes its own
