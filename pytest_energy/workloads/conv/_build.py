"""Making layers, from a trained convolution or from random numbers."""

import copy
import os
from collections.abc import Iterable
from math import prod
from numbers import Integral

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._decompose import decompose
from pytest_energy.workloads.conv._factors import Factors, factor_shapes
from pytest_energy.workloads.conv._geometry import Geometry, Pair, pair
from pytest_energy.workloads.conv._layers import ConvLayer, Dense, TensorLyConv
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.conv._ranks import tensorly_ranks

ENGINES = ("lean", "tltorch")


def _check_engine(name: str) -> None:
    if name not in ENGINES:
        raise ValueError(f"engine must be 'lean' or 'tltorch', not {name!r}")


def _planned(size: int | Pair | None) -> Pair | None:
    if size is None:
        return None
    sides = tuple(size) if isinstance(size, Iterable) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side > 0 for side in sides):
        raise ValueError(f"input_size is a height and a width, or one number, not {size!r}")
    return int(sides[0]), int(sides[1])


def _layer(
    engine: str, factors: Factors, geometry: Geometry, bias: Tensor | None, size: Pair | None
) -> ConvLayer:
    if engine == "tltorch":
        return TensorLyConv(factors, geometry, bias)
    return LeanConv(factors, geometry, bias, size)


def refusal(conv: nn.Module) -> str | None:
    """Why a module cannot be factorized, if it cannot."""
    if not isinstance(conv, nn.Conv2d):
        return f"only Conv2d can be factorized, not {type(conv).__name__}"
    if conv.groups != 1:
        return f"groups={conv.groups} is not supported"
    for name in ("forward", "_conv_forward"):
        if getattr(getattr(conv, name), "__func__", None) is not getattr(nn.Conv2d, name):
            return f"{type(conv).__name__} has a {name} of its own"
    if nn.parameter.is_lazy(conv.weight) or conv.weight.is_meta or conv.weight.is_complex():
        return "lazy, meta and complex weights are not supported"
    if conv._forward_hooks or conv._forward_pre_hooks:
        return "it has hooks, such as pruning's, which would be lost: remove them first"
    return None


def factorize(
    conv: nn.Conv2d,
    method: str,
    ratio: float,
    *,
    ranks: str = "exact",
    engine: str = "lean",
    input_size: int | Pair | None = None,
    iterations: int | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> ConvLayer:
    """A layer that does what `conv` does, with its kernel in factors. `conv` is left as it is.

    Args:
        conv: With any stride, padding, dilation and bias, but no groups or hooks.
        method: "cp", "tucker" or "tt".
        ratio: The share of the kernel's entries to keep.
        ranks: "exact" keeps between `ratio` − 0.02 and `ratio`, with the ranks that lose least.
            "tensorly" takes those of TensorLy-Torch's `from_conv`, which can be far off.
        engine: "lean" is for inference. "tltorch" is TensorLy-Torch's layer, which can be trained.
        input_size: The height and width that the lean engine plans for; any size still runs.
        iterations: Of the decomposition. By default they follow from the kernel's size.
        cache: A folder that keeps decompositions between processes.

    Example:
        >>> layer = factorize(nn.Conv2d(32, 64, 3, padding=1), "tt", 0.25)
        >>> layer.kept <= 0.25, layer(torch.ones(1, 32, 8, 8)).shape
        (True, torch.Size([1, 64, 8, 8]))
    """
    training = getattr(conv, "training", False)
    if nn.utils.parametrize.is_parametrized(conv):
        conv = copy.deepcopy(conv).eval()  # in training, reading the weight can change it
    if cause := refusal(conv):
        raise ValueError(cause)
    _check_engine(engine)
    size = _planned(input_size)
    factors = decompose(conv.weight, method, ratio, ranks, iterations, cache)
    layer = _layer(engine, factors, Geometry.of(conv), conv.bias, size)
    layer.error = factors.error(conv.weight.detach().to(factors.tensors[0]))
    return layer.to(conv.weight.device, conv.weight.dtype).train(training)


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
    _check_engine(engine)
    return _layer(engine, Factors(method, tensors), geometry, None, _planned(input_size))
