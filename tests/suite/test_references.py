"""A recording makes the calls of its benchmark, and the shipped ones are today's."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("numba")

import numpy as np

from pytest_energy.ops import count_ops
from pytest_energy.suite._bare import bare, shipped
from pytest_energy.suite._bare_sparse import _aligned, _fused, _plain
from pytest_energy.suite._layers import seeded, training_step
from pytest_energy.suite._recording import record
from pytest_energy.workloads import sparse_cp
from pytest_energy.workloads.conv import random_layer
from pytest_energy.workloads.factors import _product


def test_a_recording_gives_the_same_values_and_frees_what_the_original_freed():
    def work(x, scale):
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(3), device=x.device)
        left, values, _ = torch.linalg.svd((x + noise)[1:, ::2, None].squeeze(2))
        left[0] = 1 - values.sum()
        return left.T.mul_(scale)

    x = seeded(6, 8)
    recording = record(work, x, 2.5)

    assert torch.equal(bare(recording, [x, 2.5])()[-1], work(x, 2.5))
    assert recording.calls.count("del ") >= 4
    assert recording.python_calls >= 1


@pytest.mark.parametrize("method", ["cp", "tucker", "tt"])
def test_a_shipped_reference_does_the_work_of_its_layer(method, monkeypatch):
    monkeypatch.setattr(_product, "_ONEDNN_IS_FASTER", False)  # as for any call that is counted
    layer = random_layer(method, 0.5, in_channels=96, out_channels=128, input_size=4, tune=False)
    arguments = layer, layer, seeded(32, 96, 4, 4), seeded(32, 128, 4, 4)
    reference = bare(shipped(f"test_conv.py::test_training_step[lean-{method}-0.5-cpu]"), arguments)
    found = []
    for call in (lambda: training_step(*arguments), reference):
        call()
        with count_ops() as ops:
            call()
        found.append((ops.macs, ops.peak_tensor_memory))

    assert found[0] == found[1]


def test_a_benchmark_without_a_recording_fails():
    with pytest.raises(pytest.fail.Exception, match="make counts"):
        shipped("test_conv.py::test_new")


@pytest.mark.parametrize("steps", [0, 2])
def test_the_two_sparse_references_agree(steps):
    tensor = sparse_cp.skewed_counts((9, 8, 7), 100)
    factors = [np.random.default_rng(size).random(out=_aligned((size, 8))) for size in tensor.shape]

    found = _fused(tensor)(factors, 1, steps)

    np.testing.assert_allclose(found, _plain(tensor, factors, 1, steps))
    assert found.any()
