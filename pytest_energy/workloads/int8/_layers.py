"""One matrix product or convolution in int8, with floats going in and coming out."""

import math
import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from pytest_energy.workloads.factors._product import is_watched
from pytest_energy.workloads.factors._steps import is_channels_last

_TOP_WEIGHT = 127
_TOP_INPUT = 127
"""Seven bits: without VNNI, a processor adds pairs of products in 16, where eight overflow."""
_MIDDLE = 64
_QUIET = 0.1
"""A channel that the sample hardly uses is taken to be this loud, beside the mean."""


@cache
def _is_built_with_kernels() -> bool:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    return is_x86 and bool(torch.backends.mkldnn.is_available())  # type: ignore[no-untyped-call]


def has_kernels(tensor: Tensor) -> bool:
    """Whether a layer with such floats can run in integers, through oneDNN."""
    return tensor.is_cpu and tensor.dtype == torch.float32 and _is_built_with_kernels()


def _evening_out(weight: Tensor, groups: int, loudness: Tensor | None) -> Tensor:
    """What to multiply each input channel by, so that it and its weights round equally well."""
    if loudness is None:
        return weight.new_ones(groups * weight.shape[1])
    sizes = weight.reshape(groups, -1, weight.shape[1], weight[0, 0].numel()).norm(dim=(1, 3))
    sizes, loudness = (t + _QUIET * t.mean() for t in (sizes.flatten(), loudness.to(sizes)))
    gains = (sizes / sizes.mean() / (loudness / loudness.mean())).sqrt()
    return gains.nan_to_num(1.0, 1.0)


class Int8Layer(nn.Module):
    """A weight as `integers`, with `scales` for its outputs and `gains` for its inputs.

    The input is rounded afresh in each call, so nothing is ever clipped. Where integers cannot
    run, or something needs gradients or counts operations, the same weight is used as floats.
    """

    integers: Tensor
    scales: Tensor
    gains: Tensor

    def __init__(self, weight: Tensor, outputs: int, groups: int, loudness: Tensor | None) -> None:
        """`loudness` is each input channel's root mean square. The bias starts at zero."""
        super().__init__()
        self.groups, exact = groups, weight.detach().float()
        gains = _evening_out(exact, groups, loudness)
        even = exact / self._along_inputs(gains, exact)
        scales = even.flatten(1).abs().amax(1).clamp_min(1e-30) / _TOP_WEIGHT
        integers = (even.flatten(1) / scales[:, None]).round().reshape(weight.shape)
        layout = torch.channels_last if is_channels_last(weight) else torch.contiguous_format
        self.register_buffer("integers", integers.to(torch.int8, memory_format=layout))
        self.register_buffer("scales", scales)
        self.register_buffer("gains", gains)
        self.bias = nn.Parameter(weight.new_zeros(outputs), requires_grad=False)
        self._packed: tuple[Tensor, Tensor] | None = None

    def _along_inputs(self, values: Tensor, weight: Tensor) -> Tensor:
        each = values.view(self.groups, -1).repeat_interleave(len(weight) // self.groups, 0)
        return each.view(*each.shape, *[1] * (weight.ndim - 2))

    def rounded_weight(self) -> Tensor:
        """The weight that it stands for."""
        even = self.integers * self.scales.view(-1, *[1] * (self.integers.ndim - 1))
        return (even * self._along_inputs(self.gains, even)).to(self.bias.dtype)

    def _needs_floats(self, x: Tensor) -> bool:
        is_plain = has_kernels(x) and has_kernels(self.scales) and has_kernels(self.bias)
        return is_watched() or not (is_plain and x.numel()) or x.is_nested

    def _for_kernel(self) -> tuple[Tensor, Tensor, Tensor]:
        """The weight in oneDNN's layout, its scales and its zero points."""
        if self._packed is None:
            with torch.inference_mode(False):
                zeros = self.scales.new_zeros(len(self.scales), dtype=torch.long)
                self._packed = self._pack(), zeros
        return self._packed[0], self.scales, self._packed[1]

    def forward(self, input: Tensor) -> Tensor:
        if self._needs_floats(input):
            return self._in_floats(input)
        with torch.no_grad():
            output = self._in_integers(input)
        if torch.is_grad_enabled() and (input.requires_grad or self.bias.requires_grad):
            exact = self._in_floats(input)
            return output + (exact - exact.detach())  # the same values, with a gradient
        return output

    def _pack(self) -> Tensor:
        raise NotImplementedError

    def _in_floats(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _in_integers(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def extra_repr(self) -> str:
        return str(tuple(self.integers.shape))

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_packed": None}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self._packed = None
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._packed = None
        super()._load_from_state_dict(*arguments)


class Int8Linear(Int8Layer):
    """A `Linear`, applied to each of `repeats` equal parts of its input's features.

    Each row of the input has its own scale, so one loud token takes no precision from the rest.
    """

    def __init__(self, weight: Tensor, repeats: int = 1, loudness: Tensor | None = None) -> None:
        super().__init__(weight, repeats * len(weight), 1, loudness)
        self.repeats = repeats

    def _pack(self) -> Tensor:
        packed: Tensor = torch.ops.onednn.qlinear_prepack(self.integers, None)
        return packed

    def _parts(self, x: Tensor) -> Tensor:
        return torch.unflatten(x, -1, (self.repeats, self.integers.shape[1]))

    def _in_floats(self, x: Tensor) -> Tensor:
        product = nn.functional.linear(self._parts(x), self.rounded_weight()).flatten(-2)
        return product + self.bias.to(product.dtype)

    def _in_integers(self, x: Tensor) -> Tensor:
        rows = (self._parts(x) * self.gains).flatten(0, -2)
        steps = torch.maximum(rows.amax(1, True), rows.amin(1, True).neg_())
        steps.div_(_MIDDLE - 1).clamp_min_(1e-30)
        rounded = _truncated(rows.div_(steps).add_(_MIDDLE + 0.5)).contiguous()
        output = torch.ops.onednn.qlinear_pointwise(
            rounded, 1.0, _MIDDLE, *self._for_kernel(), None, 1.0, 0, torch.float32, "none", [], ""
        ).view(-1, self.repeats, len(self.scales))
        bias, steps = self.bias.view(self.repeats, -1), steps.view(-1, self.repeats, 1)
        return torch.addcmul(bias, output, steps, out=output).view(*x.shape[:-1], -1)


class Int8Conv(Int8Layer):
    """A convolution of one, two or three dimensions, with any groups and padding."""

    def __init__(self, conv: Any, loudness: Tensor | None = None) -> None:
        super().__init__(conv.weight, conv.out_channels, conv.groups, loudness)
        self.stride, self.dilation = list(conv.stride), list(conv.dilation)
        self.padding, self.border, self.mode = conv.padding, [], conv.padding_mode
        if self.mode != "zeros" or isinstance(conv.padding, str):
            self.padding, self.border = (
                [0] * len(conv.stride),
                conv._reversed_padding_repeated_twice,
            )

    @property
    def geometry(self) -> tuple[Any, ...]:
        return self.stride, list(self.padding), self.dilation, self.groups, self.border, self.mode

    def _padded(self, x: Tensor) -> Tensor:
        mode = "constant" if self.mode == "zeros" else self.mode
        return nn.functional.pad(x, self.border, mode) if self.border else x

    def _pack(self) -> Tensor:
        packed: Tensor = torch.ops.onednn.qconv_prepack(
            self.integers.contiguous(), self.scales, 1.0, 0, *self.geometry[:4], None
        )
        return packed

    def _in_floats(self, x: Tensor) -> Tensor:
        convolve: Any = (torch.conv1d, torch.conv2d, torch.conv3d)[len(self.stride) - 1]
        return convolve(self._padded(x), self.rounded_weight(), self.bias, *self.geometry[:4])  # type: ignore[no-any-return]

    def _in_integers(self, x: Tensor) -> Tensor:
        if x.ndim < self.integers.ndim:
            return self._in_integers(x[None])[0]
        even = self._padded(x) * self.gains.view(-1, *[1] * len(self.stride))
        low, high = min(float(even.amin()), 0.0), max(float(even.amax()), 0.0)
        if not 1e-30 < high - low < math.inf:
            return self._in_floats(x)
        # Zero must be a whole step, which can cost one of them.
        step = (high - low) / (_TOP_INPUT - (low < 0))
        zero = math.ceil(-low / step)
        rounded = _truncated(torch.add(x.new_tensor(zero + 0.5), even, alpha=1 / step, out=even))
        output: Tensor = torch.ops.onednn.qconv_pointwise(
            rounded, step, zero, *self._for_kernel(), self.bias, *self.geometry[:4],
            1.0, 0, torch.float32, "none", [], "",
        )  # fmt: skip
        stays = is_channels_last(self.integers) or is_channels_last(x)
        return output if stays else output.contiguous()  # the layout that torch would give


def _truncated(values: Tensor) -> Tensor:
    """As unsigned bytes. torch converts to signed ones several times as fast."""
    return values.to(torch.int8).view(torch.uint8)
