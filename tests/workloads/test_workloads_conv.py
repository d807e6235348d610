import copy
import subprocess
import sys

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("tensorly")

from pytest_energy.workloads.conv import random_layer

LAYERS = [("dense", 1.0), ("cp", 0.5), ("tucker", 0.5), ("tt", 0.5)]


def small_layer(method, ratio, **options):
    return random_layer(
        method, ratio, **{"engine": "tltorch", "in_channels": 12, "out_channels": 16, **options}
    )


@pytest.mark.parametrize(
    ("ratio", "kept", "tt_ranks"),
    [
        # What TensorLy-Torch 0.5.0 gives when it really decomposes this layer: CP, Tucker, TT.
        (0.1, [0.100, 0.098, 0.039], (163, 3, 9)),
        (0.25, [0.250, 0.286, 0.093], (384, 6, 18)),
        (0.5, [0.500, 0.429, 0.102], (384, 12, 36)),
        (0.75, [0.750, 0.942, 0.111], (384, 17, 51)),
        (0.9, [0.900, 1.040, 0.116], (384, 20, 60)),
    ],
)
def test_the_thesis_layer_has_the_sizes_of_from_conv(ratio, kept, tt_ranks):
    layers = [
        random_layer(method, ratio, in_channels=384, out_channels=512)
        for method in ("cp", "tucker", "tt")
    ]
    assert [layer.kept for layer in layers] == pytest.approx(kept, abs=0.0005)
    assert layers[-1].ranks == tt_ranks


@pytest.mark.parametrize("kernel_size", [1, 3, 5])
@pytest.mark.parametrize(("method", "ratio"), LAYERS)
def test_output_is_a_convolution_with_the_kernel(method, ratio, kernel_size):
    layer = small_layer(method, ratio, kernel_size=kernel_size).double()
    batch = torch.randn(2, 12, 5, 7, dtype=torch.float64)
    expected = torch.nn.functional.conv2d(batch, layer.kernel(), padding="same")
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(layer(batch), expected)


@pytest.mark.parametrize("method", ["cp", "tucker", "tt"])
def test_a_factorized_layer_saves_operations(method):
    from torch.utils.flop_counter import FlopCounterMode

    def operations(layer):
        with FlopCounterMode(display=False) as counter:
            layer(torch.zeros(8, 12, 4, 4))
        return counter.get_total_flops()

    assert operations(small_layer(method, 0.1)) < operations(small_layer("dense", 1.0)) / 2


@pytest.mark.parametrize(("method", "ratio"), LAYERS)
def test_the_seed_alone_decides_the_weights(method, ratio):
    state = torch.get_rng_state()
    first, again, other = (small_layer(method, ratio, seed=seed).kernel() for seed in (3, 3, 4))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(("method", "ratio"), LAYERS)
def test_a_copy_of_a_layer_can_be_trained(method, ratio):
    layer = copy.deepcopy(small_layer(method, ratio))
    layer(torch.ones(1, 12, 4, 4)).sum().backward()
    assert all(factor.grad.any() for factor in layer.parameters())


def test_a_ratio_of_integer_one_is_a_share_not_a_rank():
    assert small_layer("cp", 1).ranks == small_layer("cp", 1.0).ranks != (1,)


@pytest.mark.parametrize(
    ("method", "ratio", "options", "message"),
    [
        ("svd", 0.5, {}, "'dense', 'cp', 'tucker' or 'tt', not 'svd'"),
        ("dense", 0.5, {}, "its ratio is 1.0"),
        ("tt", 0, {}, "above 0 and at most 1"),
        ("tt", 16, {}, "above 0 and at most 1"),
        ("tucker", float("nan"), {}, "above 0 and at most 1"),
        ("cp", 0.001, {}, "CP rank of 0"),
        ("cp", 0.5, {"in_channels": 0}, "at least 1"),
    ],
)
def test_bad_arguments_are_named(method, ratio, options, message):
    with pytest.raises(ValueError, match=message):
        small_layer(method, ratio, **options)


def test_tensorly_keeps_its_backend():
    # In a new process, because tltorch switches the backend only when it is first imported.
    script = """
import sys, tensorly, torch
from concurrent.futures import ThreadPoolExecutor
tensorly.set_backend("numpy")
from pytest_energy.workloads.conv import random_layer
print("tltorch" in sys.modules)
layer = random_layer("tucker", 0.5, in_channels=4, out_channels=4)
layer(torch.ones(1, 4, 2, 2)), layer.kernel()
print(tensorly.get_backend(), ThreadPoolExecutor().submit(tensorly.get_backend).result())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.split() == ["False", "numpy", "numpy"]
