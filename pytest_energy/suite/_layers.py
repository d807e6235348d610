"""What the benchmarks of convolutions and of linear layers share: the cases and their checks."""

from collections.abc import Callable

import pytest
import torch
from torch import Tensor, nn

from pytest_energy.suite._beside import Beside
from pytest_energy.suite._needs import BUDGETED, COUNTED

RATIOS = (0.1, 0.25, 0.5, 0.75, 0.9)
FACTORIZED = [(method, ratio) for method in ("cp", "tucker", "tt") for ratio in RATIOS]
# Each is an engine, a method and a ratio.
LAYERS = [
    pytest.param("torch", "dense", 1.0, id="dense-1.0"),
    *((engine, *layer) for layer in FACTORIZED for engine in ("tltorch", "lean")),
]
BESIDE_DENSE = {"engine": "torch", "method": "dense", "ratio": 1.0}
GPUS = ["cuda"] if torch.cuda.is_available() else []
DEVICES = [pytest.param("cpu", marks=[COUNTED, BUDGETED]), *GPUS]

# cuDNN convolves in TF32 by default, which rounds the inputs of every stage to 10 bits. That is
# what users run, so it stays on, and the check makes room for it.
_MAX_RELATIVE_ERROR = {"cpu": 1e-4, "cuda": 1e-2}

Forward = Callable[[Tensor], Tensor]


def seeded(*shape: int, seed: int = 1) -> Tensor:
    """The same random numbers in every run, whatever torch's global state is."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def assert_close(found: Tensor, expected: Tensor) -> None:
    assert found.shape == expected.shape
    relative_error = float((found.cpu() - expected).norm() / expected.norm())
    assert relative_error < _MAX_RELATIVE_ERROR[found.device.type]


def training_step(
    forward: Forward, layer: nn.Module, batch: Tensor, upstream: Tensor
) -> list[Tensor]:
    """A forward and a backward pass: the output, then the gradients of the batch and the weights.

    `upstream` is the gradient of the output, as the next layer would hand it back. Nothing is
    accumulated or updated, so every call does the same work.
    """
    batch = batch.detach().requires_grad_()
    output = forward(batch)
    return [output.detach(), *torch.autograd.grad(output, [batch, *layer.parameters()], upstream)]


def check_forward(
    beside: Beside, layer: nn.Module, dense: Forward, batch: Tensor, device: str
) -> None:
    """Benchmark `layer` at inference. `dense` runs first, on the CPU, and owes nothing to TF32."""
    with torch.no_grad():
        expected = dense(batch)
        assert_close(beside(layer.to(device), batch.to(device)), expected)


def check_training_step(
    beside: Beside, layer: nn.Module, dense: Forward, batch: Tensor, device: str
) -> None:
    """Benchmark a training step. `dense` must rebuild the weight from the factors each time."""
    with torch.no_grad():
        upstream = seeded(*dense(batch).shape, seed=2)
    expected = training_step(dense, layer, batch, upstream)
    layer.to(device)
    found = beside(training_step, layer, layer, batch.to(device), upstream.to(device))
    for pair in zip(found, expected, strict=True):
        assert_close(*pair)
