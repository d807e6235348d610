"""The study of D. Breen, "Towards Sustainable CNNs", with the fair view beside the thesis's.

It runs with ``-m study``, in part with ``-m smoke``, or at the thesis's sizes with
``-m study_full``. Each test takes turns with its own dense layer, so that a saving holds when the
machine's speed drifts between tests.
"""

import contextlib
import copy
import os
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import require

require("torch", "tensorly", "tltorch")

import torch
from torch import Tensor, nn

from pytest_energy.suite._layers import GPUS, assert_close, seeded, training_step
from pytest_energy.workloads.conv import ConvLayer, factorize
from pytest_energy.workloads.resnet import PRETRAINED, resnet18

# In and out channels, the feature size and the kernel size. The kernel sweep's 3 is in the first.
SWEEPS = [
    *((inputs, 512, 4, 3) for inputs in (192, 256, 320, 384)),
    *((192, outputs, 4, 3) for outputs in (192, 256, 320, 384)),
    *((448, 512, size, 3) for size in (2, 4, 6, 8)),
    *((384, 512, 4, kernel) for kernel in (1, 5)),
]
# A step costs about three forward passes, so training takes one layer from each sweep.
TRAINING = [(192, 512, 4, 3), (192, 192, 4, 3), (448, 512, 8, 3), (384, 512, 4, 1)]
# The thesis's layers 6, 19, 25, 28, 35, 41, 47, 51, 57 and 63.
LAYERS = [
    "layer1.0.conv1", "layer2.0.conv1", "layer2.0.downsample.0", "layer2.1.conv1",
    "layer3.0.conv1", "layer3.0.downsample.0", "layer3.1.conv2", "layer4.0.conv1",
    "layer4.0.downsample.0", "layer4.1.conv2",
]  # fmt: skip
# TensorLy's CP rank is the exact one, give or take 1, so CP serves both views.
VARIANTS = [
    ("cp", "exact"), ("tucker", "exact"), ("tt", "exact"),
    ("tucker", "tensorly"), ("tt", "tensorly"),
]  # fmt: skip
QUICK = [pytest.mark.study, pytest.mark.energy(min_time=0.1)]
FULL = [pytest.mark.study_full, pytest.mark.energy(min_time=1)]

pytestmark = [
    pytest.mark.energy(ops=True),
    pytest.mark.usefixtures("threads"),
    pytest.mark.parametrize("device", ["cpu", *GPUS]),
    pytest.mark.parametrize("ratio", [0.1, 0.25, 0.5, 0.75, 0.9]),
    pytest.mark.parametrize(("method", "ranks"), VARIANTS),
]


@contextlib.contextmanager
def _every_thread() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads, min(8, os.cpu_count() or 1)))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


@pytest.fixture
def decomposed(
    request: pytest.FixtureRequest, energy: EnergyFixture, method: str, ranks: str, ratio: float
) -> Callable[..., ConvLayer]:
    def make(conv: nn.Conv2d, **options: Any) -> ConvLayer:
        store = getattr(request.config, "cache", None)
        folder = store.mkdir("pytest-energy-factors") if store else None
        with _every_thread():
            layer = factorize(
                conv, method, ratio, ranks=ranks, engine="tltorch", cache=folder, **options
            )
        energy.extra.update(
            kept=layer.kept,
            error=layer.error,
            ranks=layer.ranks,
            kernel_entries=conv.weight.numel(),
        )
        assert ranks != "exact" or ratio - 0.02 <= layer.kept <= ratio
        return layer

    return make


def _compare(
    energy: EnergyFixture, dense: nn.Module, other: nn.Module, batch: Tensor
) -> list[Tensor]:
    dense, other = copy.deepcopy(dense).to(batch.device), other.to(batch.device)
    with torch.no_grad():
        results = energy.compare(
            {"dense": lambda: dense(batch), "factorized": lambda: other(batch)}
        )
    return [result.value for result in results.values()]


def _check_layer(energy: EnergyFixture, conv: nn.Conv2d, layer: ConvLayer, batch: Tensor) -> None:
    with torch.no_grad():
        expected = torch.conv2d(batch[:2].cpu(), layer.kernel(), None, conv.stride, conv.padding)
    assert_close(_compare(energy, conv, layer, batch)[1][:2], expected)


def _batch(device: str, *shape: int) -> Tensor:
    return seeded(*shape).to(device)


def _at_both_sizes(shapes: list[tuple[int, int, int, int]]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(
        ("inputs", "outputs", "size", "kernel", "batch"),
        [
            *(pytest.param(i // 2, o // 2, size, k, 32, marks=QUICK) for i, o, size, k in shapes),
            *(pytest.param(*shape, 128, marks=FULL) for shape in shapes),
        ],
    )


def _untrained(inputs: int, outputs: int, kernel: int) -> nn.Conv2d:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return nn.Conv2d(inputs, outputs, kernel, padding=1, bias=False)


def _describe(conv: nn.Conv2d, size: int) -> str:
    height, width = conv.kernel_size
    return f"{conv.in_channels}→{conv.out_channels}, {height}×{width} on {size}×{size}"


@_at_both_sizes(SWEEPS)
def test_sweep(
    energy: EnergyFixture, decomposed: Callable[..., ConvLayer],
    inputs: int, outputs: int, size: int, kernel: int, batch: int, device: str,
) -> None:  # fmt: skip
    conv = _untrained(inputs, outputs, kernel)
    # An untrained kernel has no structure for more iterations to find.
    layer = decomposed(conv, iterations=1)
    energy.extra.update(study="sweep", layer=_describe(conv, size))
    _check_layer(energy, conv, layer, _batch(device, batch, inputs, size, size))


@_at_both_sizes(TRAINING)
def test_training_step(
    energy: EnergyFixture, decomposed: Callable[..., ConvLayer],
    inputs: int, outputs: int, size: int, kernel: int, batch: int, device: str,
) -> None:  # fmt: skip
    """A forward and a backward pass, with the gradients of the input and of every factor."""
    conv = _untrained(inputs, outputs, kernel)
    layer = decomposed(conv, iterations=1)
    energy.extra.update(study="training", layer=_describe(conv, size))
    x, side = seeded(batch, inputs, size, size), size + 3 - kernel
    upstream = seeded(batch, outputs, side, side, seed=2)
    expected = training_step(
        lambda x: torch.conv2d(x, layer.kernel(), padding=1), layer, x, upstream
    )
    x, upstream = x.to(device), upstream.to(device)
    twins = {"dense": conv.to(device), "factorized": layer.to(device)}
    results = energy.compare(
        {name: partial(training_step, twin, twin, x, upstream) for name, twin in twins.items()}
    )
    for pair in zip(results["factorized"].value, expected, strict=True):
        assert_close(*pair)


@cache
def _pretrained() -> nn.Module:
    return resnet18(os.environ.get("PYTEST_ENERGY_RESNET") or PRETRAINED).requires_grad_(False)


def _conv(name: str) -> nn.Conv2d:
    conv = _pretrained().get_submodule(name)
    assert isinstance(conv, nn.Conv2d)
    return conv


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("batch", [pytest.param(8, marks=QUICK), pytest.param(128, marks=FULL)])
def test_resnet(
    energy: EnergyFixture, decomposed: Callable[..., ConvLayer], layer: str, batch: int, device: str
) -> None:
    """The whole network on 32×32 images, with one layer in factors."""
    model = copy.deepcopy(_pretrained())
    model.set_submodule(layer, decomposed(_conv(layer)))
    energy.extra.update(study="network", layer=layer)
    dense, other = _compare(energy, _pretrained(), model, _batch(device, batch, 3, 32, 32))
    assert other.shape == dense.shape
    assert other.isfinite().all()


@pytest.mark.parametrize("layer", [name for name in LAYERS if "downsample" not in name])
@pytest.mark.parametrize("batch", [pytest.param(2, marks=QUICK), pytest.param(8, marks=FULL)])
def test_trained_layer(
    energy: EnergyFixture, decomposed: Callable[..., ConvLayer], layer: str, batch: int, device: str
) -> None:
    """A 3×3 layer alone, at the 224×224 that it was trained for, to set energy against error."""
    conv = _conv(layer)
    size = 56 * 64 // conv.in_channels
    energy.extra.update(study="trained", layer=layer)
    _check_layer(
        energy, conv, decomposed(conv), _batch(device, batch, conv.in_channels, size, size)
    )
