"""Sparse CP at each rank, with the techniques of Baskaran et al. and without."""

from collections.abc import Iterator
from functools import cache, partial

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import BUDGETED, MAX_RATIO, require

require("torch", "numba", "threadpoolctl")

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from pytest_energy.suite._bare_sparse import bare_iteration
from pytest_energy.workloads import sparse_cp

METHODS = {"als": sparse_cp.cp_als, "als_nn": sparse_cp.cp_als_nn, "apr": sparse_cp.cp_apr}
# A fused iteration is so short that checks and bookkeeping, which its reference lacks, may add 20%.
WITH_CHECKS = pytest.mark.energy(max_ratio=1.2 * MAX_RATIO)


@cache
def _tensor() -> sparse_cp.SparseTensor:
    return sparse_cp.skewed_counts((1000, 800, 600), 50_000)


@pytest.fixture
def _library_threads(threads: int, variant: str) -> Iterator[None]:
    previous = numba.get_num_threads()
    numba.set_num_threads(min(threads, previous))
    # The fused reference would wake the BLAS's threads, which then spin against numba's.
    with threadpool_limits(threads if variant == "plain" else 1, "blas"):
        yield
    numba.set_num_threads(previous)


@BUDGETED
@pytest.mark.energy(min_time=0.05, relative_to={"variant": "plain"})
@pytest.mark.usefixtures("_library_threads")
@pytest.mark.parametrize("variant", ["plain", pytest.param("fused", marks=WITH_CHECKS)])
@pytest.mark.parametrize("rank", [8, 30])
@pytest.mark.parametrize("method", METHODS)
def test_iteration(energy: EnergyFixture, method: str, rank: int, variant: str) -> None:
    decompose = METHODS[method]
    result = energy.benchmark(
        partial(decompose, _tensor(), rank, max_iter=1, variant=variant),
        reference=bare_iteration(_tensor(), method, rank, variant),
    ).value
    other = decompose(
        _tensor(), rank, max_iter=1, variant="plain" if variant == "fused" else "fused"
    )
    energy.extra["fit"] = result.fit

    assert result.fit == pytest.approx(other.fit, abs=1e-8)
    np.testing.assert_allclose(result.weights, other.weights, rtol=1e-8)
