"""Alternating least squares, plain and non-negative."""

from typing import Any

import numpy as np

from pytest_energy.workloads.sparse_cp._engines import Engine
from pytest_energy.workloads.sparse_cp._model import CP, arranged, fit_of, normalize, start
from pytest_energy.workloads.sparse_cp._tensor import Floats, SparseTensor


def cp_als(
    tensor: SparseTensor, rank: int, *, init: Any = None, max_iter: int = 100, tol: float = 1e-4,
    seed: int = 0, variant: str = "fused",
) -> CP:  # fmt: skip
    """Write a sparse tensor as a sum of `rank` outer products, with the least squared error.

    Args:
        rank: The number of terms, up to 256.
        init: A matrix for each mode, or an earlier result. By default it is random, from `seed`.
        max_iter: The most iterations.
        tol: Stop when an iteration changes the fit by less than this.
        variant: "plain" does without the paper's techniques, to show what they save.

    Example:
        >>> result = cp_als(SparseTensor([[0, 0, 0], [1, 1, 1]], [3, 4]), rank=2)
        >>> result.weights.round(2).tolist()
        [4.0, 3.0]
    """
    engine = start(tensor, rank, init, seed, variant, max_iter, tol, non_negative=False)
    return _alternate(tensor, engine, max_iter, tol, multiplicative=False)


def cp_als_nn(
    tensor: SparseTensor, rank: int, *, init: Any = None, max_iter: int = 100, tol: float = 1e-4,
    seed: int = 0, variant: str = "fused",
) -> CP:  # fmt: skip
    """As `cp_als`, with multiplicative updates that keep the factors non-negative.

    It takes the same arguments. The tensor and `init` must have no negative values.
    """
    engine = start(tensor, rank, init, seed, variant, max_iter, tol, non_negative=True)
    return _alternate(tensor, engine, max_iter, tol, multiplicative=True)


def _inverse(normal: Floats) -> Floats:
    """Of the matrix scaled to a unit diagonal, since the factors are normalised only at the end."""
    scale = np.sqrt(np.where(normal.diagonal() > 0, normal.diagonal(), 1))
    scales = np.outer(scale, scale)
    try:
        inverse = np.linalg.inv(normal / scales)
    except np.linalg.LinAlgError:
        inverse = np.full_like(normal, np.inf)
    if not np.abs(inverse).max() < 1e12:  # the rank is higher than the data can use
        inverse = np.linalg.pinv(normal / scales, 1e-13, hermitian=True)
    found: Floats = inverse / scales
    return found


def _alternate(
    tensor: SparseTensor, engine: Engine, max_iter: int, tol: float, multiplicative: bool
) -> CP:
    grams = np.stack([np.einsum("ir,is->rs", factor, factor) for factor in engine.factors])
    fit, done, converged = 0.0, 0, False
    while done < max_iter and not converged:
        for mode in range(len(grams)):
            grams[mode] = 1
            normal = grams.prod(axis=0)
            matrix = normal if multiplicative else _inverse(normal)
            grams[mode], inner = engine.least_squares(mode, matrix, multiplicative)
        fit, before = fit_of(tensor, float(grams.prod(axis=0).sum()), inner), fit
        done, converged = done + 1, done > 0 and abs(fit - before) < tol
    norms = [normalize(factor, 2) for factor in engine.factors]
    weights, factors = arranged(np.prod(norms, axis=0), engine.factors)
    _fix_signs(factors)
    return CP(weights, factors, fit, done, converged)


def _fix_signs(factors: list[Floats]) -> None:
    """Flip columns in pairs, so that as many as can have their largest entry positive."""
    negative = np.array([-factor.min(axis=0) > factor.max(axis=0) for factor in factors])
    flipped = negative & (negative.cumsum(axis=0) <= negative.sum(axis=0) // 2 * 2)
    for factor, flips in zip(factors, flipped, strict=True):
        factor *= np.where(flips, -1, 1)
