"""Making linear layers, from a trained one, from factors or from random numbers."""

import os
from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn

from pytest_energy.workloads.factors._checks import (
    check_engine,
    check_fit,
    check_ratio,
    freeze_as,
    readable,
    refusal,
)
from pytest_energy.workloads.linear._decompose import decompose
from pytest_energy.workloads.linear._factors import METHODS, Factors, check_method, factor_shapes
from pytest_energy.workloads.linear._layers import DenseLinear, LinearLayer
from pytest_energy.workloads.linear._lean import LeanLinear
from pytest_energy.workloads.linear._ranks import plain_ranks
from pytest_energy.workloads.linear._tensorly import TensorLyLinear


def linear_layer(engine: str, factors: Factors, bias: Tensor | None) -> LinearLayer:
    return TensorLyLinear(factors, bias) if engine == "tltorch" else LeanLinear(factors, bias)


def layer_like(
    original: nn.Linear, method: str, tensors: Sequence[Tensor], bias: Tensor | None, engine: str
) -> LinearLayer:
    """A layer of copies of these factors, with the original's device, dtype and mode."""
    weight = readable(original).weight
    check_method(method)
    check_engine(engine, method)
    shape = weight.shape[0], weight.shape[1]
    factors = Factors(method, [tensor.detach() for tensor in tensors], shape)
    check_fit(factors.fit(), method, tensors, bias, weight)
    layer = linear_layer(engine, factors, bias)
    with torch.inference_mode(False):
        return layer.to(weight.device, weight.dtype).train(original.training)


def factorize(
    linear: nn.Linear,
    method: str,
    ratio: float,
    *,
    ranks: str = "exact",
    engine: str = "lean",
    iterations: int | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> LinearLayer:
    """A layer that does what `linear` does, with its weight in factors.

    The arguments are those of `pytest_energy.workloads.conv.factorize`, which takes both kinds.
    """
    if not isinstance(linear, nn.Linear):
        raise ValueError(f"this takes a Linear, not {type(linear).__name__}")
    training, linear = linear.training, readable(linear)
    if cause := refusal(linear):
        raise ValueError(cause)
    check_engine(engine, method)
    factors = decompose(linear.weight, method, ratio, ranks, iterations, cache)
    layer = layer_like(linear, method, factors.tensors, linear.bias, engine)
    with torch.autocast("cpu", enabled=False):
        layer.error = factors.error(linear.weight.detach().to(factors.tensors[0]))
    if engine == "lean":
        freeze_as(linear, layer)
    return layer.train(training)


def random_linear(
    method: str,
    ratio: float = 1.0,
    *,
    in_features: int,
    out_features: int,
    seed: int = 0,
    engine: str = "lean",
) -> LinearLayer:
    """A linear layer with random weights and no bias, to benchmark a shape quickly.

    It keeps the share that `factorize` would, but nothing is decomposed. With one seed, both
    engines get the same factors.

    Args:
        method: "dense", "cp", "tucker", "tt" or "svd".
        ratio: The share of the weight's entries to keep.
        seed: Of the weights. torch's global random state is left alone.
        engine: As in `factorize`.

    Example:
        >>> layer = random_linear("svd", 0.25, in_features=768, out_features=3072)
        >>> layer.ranks, layer(torch.ones(2, 5, 768)).shape
        ((153,), torch.Size([2, 5, 3072]))
    """
    shape = out_features, in_features
    if method not in ("dense", *METHODS):
        raise ValueError(f"method must be 'dense', 'cp', 'tucker', 'tt' or 'svd', not {method!r}")
    if min(shape) < 1:
        raise ValueError(f"features must be at least 1, not {in_features} and {out_features}")
    if method == "dense" and ratio != 1:
        raise ValueError(f"a dense layer keeps every parameter: its ratio is 1.0, not {ratio}")
    check_ratio(ratio)
    check_engine(engine, method)
    with torch.device("cpu"):
        modes, ranks = (shape, ()) if method == "dense" else plain_ranks(method, *shape, ratio)
    shapes = factor_shapes(method, modes, ranks) if ranks else [shape]
    # As in `random_layer`, this spread makes outputs as large as inputs.
    spread = (in_features * prod(ranks)) ** (-0.5 / len(shapes))
    generator = torch.Generator().manual_seed(seed)
    tensors = [torch.randn(size, generator=generator, device="cpu") * spread for size in shapes]
    if method == "dense":
        return DenseLinear(tensors[0])
    return linear_layer(engine, Factors(method, tensors, shape), None)
