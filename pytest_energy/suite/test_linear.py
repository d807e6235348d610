"""A transformer's linear layer, dense beside CP, Tucker, TT and SVD layers, in both engines.

It is the layer that widens in a feed-forward block, at BERT-mini's size, on a text of 128 tokens.
"""

from typing import cast

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import require

require("torch", "tensorly", "tltorch")

from torch import Tensor, nn

from pytest_energy.suite._beside import Beside
from pytest_energy.suite._layers import (
    BESIDE_DENSE,
    DEVICES,
    LAYERS,
    RATIOS,
    Forward,
    check_forward,
    check_training_step,
    seeded,
)
from pytest_energy.workloads.linear import random_linear

IN_FEATURES = 256
OUT_FEATURES = 1024
TOKENS = 128

SVD = [("lean", "svd", ratio) for ratio in RATIOS]  # TensorLy-Torch has no such layer

pytestmark = [
    pytest.mark.energy(ops=True, min_time=0.05, relative_to=BESIDE_DENSE),
    pytest.mark.usefixtures("threads"),
    pytest.mark.parametrize(("engine", "method", "ratio"), [*LAYERS, *SVD]),
    pytest.mark.parametrize("device", DEVICES),
]


def _case(
    energy: EnergyFixture, engine: str, method: str, ratio: float
) -> tuple[nn.Module, Forward, Tensor]:
    """The layer, the dense product that it must equal, and a batch."""
    layer = random_linear(
        method,
        ratio,
        in_features=IN_FEATURES,
        out_features=OUT_FEATURES,
        engine="lean" if method == "dense" else engine,
    )
    energy.extra["kept"] = layer.kept
    batch = seeded(1, TOKENS, IN_FEATURES)
    return layer, lambda x: nn.functional.linear(x, cast(Tensor, layer.weight)), batch


def test_forward(
    energy: EnergyFixture, beside: Beside, engine: str, method: str, ratio: float, device: str
) -> None:
    check_forward(beside, *_case(energy, engine, method, ratio), device)


def test_training_step(
    energy: EnergyFixture, beside: Beside, engine: str, method: str, ratio: float, device: str
) -> None:
    check_training_step(beside, *_case(energy, engine, method, ratio), device)
