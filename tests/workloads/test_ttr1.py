"""TTr1, directly and from replicas."""

import mmap
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

torch = pytest.importorskip("torch")

import numpy as np

from pytest_energy import measure
from pytest_energy.workloads.ttr1 import _blocks, parallel_ttr1, ttr1


def low_rank(shape, rank=5, noise=0.0):
    generator = np.random.default_rng(0)
    x = np.einsum("ir,jr,kr->ijk", *(generator.standard_normal((n, rank)) for n in shape))
    return x + noise * x.std() * generator.standard_normal(shape)


def error(result, x):
    return float(np.linalg.norm(np.asarray(result.to_tensor()) - x) / np.linalg.norm(x))


def test_the_known_singular_values():
    result = ttr1(np.arange(1, 25).reshape(3, 4, 2, order="F"))
    assert result.sigmas == pytest.approx([69.6306, 6.9190, 1.8036, 0.6729, 0, 0], abs=5e-5)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.floats(0, 0.9), st.integers(1, 3))
def test_terms_are_orthonormal_and_the_error_is_as_stated(shape, tol, rank):
    x = np.random.default_rng(0).standard_normal(shape)
    exact = ttr1(x)
    assert error(exact, x) < 1e-12
    grams = np.prod([factor.T @ factor for factor in exact.factors], axis=0)
    assert np.allclose(grams, np.eye(len(exact.sigmas)))
    for result in (ttr1(x, tol=tol), ttr1(x, rank), ttr1(x, terms=rank)):
        assert result.error == pytest.approx(error(result, x), abs=1e-12)
    assert ttr1(x, tol=tol).error <= tol


@pytest.mark.parametrize("shape", [(100, 100, 100), (70, 4, 45), (3, 2, 60)])
@pytest.mark.parametrize("scheme", ["modes", "cubes"])
@pytest.mark.parametrize("compression", ["gaussian", "sketch"])
def test_recovery(shape, scheme, compression):
    options = {"scheme": scheme, "compression": compression}
    x = low_rank(shape)
    assert error(parallel_ttr1(x, 5, **options), x) < 1e-10
    x = low_rank(shape, noise=0.01)
    result = parallel_ttr1(x, 5, **options)
    # A mode shorter than the rank lets the direct method fit more of the noise.
    assert error(result, x) < (1.05 if min(shape) > 5 else 1.1) * error(ttr1(x, 5), x) + 1e-14
    assert result.error == pytest.approx(error(result, x), rel=0.05, abs=1e-14)


@pytest.mark.parametrize("shape", [(1797, 8, 8), (8, 8, 900), (30, 500, 3)])
def test_the_error_of_a_thin_tensor_is_exact(shape):
    x = np.abs(low_rank(shape, rank=6))
    for seed in range(3):
        result = parallel_ttr1(x, 3, seed=seed)
        assert result.error == pytest.approx(error(result, x), rel=1e-9)


@pytest.mark.parametrize("shape", [(90, 80, 70), (150, 160, 30), (160, 150, 30)])
@pytest.mark.parametrize("left_out", ["a term", "a term in one slice", "one entry"])
def test_the_error_is_within_5_percent_however_the_residual_lies(shape, left_out, monkeypatch):
    monkeypatch.setattr(_blocks, "_CPU_ENTRIES", 100_000)
    vectors = [np.random.default_rng(1).standard_normal(length) for length in shape]
    for mode in range({"a term": 0, "a term in one slice": 1, "one entry": 3}[left_out]):
        vectors[mode][1:] = 0
    x, residual = low_rank(shape, rank=2), np.einsum("i,j,k->ijk", *vectors)
    x += 0.1 * np.linalg.norm(x) / np.linalg.norm(residual) * residual
    for seed in range(5):
        result = parallel_ttr1(np.asfortranarray(x) if seed % 2 else x, 2, seed=seed)
        assert result.error == pytest.approx(error(result, x), rel=0.05)


def test_a_rank_that_is_too_low_shows_in_the_error():
    x = low_rank((60, 60, 60), rank=20)
    assert parallel_ttr1(x, 3).error > 0.5


def test_every_kind_of_input_gives_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(_blocks, "_CPU_ENTRIES", 1000)
    x = low_rank((50, 60, 45), noise=0.01)
    np.save(tmp_path / "c.npy", x)
    np.save(tmp_path / "f.npy", np.asfortranarray(x))
    expected = parallel_ttr1(x, 5)

    def pieces():
        yield (0, 20, 0), x[:, 20:]
        yield (0, 0, 0), x[:, :20]

    kinds = [torch.tensor(x), tmp_path / "c.npy", np.load(tmp_path / "f.npy", mmap_mode="r")]
    for given_x in [*kinds, pieces, lambda: np.split(x, [7, 30])]:
        result = parallel_ttr1(given_x, 5, shape=x.shape)
        assert isinstance(result.sigmas, torch.Tensor) == isinstance(given_x, torch.Tensor)
        assert np.allclose(result.sigmas, expected.sigmas)
        assert result.error == pytest.approx(expected.error)
    assert parallel_ttr1(x.astype(np.float32), 5).to_tensor().dtype == np.float32


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="needs madvise")
def test_a_mapped_file_does_not_stay_in_memory(tmp_path, capsys):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (400, 400, 400))[::50] = 1
    with measure() as used:
        parallel_ttr1(tmp_path / "x.npy", 1, progress=True)
    assert used.peak_memory < 128e6
    assert "compressing: 100%" in capsys.readouterr().err


def test_blocks_may_be_empty_of_both_kinds_or_from_an_iterator():
    x = low_rank((20, 40, 45))
    for blocks in (np.array_split(x, 30), [((0, 0, 0), x[:7]), x[7:]]):
        assert error(parallel_ttr1(iter(blocks), 5, shape=np.array(x.shape)), x) < 1e-10


def test_the_first_block_is_freed():
    def blocks():
        first = weakref.ref(block := torch.ones(1, 4, 4))
        yield block
        del block
        yield torch.ones(1, 4, 4)
        assert first() is None

    parallel_ttr1(blocks, 1, shape=(2, 4, 4), seed=np.int64(1))


def test_a_field_of_a_structured_array():
    records = np.zeros((4, 5, 6), [("flag", "i1"), ("value", "f8")])
    records["value"] = x = low_rank(records.shape)
    assert error(ttr1(records["value"]), x) < 1e-12


METHODS = [
    lambda x: ttr1(x, 5, tol=0.02),
    lambda x: parallel_ttr1(x, 5),
    lambda x: parallel_ttr1(x, 5, scheme="cubes", compression="sketch"),
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e-170, "f8"), (1e160, "f8"), (1e-25, "f4"), (1e20, "f4")]
)
@pytest.mark.parametrize("shape", [(40, 10, 35), (70, 65, 64)])
def test_the_scale_changes_only_the_sigmas(method, scale, dtype, shape):
    x = low_rank(shape, noise=0.01)
    expected, found = method(x), method((x * scale).astype(dtype))
    assert found.error == pytest.approx(expected.error, rel=0.01)
    assert found.sigmas[:5] / scale == pytest.approx(expected.sigmas[:5], rel=1e-3)


@pytest.mark.parametrize("method", METHODS)
def test_the_default_device_is_not_used(method):
    x = low_rank((70, 65, 64))
    with torch.device("meta"):
        result = method(x)
    assert result.sigmas == pytest.approx(method(x).sigmas, abs=1e-9)


X = np.ones((100, 30, 30))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X, {"replicas": 3}, "3 replicas.*too few.*7 are needed"),
        (X, {"size": 5}, "above the rank"),
        (X, {"compression": "zip"}, "'zip'"),
        (X[0], {}, "three modes"),
        (X * np.nan, {}, "NaN"),
        (np.pad([[[np.inf]]], 35), {}, "infinity"),
        (np.pad([[[np.nan]]], 35), {}, "NaN"),
        (lambda: [X], {}, "shape="),
        (lambda: [X[:50]], {"shape": X.shape}, "hold 45,000 entries"),
        (lambda: [X, X], {"shape": X.shape}, r"at \(100, 0, 0\)"),
        (lambda: [((0, 0, 0), X[:50])] * 2, {"shape": X.shape}, "overlap"),
        (lambda: [(0, X)], {"shape": X.shape}, "corner"),
        (X, {"shape": (3, 3, 3)}, r"shape= is \(3, 3, 3\)"),
        (np.ma.masked_equal(X, 1), {}, "masked"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(ValueError, match=message):
        parallel_ttr1(x, 5, **options)
