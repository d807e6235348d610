"""Sparse tensors, as coordinates and values."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

LONGEST_MODE = 2**31 - 1

Floats = NDArray[np.float64]


def check_count(name: str, value: int) -> None:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}")


class SparseTensor:
    """A tensor of any order from 2, kept as its non-zero entries.

    Repeated coordinates are summed, and zeros dropped. The arrays are copies, and read-only.

    Args:
        coordinates: A row of indices from 0 for each value.
        values: Finite real numbers.
        shape: By default that of the largest indices.

    Example:
        >>> SparseTensor([[0, 0], [1, 2], [1, 2]], [1, 2, 3]).to_dense().tolist()
        [[1.0, 0.0, 0.0], [0.0, 0.0, 5.0]]
    """

    def __init__(
        self, coordinates: ArrayLike, values: ArrayLike, shape: Sequence[int] | None = None
    ) -> None:
        places, numbers = np.asarray(coordinates), np.asarray(values)
        if (
            places.ndim != 2
            or places.shape[1] < 2
            or numbers.shape not in ((len(places),), (len(places), 1))
        ):
            raise ValueError(
                "coordinates need a row of two or more indices for each value, not the shapes "
                f"{places.shape} and {numbers.shape}"
            )
        if numbers.dtype.kind not in "biuf" or not np.isfinite(numbers).all():
            raise ValueError("values must be finite real numbers")
        if places.dtype.kind not in "iu" and (places.dtype.kind != "f" or (places % 1 != 0).any()):
            raise ValueError("coordinates must be whole numbers")
        reach = tuple(int(column.max(initial=0)) + 1 for column in places.T)
        self.shape = reach if shape is None else tuple(map(int, shape))
        if len(self.shape) != len(reach):
            raise ValueError(f"entries have {len(reach)} indices, and the shape is {self.shape}")
        fits = all(map(int.__le__, reach, self.shape))
        if places.min(initial=0) < 0 or not fits or max(self.shape) > LONGEST_MODE:
            raise ValueError(
                f"coordinates run from {places.min(initial=0)} to a shape of {reach}; they must be "
                f"from 0, within the shape {self.shape}, and below {LONGEST_MODE:,}"
            )
        places = places.astype(np.int32, copy=False)
        if prod(self.shape) < 2**63:
            order = np.ravel_multi_index(tuple(places.T), self.shape).argsort(kind="stable")
        else:
            order = np.lexsort(places.T[::-1])
        places, numbers = places[order], numbers.reshape(-1)[order].astype(np.float64, copy=False)
        firsts = np.ones(len(places), bool)
        firsts[1:] = (places[1:] != places[:-1]).any(axis=1)
        if not firsts.all():
            places, numbers = places[firsts], np.add.reduceat(numbers, np.flatnonzero(firsts))
        if not numbers.all():
            places, numbers = places[numbers != 0], numbers[numbers != 0]
        self.coordinates: NDArray[np.int32] = np.ascontiguousarray(places)
        self.values: Floats = numbers
        self.coordinates.flags.writeable = self.values.flags.writeable = False
        self.norm = float(np.linalg.norm(numbers))
        self._layouts: list[Any] = []

    @property
    def nnz(self) -> int:
        """The number of non-zero entries."""
        return len(self.values)

    def to_dense(self) -> Floats:
        """An array of the whole shape, which takes 8 bytes for each zero too."""
        dense = np.zeros(self.shape)
        dense[tuple(self.coordinates.T)] = self.values
        return dense

    def __repr__(self) -> str:
        return f"<SparseTensor {' × '.join(map(str, self.shape))}, {self.nnz:,} non-zeros>"


def skewed_counts(shape: Sequence[int], nnz: int, seed: int = 0) -> SparseTensor:
    """A random tensor of counts in which, as in real data, a few indices of each mode get most.

    Args:
        shape: The length of each mode.
        nnz: The exact number of non-zero entries, up to a quarter of all.
        seed: The same seed gives the same tensor.
    """
    check_count("nnz", nnz)
    if nnz > prod(map(int, shape)) // 4:
        raise ValueError(f"nnz must be from 1 to a quarter of the entries, not {nnz}")
    generator, draws = np.random.default_rng(seed), nnz
    while True:
        draws += draws // 4 + 10
        columns = [
            generator.permutation(n)[(n * generator.random(draws) ** 3).astype(int)] for n in shape
        ]
        drawn = SparseTensor(np.stack(columns, axis=1), 1 + generator.poisson(1, draws), shape)
        if drawn.nnz >= nnz:
            kept = np.sort(generator.permutation(drawn.nnz)[:nnz])
            return SparseTensor(drawn.coordinates[kept], drawn.values[kept], shape)
