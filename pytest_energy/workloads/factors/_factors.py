"""A kernel in factors."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import torch
from torch import Tensor

METHODS = ("cp", "tucker", "tt")

Shape = tuple[int, ...]
"""Of a kernel: out, in, height, width."""


def factor_shapes(method: str, shape: Shape, ranks: Sequence[int]) -> list[Shape]:
    if method not in METHODS:
        raise ValueError(f"method must be 'cp', 'tucker' or 'tt', not {method!r}")
    if len(ranks) != {"cp": 1, "tucker": 4, "tt": 3}[method] or min(ranks) < 1:
        raise ValueError(f"CP has one rank, Tucker four and TT three, all above 0; not {ranks}")
    if method == "cp":
        return [(size, ranks[0]) for size in shape]
    if method == "tucker":
        return [tuple(ranks), *zip(shape, ranks, strict=True)]
    # As in TensorLy-Torch, the train runs from the input channels to the output channels.
    first, middle, last = ranks
    return [
        (shape[1], first),
        (first, shape[2], middle),
        (middle, shape[3], last),
        (last, shape[0]),
    ]


@dataclass(frozen=True)
class Factors:
    """The CP, Tucker or tensor-train factors of a convolution's kernel."""

    method: str
    tensors: Sequence[Tensor]
    """In the order and the shapes of `factor_shapes`."""

    @property
    def shape(self) -> Shape:
        if self.method == "tt":
            first, height, width, last = self.tensors
            return last.shape[1], len(first), height.shape[1], width.shape[1]
        return tuple(len(factor) for factor in self.tensors[-4:])

    @property
    def ranks(self) -> tuple[int, ...]:
        if self.method == "tt":
            return tuple(len(core) for core in self.tensors[1:])
        return tuple(self.tensors[0].shape[self.method == "cp" :])

    @property
    def kept(self) -> float:
        return sum(factor.numel() for factor in self.tensors) / prod(self.shape)

    def kernel(self) -> Tensor:
        if self.method == "cp":
            out, inputs, height, width = self.tensors
            taps = (height[:, None] * width).flatten(0, 1)
            return torch.stack([(out * tap) @ inputs.T for tap in taps], dim=2).view(self.shape)
        if self.method == "tucker":
            core, out, inputs, height, width = self.tensors
            filters = (height[:, None, :, None] * width[:, None]).flatten(2).flatten(0, 1)
            narrow = (core.flatten(2) @ filters.T).transpose(0, 1)
            wide = (inputs @ narrow.flatten(1)).view(len(inputs), len(core), -1).transpose(0, 1)
            return (out @ wide.flatten(1)).view(self.shape)
        # Autocast narrows the result of `tensordot`, which then refuses a factor of another dtype.
        train = self.tensors[0]
        for core in self.tensors[1:]:
            train = torch.tensordot(train, core.to(train), 1)
        return train.movedim(-1, 0).contiguous()

    def error(self, kernel: Tensor) -> float:
        size = float(kernel.norm())
        return float((self.kernel() - kernel).norm()) / size if size else 0.0


def leading(matrix: Tensor, count: int | None = None) -> Tensor:
    """Left singular vectors, the strongest first. The Gram matrix is the quick way."""
    vectors: Tensor = torch.linalg.eigh(matrix @ matrix.T).eigenvectors
    return vectors.flip(1)[:, :count].contiguous()


def unfold(tensor: Tensor, mode: int) -> Tensor:
    return tensor.movedim(mode, 0).flatten(1)


def within(entries: Tensor, total: int, ratio: float) -> Tensor:
    """Which choices keep between `ratio` − 0.02 and `ratio`; failing that, the nearest below."""
    fitting = entries <= ratio * total
    if not fitting.any():
        return entries == entries.min()
    return fitting & (entries >= min((ratio - 0.02) * total, float(entries[fitting].max())))
