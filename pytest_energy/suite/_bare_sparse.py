"""The references of sparse CP: an iteration's arithmetic on a three-way tensor, and nothing else.

They check no input, and test for no convergence. They share only vector instructions with the code.
"""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numba
import numpy as np

from pytest_energy.workloads.sparse_cp._layout import compiled
from pytest_energy.workloads.sparse_cp._tensor import Floats, SparseTensor
from pytest_energy.workloads.sparse_cp._vectors import add, load, mul, splat, store, total

_POISSON_STEPS, _SHARES = 10, 64
prange: Any = numba.prange

Gather = Callable[[list[Floats], int, int], Floats]
"""For a mode: the tensor times the other factors. With steps, the factor after that many of APR."""


@compiled(parallel=True)
def _sweep(
    own: Floats, one: Floats, other: Floats, columns: Any, values: Floats, starts: Any,
    steps: int, lanes: Any, into: Floats,
) -> None:  # fmt: skip
    for share in prange(_SHARES):
        for row in range(share, len(own), _SHARES):
            now = load(own, row, lanes)
            for _ in range(max(1, steps)):
                found = splat(0.0, lanes)
                for entry in range(starts[row], starts[row + 1]):
                    i, j, weight = columns[entry, 0], columns[entry, 1], values[entry]
                    product = mul(load(one, i, lanes), load(other, j, lanes))
                    if steps:
                        weight /= max(total(mul(product, now)), 1e-10)
                    found = add(found, mul(splat(weight, lanes), product))
                now = mul(now, found) if steps else found
            store(into, row, now)


def _aligned(shape: tuple[int, ...]) -> Floats:
    """Zeros that start on a cache line."""
    raw = np.zeros(prod(shape) + 8)
    return raw[-raw.ctypes.data // 8 % 8 :][: prod(shape)].reshape(shape)


def _fused(tensor: SparseTensor) -> Gather:
    layouts = []
    for mode, keys in enumerate(tensor.coordinates.T):
        order = np.argsort(keys, kind="stable")
        columns = np.delete(tensor.coordinates, mode, 1)[order].astype(np.uint32, order="C")
        starts = np.searchsorted(keys[order], np.arange(tensor.shape[mode] + 1)).astype(np.uint64)
        layouts.append((columns, tensor.values[order], starts))

    def gather(factors: list[Floats], mode: int, steps: int) -> Floats:
        own, others = factors[mode], factors[:mode] + factors[mode + 1 :]
        into, width = _aligned(own.shape), own.shape[1]
        if not steps:  # each share has a Gram matrix of its own, so that threads can take any
            _aligned((_SHARES, width, width)).sum(axis=0)
        _sweep(own, others[0], others[1], *layouts[mode], steps, (0,) * width, into)
        return into

    return gather


@compiled()
def _scattered(rows: Floats, weights: Floats, indices: Any, like: Floats) -> Floats:
    found = np.zeros_like(like)
    for entry in range(len(rows)):
        for r in range(rows.shape[1]):
            found[indices[entry], r] += weights[entry] * rows[entry, r]
    return found


@compiled()
def _dots(rows: Floats, indices: Any, factor: Floats) -> Floats:
    found = np.zeros(len(rows))
    for entry in range(len(rows)):
        for r in range(rows.shape[1]):
            found[entry] += factor[indices[entry], r] * rows[entry, r]
    return found


def _plain(tensor: SparseTensor, factors: list[Floats], mode: int, steps: int) -> Floats:
    indices, own = tensor.coordinates.T, factors[mode]
    one, other = (m for m in range(3) if m != mode)
    rows = factors[one][indices[one]]
    rows *= factors[other][indices[other]]
    for _ in range(steps):
        weights = tensor.values / np.maximum(_dots(rows, indices[mode], own), 1e-10)
        own = own * _scattered(rows, weights, indices[mode], own)
    return own if steps else _scattered(rows, tensor.values, indices[mode], own)


@compiled(fastmath=True)
def _model(a: Floats, b: Floats, c: Floats, coordinates: Any) -> Floats:
    found = np.zeros(len(coordinates))
    for entry, (i, j, k) in enumerate(coordinates):
        for r in range(a.shape[1]):
            found[entry] += a[i, r] * b[j, r] * c[k, r]
    return found


def _iteration(tensor: SparseTensor, gather: Gather, width: int, steps: int) -> object:
    generator = np.random.default_rng(0)
    factors = [generator.random(out=_aligned((size, width))) for size in tensor.shape]
    grams = [np.einsum("ir,is->rs", factor, factor) for factor in factors]
    for mode, factor in enumerate(factors):
        found = gather(factors, mode, steps)
        if steps:
            np.divide(found, found.sum(axis=0), out=factor)
        else:
            normal = np.prod([grams[mode - 1], grams[mode - 2]], axis=0)
            scales = np.outer(*2 * [np.sqrt(normal.diagonal())])
            np.matmul(found, np.linalg.inv(normal / scales) / scales, out=factor)
            grams[mode] = factor.T @ factor
    for factor in factors:
        factor /= np.sqrt(np.einsum("ir,ir->r", factor, factor))
    ordered = [factor[:, np.arange(width)] for factor in factors]
    if steps:
        a, b, c = map(np.ascontiguousarray, ordered)
        return ordered, np.log(_model(a, b, c, tensor.coordinates))
    for factor in ordered:
        factor *= np.sign(factor.max(axis=0) + factor.min(axis=0))
    return ordered


def bare_iteration(
    tensor: SparseTensor, method: str, rank: int, variant: str
) -> Callable[[], object]:
    steps = _POISSON_STEPS if method == "apr" else 0
    if variant == "plain":
        return partial(_iteration, tensor, partial(_plain, tensor), rank, steps)
    return partial(_iteration, tensor, _fused(tensor), -(-rank // 4) * 4, steps)
