"""From a kernel to its factors, once."""

import os

from torch import Tensor

from pytest_energy.workloads.conv._ranks import tensorly_ranks
from pytest_energy.workloads.conv._tt import decompose_tt
from pytest_energy.workloads.factors._cache import remembered
from pytest_energy.workloads.factors._cp import decompose_cp, exact_rank
from pytest_energy.workloads.factors._factors import METHODS, Factors
from pytest_energy.workloads.factors._tucker import decompose_tucker


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be 'cp', 'tucker' or 'tt', not {method!r}")


def decompose(
    kernel: Tensor,
    method: str,
    ratio: float,
    ranks: str = "exact",
    iterations: int | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Factors:
    """On the CPU, in float32 or float64. The tensors are the cache's: do not change them."""
    check_method(method)
    if ranks not in ("exact", "tensorly"):
        raise ValueError(f"ranks must be 'exact' or 'tensorly', not {ranks!r}")
    return Factors(method, remembered(_compute, kernel, method, ratio, ranks, iterations, cache))


def _compute(
    kernel: Tensor, method: str, ratio: float, ranks: str, iterations: int | None
) -> list[Tensor]:
    shape = tuple(kernel.shape)
    fixed = tensorly_ranks(method, ratio, shape) if ranks == "tensorly" else None
    scale = float(kernel.abs().max()) or 1.0  # Gram matrices square the range
    if method == "cp":
        found = decompose_cp(
            kernel / scale, fixed[0] if fixed else exact_rank(shape, ratio), iterations
        )
    else:
        run = decompose_tucker if method == "tucker" else decompose_tt
        found = run(kernel / scale, fixed, ratio, iterations)
    tensors = list(found.tensors)
    carrier = 2 if method == "tt" else 0
    tensors[carrier] = tensors[carrier] * scale
    return tensors
