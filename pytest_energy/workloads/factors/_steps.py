"""One layer as several in a row."""

from typing import Any

import torch
from torch import Tensor, nn


class Steps(nn.Sequential):
    """Layers that together stand for one `Linear` or convolution, such as its two factors."""


def is_channels_last(tensor: Tensor) -> bool:
    """By its strides: with one tap or one channel, a tensor is contiguous in both layouts."""
    if tensor.ndim != 4 or not tensor.is_contiguous(memory_format=torch.channels_last):
        return False
    return tensor.stride() != torch.empty(tensor.shape, device="meta").stride()


def conv_step(original: Any, shape: tuple[int, ...], is_first: bool) -> Any:
    """A convolution with a weight of that shape, and the original's groups, device and dtype.

    The first step moves over the input as the original does. Later ones only mix channels.
    """
    kind = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[len(shape) - 3]
    names = ("stride", "padding", "dilation", "padding_mode") if is_first else ()
    step = nn.utils.skip_init(  # type: ignore[no-untyped-call]
        kind, shape[1] * original.groups, shape[0], shape[2:], groups=original.groups,
        device=original.weight.device, dtype=original.weight.dtype,
        **{name: getattr(original, name) for name in names},
    )  # fmt: skip
    nn.init.zeros_(step.weight)
    nn.init.zeros_(step.bias)
    if is_channels_last(original.weight):
        step.to(memory_format=torch.channels_last)
    return step.requires_grad_(False)
