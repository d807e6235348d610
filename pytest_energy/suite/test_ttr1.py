"""TTr1 of a noisy tensor of rank 5: directly, and from replicas at each compression ratio."""

from functools import cache, partial
from typing import Any

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import BUDGETED, require

require("torch", "tqdm")

import torch

from pytest_energy.suite._beside import Beside
from pytest_energy.suite._layers import GPUS
from pytest_energy.workloads.ttr1 import parallel_ttr1, ttr1

SIZE, RANK, NOISE = 120, 5, 0.01
COMPRESSED = [
    (scheme, compression, ratio)
    for scheme, ratios in (("cubes", (0.2, 0.3)), ("modes", (0.3, 0.5)))
    for compression in ("gaussian", "sketch")
    for ratio in ratios
]


@cache
def _tensor() -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    x = torch.einsum("ir,jr,kr->ijk", *torch.randn(3, SIZE, RANK, generator=generator))
    return x + NOISE * x.std() * torch.randn(x.shape, generator=generator)


# Not counted: SVDs are most of the work, and the counter has no rule for them.
@pytest.mark.energy(
    min_time=0.1, relative_to={"method": "direct", "compression": None, "ratio": 1.0}
)
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("device", [pytest.param("cpu", marks=BUDGETED), *GPUS])
@pytest.mark.parametrize(("method", "compression", "ratio"), [("direct", None, 1.0), *COMPRESSED])
def test_ttr1(
    energy: EnergyFixture, beside: Beside, method: str, compression: str, ratio: float, device: str
) -> None:
    x = _tensor().to(device)
    if method == "direct":
        result = beside(ttr1, x, RANK)
    else:
        options: Any = {"scheme": method, "compression": compression, "size": round(ratio * SIZE)}
        result = beside(partial(parallel_ttr1, progress=False, **options), x, RANK)
    energy.extra["error"] = error = float((result.to_tensor() - x).norm() / x.norm())

    assert error < 1.05 * NOISE
