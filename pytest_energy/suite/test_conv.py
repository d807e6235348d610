"""A dense convolution beside CP, Tucker and TT layers, in TensorLy-Torch and in the lean engine.

The layer is one of those in D. Breen, "Towards Sustainable CNNs: Tensor Decompositions for Green
AI solutions" (MSc thesis, TU Delft, 2024).
"""

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import require

require("torch", "tensorly", "tltorch")

import torch
from torch import Tensor, nn

from pytest_energy.suite._beside import Beside
from pytest_energy.suite._layers import (
    BESIDE_DENSE,
    DEVICES,
    FACTORIZED,
    LAYERS,
    Forward,
    check_forward,
    check_training_step,
    seeded,
)
from pytest_energy.workloads.conv import random_layer
from pytest_energy.workloads.factors._backend import import_tltorch, torch_backend

FEATURE_SIZE = 4
INFERENCE = {"in_channels": 384, "out_channels": 512, "batch_size": 128}
# Smaller, since a step costs about three forward passes.
TRAINING = {"in_channels": 96, "out_channels": 128, "batch_size": 32}


def _case(
    energy: EnergyFixture, engine: str, method: str, ratio: float,
    *, in_channels: int, out_channels: int, batch_size: int,
) -> tuple[nn.Module, Forward, Tensor]:  # fmt: skip
    """The layer, the dense convolution that it must equal, and a batch."""
    layer = random_layer(
        method,
        ratio,
        in_channels=in_channels,
        out_channels=out_channels,
        engine=engine,
        input_size=FEATURE_SIZE,
        tune=False,  # a plan chosen by timing could hold other memory in the next run
    )
    energy.extra["kept"] = layer.kept
    batch = seeded(batch_size, in_channels, FEATURE_SIZE, FEATURE_SIZE)
    return layer, lambda x: torch.conv2d(x, layer.kernel(), padding=1), batch


@pytest.mark.energy(ops=True, min_time=0.05, relative_to=BESIDE_DENSE)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("engine", "method", "ratio"), LAYERS)
def test_forward(
    energy: EnergyFixture, beside: Beside, threads: int,
    engine: str, method: str, ratio: float, device: str,
) -> None:  # fmt: skip
    check_forward(beside, *_case(energy, engine, method, ratio, **INFERENCE), device)


@pytest.mark.energy(ops=True, min_time=0.05, relative_to=BESIDE_DENSE)
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("engine", "method", "ratio"), LAYERS)
def test_training_step(
    energy: EnergyFixture, beside: Beside, threads: int,
    engine: str, method: str, ratio: float, device: str,
) -> None:  # fmt: skip
    check_training_step(beside, *_case(energy, engine, method, ratio, **TRAINING), device)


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
