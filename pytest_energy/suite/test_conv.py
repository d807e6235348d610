"""A dense convolution beside CP, Tucker and TT layers, in TensorLy-Torch and in the lean engine.

The layer is one of those in D. Breen, "Towards Sustainable CNNs: Tensor Decompositions for Green
AI solutions" (MSc thesis, TU Delft, 2024).
"""

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import COUNTED, require

require("torch", "tensorly", "tltorch")

import torch

from pytest_energy.workloads.conv import random_layer
from pytest_energy.workloads.conv._backend import import_tltorch, torch_backend

IN_CHANNELS = 384
OUT_CHANNELS = 512
BATCH_SIZE = 128
FEATURE_SIZE = 4

FACTORIZED = [
    (method, ratio) for method in ("cp", "tucker", "tt") for ratio in (0.1, 0.25, 0.5, 0.75, 0.9)
]
DEVICES = [pytest.param("cpu", marks=COUNTED), *["cuda"] * torch.cuda.is_available()]

# cuDNN convolves in TF32 by default, which rounds the inputs of every stage to 10 bits. That is
# what users run, so it stays on, and the check makes room for it.
MAX_RELATIVE_ERROR = {"cpu": 1e-4, "cuda": 1e-2}


@pytest.mark.energy(ops=True, relative_to={"engine": "torch", "method": "dense", "ratio": 1.0})
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("engine", "method", "ratio"),
    [
        pytest.param("torch", "dense", 1.0, id="dense-1.0"),
        *((engine, *layer) for layer in FACTORIZED for engine in ("tltorch", "lean")),
    ],
)
def test_forward(
    energy: EnergyFixture, threads: int, engine: str, method: str, ratio: float, device: str
) -> None:
    channels = {"in_channels": IN_CHANNELS, "out_channels": OUT_CHANNELS}
    layer = random_layer(method, ratio, **channels, engine=engine, input_size=FEATURE_SIZE)
    batch = torch.randn(
        (BATCH_SIZE, IN_CHANNELS, FEATURE_SIZE, FEATURE_SIZE),
        generator=torch.Generator().manual_seed(1),
    )
    with torch.no_grad():
        # Still on the CPU, so that the reference owes nothing to TF32.
        expected = torch.nn.functional.conv2d(batch, layer.kernel(), padding=1)
        energy.extra["kept"] = layer.kept
        output = energy(layer.to(device), batch.to(device))

    assert output.shape == (BATCH_SIZE, OUT_CHANNELS, FEATURE_SIZE, FEATURE_SIZE)
    relative_error = float((output.cpu() - expected).norm() / expected.norm())
    assert relative_error < MAX_RELATIVE_ERROR[device]


# TensorLy warns when one Tucker rank exceeds the product of the others, and still keeps the rank.
@pytest.mark.filterwarnings("ignore:Trying to compute SVD with n_eigenvecs")
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize(("method", "ratio"), FACTORIZED)
def test_ranks_match_from_conv(method: str, ratio: float) -> None:
    """The layers above are only as good as their ranks, which a new TensorLy could change."""
    # Small enough to decompose at once, and wide enough that TT's ranks are clipped.
    layer = random_layer(method, ratio, in_channels=24, out_channels=32, engine="tltorch")
    tltorch = import_tltorch()
    with torch_backend(), torch.random.fork_rng(devices=[]):
        decomposed = tltorch.FactorizedConv.from_conv(
            torch.nn.Conv2d(24, 32, 3, padding=1, bias=False),
            rank=ratio,
            factorization=method,
            implementation="factorized",
            # Further iterations change the factors' values, not their shapes.
            decomposition_kwargs={"n_iter_max": 1, "init": "random", "random_state": 0},
        )

    shapes = [tuple(factor.shape) for factor in layer.parameters()]
    assert shapes == [tuple(factor.shape) for factor in decomposed.parameters()]
