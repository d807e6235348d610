"""The non-zeros in the order that updating one mode reads them."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from pytest_energy.workloads.sparse_cp._tensor import Floats, SparseTensor

F = TypeVar("F", bound=Callable[..., Any])

SHARED_ROWS = 2048
"""Rows for products of small modes. They stay in the cache, whatever the number of non-zeros."""
_BLOCKS = 64
_ROW_COST = 12
"""What finishing a row takes, in non-zeros."""


def compiled(**options: Any) -> Callable[[F], F]:
    return cast(Callable[[F], F], numba.njit(cache=True, error_model="numpy", **options))


class Entries(NamedTuple):
    """The arrays of a tensor's non-zeros, sorted for updating one mode."""

    columns: NDArray[np.uint32]
    """For each non-zero, the rows of the table of factors whose product is its Khatri-Rao row."""
    values: Floats
    starts: NDArray[np.int64]
    """Where the non-zeros of each row of this mode begin."""
    blocks: NDArray[np.int64]
    """Rows at which equal shares of the work begin."""
    heavy: NDArray[np.int64]
    """Rows with so many non-zeros that the threads share each."""
    heavy_from: int


@dataclass(frozen=True)
class Layout:
    """What updating one mode reads: its `entries`, and which other modes are `shared`."""

    entries: Entries
    shared: list[int]
    """Small modes whose products are worked out once for all non-zeros."""


@compiled()
def _sorted_by(order: NDArray[np.int64], keys: NDArray[np.uint32], size: int) -> tuple[Any, Any]:
    """A stable counting sort. Also gives where each key begins."""
    starts = np.zeros(size + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts = np.cumsum(starts)
    free, found = starts.copy(), np.empty_like(order)
    for entry in order:
        found[free[keys[entry]]] = entry
        free[keys[entry]] += 1
    return found, starts


def _lay_out(tensor: SparseTensor, mode: int) -> Layout:
    shape, offsets = tensor.shape, np.cumsum([0, *tensor.shape])
    others = sorted((m for m in range(len(shape)) if m != mode), key=shape.__getitem__)
    count, room = 0, min(SHARED_ROWS, tensor.nnz // 8)
    while count < len(others) - 1 and prod(shape[m] for m in others[: count + 1]) <= room:
        count += 1
    shared, single = (others[:count], others[count:]) if count > 1 else ([], others)
    keys = [(tensor.coordinates[:, m].astype(np.uint32), shape[m], offsets[m]) for m in single]
    if shared or len(others) == 1:  # a matrix gets the empty product, which is a row of ones
        key = np.zeros(tensor.nnz, np.uint32)
        for m in shared:
            key = key * np.uint32(shape[m]) + tensor.coordinates[:, m].astype(np.uint32)
        keys.insert(0, (key, prod(shape[m] for m in shared), offsets[-1]))
    order = np.arange(tensor.nnz)
    for key, size, _ in keys[-2::-1]:
        order, _ = _sorted_by(order, key, size)
    order, starts = _sorted_by(order, tensor.coordinates[:, mode].astype(np.uint32), shape[mode])
    columns = np.empty((tensor.nnz, len(keys)), np.uint32)
    for column, (key, _, offset) in enumerate(keys):
        columns[:, column] = key[order] + np.uint32(offset)
    sizes, heavy_from = np.diff(starts), max(4096, tensor.nnz // _BLOCKS)
    work = np.cumsum(np.where(sizes < heavy_from, sizes + _ROW_COST, 0))
    blocks = np.append(np.searchsorted(work, np.arange(_BLOCKS) * (work[-1] / _BLOCKS)), len(sizes))
    heavy = np.flatnonzero(sizes >= heavy_from)
    return Layout(Entries(columns, tensor.values[order], starts, blocks, heavy, heavy_from), shared)


def layouts(tensor: SparseTensor) -> list[Layout]:
    if not tensor._layouts:
        tensor._layouts = [_lay_out(tensor, mode) for mode in range(len(tensor.shape))]
    return tensor._layouts
