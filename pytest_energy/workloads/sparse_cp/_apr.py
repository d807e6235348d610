"""Alternating Poisson regression, after Chi and Kolda."""

import warnings
from typing import Any

import numpy as np

from pytest_energy.workloads.sparse_cp._layout import compiled
from pytest_energy.workloads.sparse_cp._model import CP, arranged, fit_of, normalize, start
from pytest_energy.workloads.sparse_cp._tensor import Floats, SparseTensor, check_count

_NUDGE = 0.01
_AS_GOOD_AS_ZERO = 1e-10
_NEGLIGIBLE = 0.01


def cp_apr(
    tensor: SparseTensor, rank: int, *, init: Any = None, max_iter: int = 100, tol: float = 1e-4,
    inner_steps: int = 10, nudge_above: float = 0.0, epsilon: float = 1e-10,
    seed: int = 0, variant: str = "fused",
) -> CP:  # fmt: skip
    """Write a tensor of counts as a sum of `rank` outer products, by their Poisson likelihood.

    The arguments that are not listed are those of `cp_als`.

    Args:
        tol: Stop when the KKT conditions hold to this.
        inner_steps: The most steps of each mode in an iteration.
        nudge_above: A zero in a factor is nudged up if its Φ is over this. The default is pyttb's,
            which nudges rightful zeros too and so may never converge; Chi and Kolda have 1.
        epsilon: The least model value that a count is divided by. The default is pyttb's too; a
            very sparse tensor has smaller model values, and needs less.
    """
    check_count("inner_steps", inner_steps)
    if not epsilon > 0:
        raise ValueError(f"epsilon must be above 0, not {epsilon}")
    engine = start(tensor, rank, init, seed, variant, max_iter, tol, non_negative=True)
    weights = np.prod([normalize(factor, 1) for factor in engine.factors], axis=0)
    stuck: dict[int, Any] = {}
    done, converged = 0, False
    while done < max_iter and not converged:
        done, converged = done + 1, True
        for mode, factor in enumerate(engine.factors):
            if mode in stuck:  # a multiplicative step could never move these off zero
                np.add(factor, _NUDGE, out=factor, where=stuck[mode])
            factor *= weights
            taken, phi = engine.poisson(mode, inner_steps, tol, float(epsilon))
            weights = normalize(factor, 1)
            stuck[mode] = (phi > nudge_above) & (factor < _AS_GOOD_AS_ZERO)
            converged &= not taken
    weights, factors = arranged(weights, engine.factors)
    del engine, phi
    stacked, offsets = np.ascontiguousarray(np.concatenate(factors)), np.cumsum([0, *tensor.shape])
    model = _model_values(stacked, offsets, weights, tensor.coordinates)
    if (lost := tensor.values[model < epsilon].sum() / tensor.values.sum()) > _NEGLIGIBLE:
        warnings.warn(
            f"{lost:.0%} of the counts are left unfitted, since the model is below "
            f"epsilon={epsilon:g} there: for a tensor this sparse, try epsilon=1e-200",
            RuntimeWarning,
            stacklevel=2,
        )
    # Not with @, which wakes the BLAS's threads; they then spin for longer than this takes.
    grams = [np.einsum("ir,is->rs", factor, factor) for factor in factors]
    square = np.einsum("r,rs,s", weights, np.prod(grams, axis=0), weights)
    fit = fit_of(tensor, float(square), float(np.einsum("i,i", tensor.values, model)))
    with np.errstate(divide="ignore"):
        likelihood = float(np.einsum("i,i", tensor.values, np.log(model)) - weights.sum())
    return CP(weights, factors, fit, done, converged, likelihood)


@compiled(fastmath=True)
def _model_values(stacked: Floats, offsets: Any, weights: Floats, coordinates: Any) -> Floats:
    found, product = np.empty(len(coordinates)), np.empty_like(weights)
    for entry in range(len(coordinates)):
        for r in range(len(weights)):
            product[r] = weights[r]
        for mode in range(coordinates.shape[1]):
            row = offsets[mode] + coordinates[entry, mode]
            for r in range(len(weights)):
                product[r] *= stacked[row, r]
        found[entry] = product.sum()
    return found
