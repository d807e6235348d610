"""Sparse CP, against dense textbook versions, and against pyttb where that is installed."""

import gzip
from pathlib import Path

import pytest

numba = pytest.importorskip("numba")

import numpy as np

from pytest_energy import measure
from pytest_energy.workloads.sparse_cp import (
    SparseTensor,
    cp_als,
    cp_als_nn,
    cp_apr,
    read_tns,
    skewed_counts,
)

FLIGHTS = Path(__file__).parents[3] / "shared/data/sparse/nycflights13.tns.gz"
RANK = 3
# A matrix, empty rows, rows that threads share, shared products of small modes, and a long prefix.
SHAPES = [
    ((30, 40), 200),
    ((200, 20, 25), 600),
    ((2, 150, 160), 11_000),
    ((3, 4, 30, 5, 20), 3000),
    ((20, 21, 22, 23), 900),
]


def random_start(shape, rank=RANK):
    generator = np.random.default_rng(1)
    return [generator.random((size, rank)) for size in shape]


def unfolded(dense, factors, mode):
    product = np.ones((1, RANK))
    for factor in factors[:mode] + factors[mode + 1 :]:
        product = (product[:, None] * factor).reshape(-1, RANK)
    return np.moveaxis(dense, mode, 0).reshape(dense.shape[mode], -1), product


def textbook(method, dense, factors, iterations):
    for _ in range(iterations):
        for mode, factor in enumerate(factors):
            x, rows = unfolded(dense, factors, mode)
            if method is cp_als:
                factor = np.linalg.lstsq(rows, x.T, rcond=None)[0].T
            elif method is cp_als_nn:
                factor = factor * (x @ rows) / np.maximum(factor @ rows.T @ rows, 1e-300)
            else:
                for _ in range(2):
                    factor = factor * (x / np.maximum(factor @ rows.T, 1e-10) @ rows) / rows.sum(0)
            factors[mode] = factor
    return (factors[0] @ unfolded(dense, factors, 0)[1].T).reshape(dense.shape)


@pytest.mark.parametrize("variant", ["fused", "plain"])
@pytest.mark.parametrize("method", [cp_als, cp_als_nn, cp_apr])
@pytest.mark.parametrize(("shape", "nnz"), SHAPES)
def test_against_the_dense_algorithm(shape, nnz, method, variant):
    tensor, init = skewed_counts(shape, nnz), random_start(shape)
    # The textbook version leaves out APR's nudge of zeros, which starts in the second iteration.
    options = {"max_iter": 1, "inner_steps": 2} if method is cp_apr else {"max_iter": 3}
    result = method(tensor, RANK, init=init, tol=0, variant=variant, **options)
    assert all(map(np.array_equal, init, random_start(shape)))
    dense = tensor.to_dense()
    np.testing.assert_allclose(
        result.to_tensor(), textbook(method, dense, init, options["max_iter"]), atol=1e-9
    )
    assert result.fit == pytest.approx(1 - np.linalg.norm(dense - result.to_tensor()) / tensor.norm)
    assert list(result.weights) == sorted(result.weights, reverse=True)


def test_apr_stops_where_the_plain_variant_does():
    tensor = skewed_counts((2, 150, 160), 11_000)
    fused, plain = (
        cp_apr(tensor, RANK, tol=0.02, max_iter=500, nudge_above=1, variant=v)
        for v in ("fused", "plain")
    )
    assert fused.converged
    assert 1 < fused.iterations == plain.iterations
    assert fused.log_likelihood == pytest.approx(plain.log_likelihood, rel=1e-10)
    assert fused.weights.sum() == pytest.approx(tensor.values.sum())


@pytest.mark.parametrize("method", [cp_als, cp_als_nn, cp_apr])
def test_a_planted_model_is_found_even_at_too_high_a_rank(method):
    dense = np.einsum("i,j,k", *np.arange(24.0).reshape(3, 8))
    places = np.argwhere(dense)
    assert method(SparseTensor(places, dense[dense > 0]), 4, max_iter=500, tol=1e-7).fit > 0.99


@pytest.mark.parametrize("variant", ["fused", "plain"])
def test_apr_says_when_a_tensor_is_too_sparse_for_its_epsilon(variant):
    tensor = skewed_counts((2000,) * 6, 500)
    with pytest.warns(RuntimeWarning, match="counts are left unfitted.*epsilon=1e-200"):
        cp_apr(tensor, RANK, max_iter=5, variant=variant)
    result = cp_apr(tensor, RANK, max_iter=5, variant=variant, epsilon=1e-200)
    assert result.weights.sum() == pytest.approx(tensor.values.sum())


def test_skewed_counts_of_a_shape_whose_product_overflows():
    assert skewed_counts(np.array([2**16] * 4), 25).nnz == 25


def test_the_thread_count_changes_no_digit():
    tensor, threads = skewed_counts((2, 150, 160), 11_000), numba.get_num_threads()
    many = cp_als(tensor, RANK, max_iter=3)
    numba.set_num_threads(1)
    one = cp_als(tensor, RANK, max_iter=3)
    numba.set_num_threads(threads)
    assert np.array_equal(many.weights, one.weights)


def test_no_khatri_rao_product_is_stored():
    tensor, peaks = skewed_counts((300, 300, 300), 200_000), {}
    for variant in ("fused", "plain"):
        cp_apr(tensor, 30, max_iter=1, inner_steps=1, variant=variant)
        with measure() as used:
            cp_apr(tensor, 30, max_iter=1, inner_steps=1, variant=variant)
        peaks[variant] = used.peak_memory
    assert peaks["fused"] < 200_000 * 30 * 8 / 4 < peaks["plain"] / 3


@pytest.mark.parametrize("source", ["skewed", "flights"])
def test_against_pyttb(source):
    ttb = pytest.importorskip("pyttb")
    if source == "flights" and not FLIGHTS.exists():
        pytest.skip("needs the real tensor")
    tensor = read_tns(FLIGHTS) if source == "flights" else skewed_counts((60, 50, 40), 3000)
    theirs = ttb.sptensor(
        tensor.coordinates.astype(int), tensor.values[:, None].copy(), tensor.shape
    )
    init, count = ttb.ktensor(random_start(tensor.shape)), 3 if source == "flights" else 30
    for ours, reference in ((cp_als, ttb.cp_als), (cp_apr, ttb.cp_apr)):
        expected = reference(theirs, RANK, init=init.copy(), maxiters=count, printitn=0)[0]
        expected.normalize(normtype=1 if ours is cp_apr else 2)
        found = ours(tensor, RANK, init=init, max_iter=count)
        np.testing.assert_allclose(found.weights, expected.weights, rtol=1e-8)
        for mine, other in zip(found.factors, expected.factor_matrices, strict=True):
            np.testing.assert_allclose(mine, other, atol=1e-8)


TEXT = "\ufeff# a comment\r\n1 1 1 1.5\r\n\r\n2\t3  1 2e0 # more\r\n1 1 1 1\r\n2 2 2 0"


@pytest.mark.parametrize("name", ["x.tns", "x.TNS.GZ"])
def test_reading(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(TEXT.encode()) if "GZ" in name else TEXT.encode())
    tensor = read_tns(tmp_path / name)
    assert (tensor.shape, tensor.values.tolist()) == ((2, 3, 2), [2.5, 2])
    assert tensor.coordinates.tolist() == [[0, 0, 0], [1, 2, 0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 1 5", "3 indices and a value"),
        ("0 1 1 5", "from 1"),
        ("1.5 1 1 5", "whole numbers"),
        ("1 1 99999999999 5", "2,147,483,647"),
        ("1 1 1 1,5", "expected numbers"),
        ("1 1 1 nan", "not finite"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    (tmp_path / "x.tns").write_text("# header\n" + "1 2 3 4\n" * 40_000 + line)
    with pytest.raises(ValueError, match=f"x.tns: line 40002: .*{message}"):
        read_tns(tmp_path / "x.tns")


@pytest.mark.parametrize(
    ("shape", "message"), [((2, 2, 2), "line 2: .*beyond"), ((2, 5), "line 1: expected 2 indices")]
)
def test_a_line_outside_the_given_shape_is_named(tmp_path, shape, message):
    (tmp_path / "x.tns").write_text("1 1 1 1\n2 5 1 2\n")
    assert read_tns(tmp_path / "x.tns", (2, 5, 3)).shape == (2, 5, 3)
    with pytest.raises(ValueError, match=message):
        read_tns(tmp_path / "x.tns", shape)


@pytest.mark.skipif(not FLIGHTS.exists(), reason="needs the real tensor")
def test_the_flights_tensor():
    tensor = read_tns(FLIGHTS)
    assert (tensor.shape, tensor.nnz) == ((4043, 3, 104, 12, 19), 270_780)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: SparseTensor([[0, -1]], [1]), "from -1"),
        (lambda: SparseTensor([[0, 5]], [1], (2, 2)), r"within the shape \(2, 2\)"),
        (lambda: SparseTensor([[0, 1]], [1, 2]), "for each value"),
        (lambda: cp_apr(SparseTensor([[0, 1]], [-1]), 1), "negative"),
        (lambda: cp_als(SparseTensor([[0, 1]], [0]), 1), "all zeros"),
        (lambda: cp_als(SparseTensor([[0, 1]], [1]), 0), "rank"),
        (lambda: cp_als(SparseTensor([[0, 1]], [1]), 1, init=[[[1]], [[1]]]), "init"),
        (lambda: cp_als(SparseTensor([[2**31 - 2] * 9], [1]), 200), "GB: renumber"),
        (lambda: SparseTensor([[0, 1]], [1], (2, 2, 2)), "have 2 indices"),
        (lambda: cp_als(SparseTensor([[0, 1]], [1]), 1, init="random"), "init must"),
        (lambda: cp_als(SparseTensor([[0, 1]], [1]), 1, max_iter=2.5), "max_iter"),
        (lambda: cp_als(SparseTensor([[0, 1]], [1]), 1, tol=np.nan), "tol"),
        (lambda: cp_als(SparseTensor([[0, 1]], [1e-200]), 1), "rescale"),
        (lambda: cp_apr(SparseTensor([[0, 1]], [1]), 1, epsilon=0), "epsilon"),
        (lambda: skewed_counts((100, 100), 1e3), "whole number"),
    ],
)
def test_refusals(work, message):
    with pytest.raises(ValueError, match=message):
        work()
