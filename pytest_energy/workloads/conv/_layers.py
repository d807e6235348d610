"""Convolution layers with seeded random weights."""

from math import prod
from typing import Any

import torch
from torch import nn

from pytest_energy.workloads.conv._backend import import_tltorch, torch_backend
from pytest_energy.workloads.conv._ranks import final_ranks


class ConvLayer(nn.Module):
    """A dense or factorized convolution, as `random_layer` returns it.

    `ranks` is empty for a dense layer. `kept` is the number of parameters, as a share of the
    dense layer's.
    """

    ranks: tuple[int, ...]
    kept: float

    def kernel(self) -> torch.Tensor:
        """The dense kernel that this layer stands for, shaped (out, in, height, width)."""
        raise NotImplementedError


class _Dense(ConvLayer):
    def __init__(self, kernel_shape: tuple[int, int, int, int]) -> None:
        super().__init__()
        self.ranks = ()
        self.weight = nn.Parameter(torch.empty(kernel_shape))
        self._padding = kernel_shape[2] // 2

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return nn.functional.conv2d(batch, self.weight, padding=self._padding)

    def kernel(self) -> torch.Tensor:
        return self.weight


class _Factorized(ConvLayer):
    def __init__(self, kernel_shape: tuple[int, int, int, int], method: str, ratio: float) -> None:
        super().__init__()
        self.ranks = final_ranks(method, ratio, kernel_shape)
        self._method = method
        rank = {"cp": self.ranks[0], "tucker": self.ranks, "tt": (1, *self.ranks, 1)}[method]
        tltorch = import_tltorch()
        with torch_backend():
            self.conv: Any = tltorch.FactorizedConv(
                in_channels=kernel_shape[1],
                out_channels=kernel_shape[0],
                kernel_size=kernel_shape[2:],
                padding=kernel_shape[2] // 2,
                factorization=method,
                rank=rank,
                # "reconstructed", which from_conv defaults to, saves no operation.
                implementation="factorized",
            )

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        with torch_backend():
            output: torch.Tensor = self.conv(batch)
        return output

    def kernel(self) -> torch.Tensor:
        with torch_backend():
            tensor: torch.Tensor = self.conv.weight.to_tensor()
        return tensor.movedim(-1, 0) if self._method == "tt" else tensor


def random_layer(
    method: str,
    ratio: float = 1.0,
    *,
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    seed: int = 0,
) -> ConvLayer:
    """Build a convolution with stride 1, a padding of `kernel_size // 2` and no bias.

    `method` is "dense", "cp", "tucker" or "tt". A factorized layer has the ranks that
    TensorLy-Torch's `from_conv(conv, rank=ratio)` ends with, and so does the same work, but its
    factors are random: nothing is decomposed. torch's global random state is left alone.
    """
    kernel_shape = (out_channels, in_channels, kernel_size, kernel_size)
    if min(kernel_shape) < 1:
        raise ValueError(f"channels and kernel size must be at least 1, not {kernel_shape}")
    if method == "dense" and ratio != 1:
        raise ValueError(f"a dense layer keeps every parameter: its ratio is 1.0, not {ratio}")
    layer = _Dense(kernel_shape) if method == "dense" else _Factorized(kernel_shape, method, ratio)
    layer.kept = sum(factor.numel() for factor in layer.parameters()) / prod(kernel_shape)
    _randomize(layer, fan_in=prod(kernel_shape[1:]), seed=seed)
    return layer


def _randomize(layer: ConvLayer, fan_in: int, seed: int) -> None:
    # An entry of the kernel is a sum of prod(ranks) products, each of one number from every
    # factor. This spread makes outputs as large as inputs, far from the denormal numbers that
    # would change what a call costs.
    factors = list(layer.parameters())
    spread = (fan_in * prod(layer.ranks)) ** (-0.5 / len(factors))
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for factor in factors:
            factor.normal_(0, spread, generator=generator)
