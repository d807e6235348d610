"""Making layers, from a trained one, from factors or from random numbers."""

import os
from collections.abc import Iterable, Sequence
from math import prod
from numbers import Integral
from typing import overload

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._decompose import check_method, decompose
from pytest_energy.workloads.conv._geometry import Geometry, Pair, pair
from pytest_energy.workloads.conv._layers import ConvLayer, Dense, TensorLyConv
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.conv._ranks import tensorly_ranks
from pytest_energy.workloads.factors._checks import (
    check_engine,
    check_fit,
    freeze_as,
    readable,
    refusal,
)
from pytest_energy.workloads.factors._factors import Factors, factor_shapes
from pytest_energy.workloads.linear import LinearLayer
from pytest_energy.workloads.linear import _build as linear


def _planned(size: int | Pair | None) -> Pair | None:
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise ValueError(f"input_size is a height and a width, or one number, not {size!r}")
    return int(sides[0]), int(sides[1])


def _layer(
    engine: str,
    factors: Factors,
    geometry: Geometry,
    bias: Tensor | None,
    size: Pair | None,
    tune: bool,
) -> ConvLayer:
    if engine == "tltorch":
        return TensorLyConv(factors, geometry, bias)
    return LeanConv(factors, geometry, bias, size, tune=tune)


@overload
def factorize(
    conv: nn.Conv2d,
    method: str,
    ratio: float,
    *,
    ranks: str = ...,
    engine: str = ...,
    input_size: int | Pair | None = ...,
    iterations: int | None = ...,
    cache: str | os.PathLike[str] | None = ...,
    tune: bool = ...,
) -> ConvLayer: ...


@overload
def factorize(
    conv: nn.Linear,
    method: str,
    ratio: float,
    *,
    ranks: str = ...,
    engine: str = ...,
    input_size: int | Pair | None = ...,
    iterations: int | None = ...,
    cache: str | os.PathLike[str] | None = ...,
    tune: bool = ...,
) -> LinearLayer: ...


def factorize(
    conv: nn.Conv2d | nn.Linear,
    method: str,
    ratio: float,
    *,
    ranks: str = "exact",
    engine: str = "lean",
    input_size: int | Pair | None = None,
    iterations: int | None = None,
    cache: str | os.PathLike[str] | None = None,
    tune: bool = True,
) -> ConvLayer | LinearLayer:
    """A layer that does what `conv` does, with its weight in factors. `conv` is left as it is.

    Args:
        conv: A `Linear`, or a `Conv2d` with any stride, padding and dilation but no groups.
            It may have a bias, but no hooks.
        method: "cp", "tucker" or "tt", or for a `Linear` also "svd".
        ratio: The share of the weight's entries to keep.
        ranks: "exact" keeps between `ratio` − 0.02 and `ratio`, with the ranks that lose least.
            "tensorly" takes those of TensorLy-Torch's `from_conv`, which can be far off.
        engine: "lean" is this package's. "tltorch" is TensorLy-Torch's layer, which has no "svd".
            Both can be trained. A lean layer is frozen where `conv` is.
        input_size: The height and width that a lean convolution plans for; any size still runs.
        iterations: Of the decomposition. By default they follow from the weight's size.
        cache: A folder that keeps decompositions between processes.
        tune: Whether a lean convolution may time a few plans on its first large call. Without,
            it does the same operations on every machine.

    Example:
        >>> layer = factorize(nn.Conv2d(32, 64, 3, padding=1), "tt", 0.25)
        >>> layer.kept <= 0.25, layer(torch.ones(1, 32, 8, 8)).shape
        (True, torch.Size([1, 64, 8, 8]))
        >>> factorize(nn.Linear(96, 192), "svd", 0.25).ranks
        (16,)
    """
    size = _planned(input_size)
    if isinstance(conv, nn.Linear):
        return linear.factorize(
            conv, method, ratio, ranks=ranks, engine=engine, iterations=iterations, cache=cache
        )
    training = getattr(conv, "training", False)
    conv = readable(conv)
    if cause := refusal(conv):
        raise ValueError(cause)
    check_engine(engine)
    factors = decompose(conv.weight, method, ratio, ranks, iterations, cache)
    layer = layer_like(
        conv, method, factors.tensors, conv.bias, engine=engine, input_size=size, tune=tune
    )
    with torch.autocast("cpu", enabled=False):
        layer.error = factors.error(conv.weight.detach().to(factors.tensors[0]))
    if engine == "lean":
        freeze_as(conv, layer)
    return layer.train(training)


def layer_like(
    original: nn.Conv2d | nn.Linear,
    method: str,
    tensors: Sequence[Tensor],
    bias: Tensor | None,
    *,
    engine: str = "lean",
    input_size: Pair | None = None,
    tune: bool = True,
) -> ConvLayer | LinearLayer:
    """A layer of copies of these factors, with the original's geometry, device, dtype and mode.

    Raises:
        ValueError: If the factors or the bias do not have the original's shape.

    Example:
        >>> layer_like(nn.Linear(8, 6), "svd", [torch.ones(6, 2), torch.ones(2, 8)], None).ranks
        (2,)
    """
    if isinstance(original, nn.Linear):
        return linear.layer_like(original, method, tensors, bias, engine)
    weight = readable(original).weight
    check_method(method)
    check_engine(engine)
    kernel = Factors(method, [tensor.detach() for tensor in tensors])
    check_fit(_fit(kernel, tuple(weight.shape)), method, tensors, bias, weight)
    layer = _layer(engine, kernel, Geometry.of(original), bias, _planned(input_size), tune)
    with torch.inference_mode(False):
        return layer.to(weight.device, weight.dtype).train(original.training)


def _fit(factors: Factors, shape: tuple[int, ...]) -> bool:
    """Whether the factors agree with each other, and give a kernel of that shape."""
    dimensions = {"cp": [2, 2, 2, 2], "tucker": [4, 2, 2, 2, 2], "tt": [2, 3, 3, 2]}
    shapes = [tuple(tensor.shape) for tensor in factors.tensors]
    return (
        list(map(len, shapes)) == dimensions[factors.method]
        and min(factors.ranks) > 0
        and shapes == factor_shapes(factors.method, shape, factors.ranks)
    )


def random_layer(
    method: str,
    ratio: float = 1.0,
    *,
    in_channels: int,
    out_channels: int,
    kernel_size: int = 3,
    seed: int = 0,
    engine: str = "lean",
    input_size: int | Pair | None = None,
    padding: int | None = None,
    tune: bool = True,
) -> ConvLayer:
    """A convolution with random weights, stride 1 and no bias, to benchmark a shape quickly.

    A factorized layer has the ranks that TensorLy-Torch's `from_conv(conv, rank=ratio)` ends with,
    and so does the same work, but nothing is decomposed.

    Args:
        method: "dense", "cp", "tucker" or "tt".
        ratio: The share of the kernel's entries to ask for. The layer's `kept` is what it got.
        seed: Of the weights. torch's global random state is left alone.
        engine: As in `factorize`.
        input_size: As in `factorize`.
        padding: By default `kernel_size // 2`.
        tune: As in `factorize`.

    Example:
        >>> random_layer("cp", 0.25, in_channels=64, out_channels=64).ranks
        (69,)
    """
    shape = (out_channels, in_channels, kernel_size, kernel_size)
    if min(shape) < 1:
        raise ValueError(f"channels and kernel size must be at least 1, not {shape}")
    if method == "dense" and ratio != 1:
        raise ValueError(f"a dense layer keeps every parameter: its ratio is 1.0, not {ratio}")
    ranks = () if method == "dense" else tensorly_ranks(method, ratio, shape)
    shapes = factor_shapes(method, shape, ranks) if ranks else [shape]
    # An entry of the kernel is a sum of prod(ranks) products, each of one number from every
    # factor. This spread makes outputs as large as inputs, far from the denormal numbers that
    # would change what a call costs.
    spread = (prod(shape[1:]) * prod(ranks)) ** (-0.5 / len(shapes))
    generator = torch.Generator().manual_seed(seed)
    tensors = [torch.randn(size, generator=generator, device="cpu") * spread for size in shapes]
    geometry = Geometry(padding=pair(kernel_size // 2 if padding is None else padding))
    if method == "dense":
        return Dense(tensors[0], geometry)
    check_engine(engine)
    return _layer(engine, Factors(method, tensors), geometry, None, _planned(input_size), tune)
