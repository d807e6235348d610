"""Updating one factor: with the paper's techniques, or plainly."""

from functools import reduce
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from pytest_energy.workloads.sparse_cp import _kernels
from pytest_energy.workloads.sparse_cp._layout import SHARED_ROWS, Entries, compiled, layouts
from pytest_energy.workloads.sparse_cp._tensor import Floats, SparseTensor


class Engine(Protocol):
    """A way to update one of the `factors`, for least squares or for Poisson counts."""

    factors: list[Floats]

    def least_squares(
        self, mode: int, matrix: Floats, multiplicative: bool
    ) -> tuple[Floats, float]:
        """Set the factor to U `matrix`, or multiply it by U ÷ (itself times `matrix`).

        U is the tensor times the other factors' Khatri-Rao product. Gives the new factor's Gram
        matrix, and its inner product with U.
        """

    def poisson(self, mode: int, steps: int, tol: float, epsilon: float) -> tuple[int, Floats]:
        """Take up to `steps` multiplicative steps, until the KKT conditions hold to `tol`.

        Gives the number taken, and the last Φ, which is valid until the next call.
        """


def _aligned(rows: int, width: int) -> Floats:
    """Zeros that start on a cache line."""
    raw = np.zeros(rows * width + 8)
    start = -raw.ctypes.data // 8 % 8
    return raw[start : start + rows * width].reshape(rows, width)


class Fused:
    """The engine with the paper's techniques, in compiled kernels."""

    def __init__(self, tensor: SparseTensor, factors: list[Floats]) -> None:
        self._layouts, self._rank = layouts(tensor), factors[0].shape[1]
        step = 4 if self._rank <= 32 else 16  # each width is compiled once
        self._lanes = (0,) * (-(-self._rank // step) * step)
        self._table = _aligned(sum(tensor.shape) + SHARED_ROWS, len(self._lanes))
        *self._padded, self._shared = np.split(self._table, np.cumsum(tensor.shape))
        self.factors = [padded[:, : self._rank] for padded in self._padded]
        for mine, given in zip(self.factors, factors, strict=True):
            mine[:] = given
        self._scratch: list[Floats] = []
        self._taken = [0] * len(factors)

    def _prepare(self, mode: int) -> Entries:
        layout, products = self._layouts[mode], np.ones((1, len(self._lanes)))
        for other in layout.shared:
            products = (products[:, None] * self._padded[other]).reshape(-1, len(self._lanes))
        self._shared[: len(products)] = products
        return layout.entries

    def least_squares(
        self, mode: int, matrix: Floats, multiplicative: bool
    ) -> tuple[Floats, float]:
        entries, rank, width = self._prepare(mode), self._rank, len(self._lanes)
        padded = _aligned(rank, width)
        padded[:, :rank] = matrix
        sums = _aligned((len(entries.blocks) - 1) * (rank + 1) + _kernels.PIECES, width)
        factor = self._padded[mode]
        _kernels.least_squares(
            self._table, factor, padded, multiplicative, self._lanes, sums, *entries
        )
        found = sums[: -_kernels.PIECES].reshape(-1, rank + 1, width).sum(axis=0)
        return found[:rank, :rank], float(found[rank].sum())

    def poisson(self, mode: int, steps: int, tol: float, epsilon: float) -> tuple[int, Floats]:
        entries, factor = self._prepare(mode), self._padded[mode]
        if not self._scratch:
            longest = max(map(len, self._padded))
            self._scratch = [
                _aligned(n, len(self._lanes)) for n in (longest, longest, _kernels.PIECES)
            ]
        after, phis, pieces = self._scratch

        def sweep(count: int, updates: int) -> Floats:
            violations = np.zeros((len(entries.blocks) - 1, count))
            _kernels.poisson(
                self._table, factor, after, phis, updates, self._lanes,
                epsilon, violations, pieces, *entries,
            )  # fmt: skip
            worst: Floats = violations.max(axis=0)
            return worst

        # Rows run ahead of the test for convergence, which needs them all. Where they ran too far,
        # the sweep is repeated, so it starts with as many steps as this mode took the last time.
        taken, count = 0, min(steps, self._taken[mode] + 1)
        while count:
            met = np.flatnonzero(sweep(count, count) < tol)
            if len(met):
                count = int(met[0])
                sweep(count + 1, count)
            factor[:] = after[: len(factor)]
            taken += count
            count = 0 if len(met) else steps - taken
        self._taken[mode] = taken
        return taken, phis[: len(factor), : self._rank]


@compiled()
def _scatter(rows: Floats, weights: Floats, indices: NDArray[np.int32], into: Floats) -> None:
    for entry in range(len(rows)):
        for r in range(rows.shape[1]):
            into[indices[entry], r] += weights[entry] * rows[entry, r]


@compiled()
def _modelled(rows: Floats, indices: NDArray[np.int32], factor: Floats) -> Floats:
    found = np.zeros(len(rows))
    for entry in range(len(rows)):
        for r in range(rows.shape[1]):
            found[entry] += factor[indices[entry], r] * rows[entry, r]
    return found


class Plain:
    """The paper's algorithms 1 and 2: a stored Khatri-Rao row for each non-zero, on one thread."""

    def __init__(self, tensor: SparseTensor, factors: list[Floats]) -> None:
        self._tensor, self.factors = tensor, [factor.copy() for factor in factors]

    def _khatri_rao(self, mode: int) -> Floats:
        indices = self._tensor.coordinates.T
        picked = (factor[indices[m]] for m, factor in enumerate(self.factors) if m != mode)
        return reduce(lambda product, rows: np.multiply(product, rows, out=product), picked)

    def _gather(self, mode: int, rows: Floats, weights: Floats) -> Floats:
        found = np.zeros_like(self.factors[mode])
        _scatter(rows, weights, self._tensor.coordinates[:, mode], found)
        return found

    def least_squares(
        self, mode: int, matrix: Floats, multiplicative: bool
    ) -> tuple[Floats, float]:
        gathered, factor = (
            self._gather(mode, self._khatri_rao(mode), self._tensor.values),
            self.factors[mode],
        )
        if multiplicative:
            factor[:] = factor * gathered / np.maximum(factor @ matrix, _kernels.TINY)
        else:
            factor[:] = gathered @ matrix
        return factor.T @ factor, float((factor * gathered).sum())

    def poisson(self, mode: int, steps: int, tol: float, epsilon: float) -> tuple[int, Floats]:
        rows, factor = self._khatri_rao(mode), self.factors[mode]
        for taken in range(steps):
            model = _modelled(rows, self._tensor.coordinates[:, mode], factor)
            phi = self._gather(mode, rows, self._tensor.values / np.maximum(model, epsilon))
            if np.abs(np.minimum(factor, 1 - phi)).max() < tol:
                return taken, phi
            factor *= phi
        return steps, phi
