"""Making linear layers, from factors or from random numbers."""

from math import prod

import torch
from torch import Tensor

from pytest_energy.workloads.conv._build import check_engine
from pytest_energy.workloads.conv._ranks import check_ratio
from pytest_energy.workloads.linear._factors import METHODS, Factors, factor_shapes
from pytest_energy.workloads.linear._layers import DenseLinear, LinearLayer
from pytest_energy.workloads.linear._lean import LeanLinear
from pytest_energy.workloads.linear._ranks import plain_ranks
from pytest_energy.workloads.linear._tensorly import TensorLyLinear


def linear_layer(engine: str, factors: Factors, bias: Tensor | None) -> LinearLayer:
    return TensorLyLinear(factors, bias) if engine == "tltorch" else LeanLinear(factors, bias)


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
