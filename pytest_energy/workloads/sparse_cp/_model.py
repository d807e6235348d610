"""The result of a decomposition, and its start."""

import math
from dataclasses import dataclass, field
from functools import cache, reduce
from typing import Any

import numpy as np
import psutil

from pytest_energy.workloads.sparse_cp._engines import Engine, Fused, Plain
from pytest_energy.workloads.sparse_cp._tensor import Floats, SparseTensor, check_count

HIGHEST_RANK = 256


@dataclass(frozen=True, eq=False)
class CP:
    """A decomposition, as `cp_als`, `cp_als_nn` and `cp_apr` return it.

    Term r is ``weights[r]`` times the outer product of column r of each mode's factor. If it has
    not `converged`, pass it as `init` to go on.
    """

    weights: Floats
    """The largest first."""
    factors: list[Floats] = field(repr=False)
    """Columns have norm 1; from `cp_apr` they sum to 1."""
    fit: float
    """1 − the relative error."""
    iterations: int
    converged: bool
    log_likelihood: float | None = None
    """From `cp_apr`, without the constant term."""

    def to_tensor(self) -> Floats:
        """The sum of the terms, as a dense array of the tensor's whole shape."""
        rows = reduce(lambda a, b: a[..., None, :] * b, self.factors[:-1], self.weights)
        dense: Floats = rows @ self.factors[-1].T
        return dense


@cache
def _machine_bytes() -> int:
    return psutil.virtual_memory().total


def start(
    tensor: SparseTensor, rank: int, init: Any, seed: int, variant: str, max_iter: int,
    tol: float, non_negative: bool
) -> Engine:  # fmt: skip
    if not isinstance(tensor, SparseTensor):
        raise TypeError(f"expected a SparseTensor, not {type(tensor).__name__}")
    if not isinstance(rank, int | np.integer) or not 1 <= rank <= HIGHEST_RANK:
        raise ValueError(f"rank must be a whole number from 1 to {HIGHEST_RANK}, not {rank!r}")
    if variant not in ("fused", "plain"):
        raise ValueError(f"variant must be 'fused' or 'plain', not {variant!r}")
    check_count("max_iter", max_iter)
    if not tol >= 0:
        raise ValueError(f"tol must be 0 or more, not {tol}")
    if not tensor.nnz:
        raise ValueError("the tensor is all zeros")
    if not 1e-150 < tensor.norm < 1e150:
        raise ValueError("the values are too large or too small to be squared: rescale them")
    if (needed := 24 * (rank + 4) * sum(tensor.shape)) > _machine_bytes():
        raise ValueError(
            f"factors for {tensor.shape} need {needed / 1e9:,.0f} GB: renumber its indices"
        )
    if init is None:
        generator = np.random.default_rng(seed)
        factors = [generator.random((size, rank)) for size in tensor.shape]
    else:
        given = getattr(init, "factors", None) or getattr(init, "factor_matrices", init)
        try:
            factors = [np.asarray(factor, dtype=np.float64) for factor in given]
        except (TypeError, ValueError):
            factors = []
        shapes = [(size, rank) for size in tensor.shape]
        if [f.shape for f in factors] != shapes or not all(np.isfinite(f).all() for f in factors):
            raise ValueError(f"init must be a result, or finite matrices of the shapes {shapes}")
        factors[0] = factors[0] * getattr(init, "weights", 1.0)
    if non_negative and min(part.min() for part in (tensor.values, *factors)) < 0:
        raise ValueError("this method needs a tensor and an init without negative values")
    return Fused(tensor, factors) if variant == "fused" else Plain(tensor, factors)


def normalize(factor: Floats, order: int) -> Floats:
    """In place. Gives the columns' norms."""
    norms: Floats = (
        factor.sum(axis=0) if order == 1 else np.sqrt(np.einsum("ir,ir->r", factor, factor))
    )
    factor /= np.where(norms > 0, norms, 1)
    return norms


def arranged(weights: Floats, factors: list[Floats]) -> tuple[Floats, list[Floats]]:
    order = np.argsort(-weights, kind="stable")
    return weights[order], [factor[:, order] for factor in factors]


def fit_of(tensor: SparseTensor, model_square: float, inner: float) -> float:
    return 1 - math.sqrt(abs(tensor.norm**2 + model_square - 2 * inner)) / tensor.norm
