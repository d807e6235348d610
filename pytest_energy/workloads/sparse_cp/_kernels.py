"""The fused updates of one factor. Work is cut the same way for any number of threads."""

from typing import Any

import numba
import numpy as np

from pytest_energy.workloads.sparse_cp._layout import compiled
from pytest_energy.workloads.sparse_cp._tensor import Floats
from pytest_energy.workloads.sparse_cp._vectors import (
    add,
    div,
    largest,
    load,
    maximum,
    minimum,
    mul,
    splat,
    store,
    sub,
    total,
)  # fmt: skip

TINY = 1e-300
PIECES = 16

prange: Any = numba.prange
# Without reference counts, over which the threads would otherwise fight at every row.
_inlined = compiled(forceinline=True, _nrt=False)


@_inlined
def _gather(
    table: Floats, columns: Any, values: Floats, start: int, end: int, row: Any,
    counts: bool, lanes: Any, epsilon: float
) -> Any:  # fmt: skip
    """The sum of the non-zeros' Khatri-Rao rows, each recomputed, times its value.

    For `counts` that is divided by the model's value, given this mode's `row`, or by `epsilon`
    if that is larger.
    """
    found, last = splat(0.0, lanes), columns.shape[1] - 1
    if last == 1:
        for entry in range(np.uint64(start), np.uint64(end)):
            product = mul(
                load(table, columns[entry, 0], lanes), load(table, columns[entry, 1], lanes)
            )
            weight = values[entry]
            if counts:
                weight /= max(total(mul(product, row)), epsilon)
            found = add(found, mul(splat(weight, lanes), product))
        return found
    prefix = found
    for entry in range(start, end):
        diverges = entry == start
        for level in range(last):
            diverges |= columns[entry, level] != columns[max(start, entry - 1), level]
        if diverges:
            prefix = load(table, columns[entry, 0], lanes)
            for level in range(1, last):
                prefix = mul(prefix, load(table, columns[entry, level], lanes))
        product = mul(prefix, load(table, columns[entry, last], lanes))
        weight = values[entry]
        if counts:
            weight /= max(total(mul(product, row)), epsilon)
        found = add(found, mul(splat(weight, lanes), product))
    return found


@_inlined
def _solve_row(
    factor: Floats, row: int, gathered: Any, matrix: Floats, sums: Floats, first: Any,
    multiplicative: bool, lanes: Any,
) -> None:  # fmt: skip
    """From `first`, `sums` has the new rows' Gram matrix, then their products with the data."""
    old, rank = load(factor, row, lanes), len(matrix)
    if not multiplicative:
        store(factor, row, gathered)
    new = splat(0.0, lanes)
    for r in range(rank):
        new = add(new, mul(splat(factor[row, r], lanes), load(matrix, r, lanes)))
    if multiplicative:
        new = div(mul(old, gathered), maximum(new, splat(TINY, lanes)))
    store(factor, row, new)
    for r in range(rank):
        store(
            sums,
            first + r,
            add(load(sums, first + r, lanes), mul(splat(factor[row, r], lanes), new)),
        )
    store(sums, first + rank, add(load(sums, first + rank, lanes), mul(new, gathered)))


@compiled(parallel=True)
def least_squares(
    table: Floats, factor: Floats, matrix: Floats, multiplicative: bool, lanes: Any, sums: Floats,
    columns: Any, values: Floats, starts: Any, blocks: Any, heavy: Any, heavy_from: int,
) -> None:  # fmt: skip
    """`sums` is zero, with a part for each block and then a row for each piece of a heavy row."""
    height, count = len(matrix) + 1, len(blocks) - 1
    for block in prange(count):
        for row in range(blocks[block], blocks[block + 1]):
            start, end, zero = starts[row], starts[row + 1], splat(0.0, lanes)
            if start == end:
                store(factor, row, zero)
            elif end - start < heavy_from:
                found = _gather(table, columns, values, start, end, zero, False, lanes, 0.0)
                _solve_row(
                    factor,
                    row,
                    found,
                    matrix,
                    sums,
                    np.int64(block) * height,
                    multiplicative,
                    lanes,
                )
    for whole in heavy:
        base, length = starts[whole], starts[whole + 1] - starts[whole]
        for index in prange(PIECES):
            piece = np.int64(index)
            a, b = base + length * piece // PIECES, base + length * (piece + 1) // PIECES
            part = _gather(table, columns, values, a, b, splat(0.0, lanes), False, lanes, 0.0)
            store(sums, count * height + piece, part)
        _solve_row(
            factor,
            whole,
            _joined(sums, count * height, lanes),
            matrix,
            sums,
            0,
            multiplicative,
            lanes,
        )


@_inlined
def _joined(pieces: Floats, first: int, lanes: Any) -> Any:
    found = load(pieces, first, lanes)
    for piece in range(1, PIECES):
        found = add(found, load(pieces, first + piece, lanes))
    return found


@_inlined
def _violation(row: Any, phi: Any, lanes: Any) -> Any:
    slack = minimum(row, sub(splat(1.0, lanes), phi))
    return largest(maximum(slack, sub(splat(0.0, lanes), slack)))


@compiled(parallel=True)
def poisson(
    table: Floats, before: Floats, after: Floats, phis: Floats, updates: int, lanes: Any,
    epsilon: float, violations: Floats, pieces: Floats,
    columns: Any, values: Floats, starts: Any, blocks: Any, heavy: Any, heavy_from: int,
) -> None:  # fmt: skip
    """All of a row's inner steps at once, while its non-zeros are in the cache.

    `violations` is zero, with a row for each block and a column for each step. The first `updates`
    steps change the factor.
    """
    steps = violations.shape[1]
    for block in prange(len(blocks) - 1):
        for row in range(blocks[block], blocks[block + 1]):
            start, end = starts[row], starts[row + 1]
            if end - start < heavy_from:
                now = load(before, row, lanes)
                for step in range(steps):
                    phi = _gather(table, columns, values, start, end, now, True, lanes, epsilon)
                    violations[block, step] = max(
                        violations[block, step], _violation(now, phi, lanes)
                    )
                    store(phis, row, phi)
                    if step < updates:
                        now = mul(now, phi)
                store(after, row, now)
    for whole in heavy:
        base, length = starts[whole], starts[whole + 1] - starts[whole]
        store(after, whole, load(before, whole, lanes))
        for turn in range(steps):
            for index in prange(PIECES):
                piece = np.int64(index)
                a, b = base + length * piece // PIECES, base + length * (piece + 1) // PIECES
                part = _gather(
                    table, columns, values, a, b, load(after, whole, lanes), True, lanes, epsilon
                )
                store(pieces, piece, part)
            joined, current = _joined(pieces, 0, lanes), load(after, whole, lanes)
            violations[0, turn] = max(violations[0, turn], _violation(current, joined, lanes))
            store(phis, whole, joined)
            if turn < updates:
                store(after, whole, mul(current, joined))
