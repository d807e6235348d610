"""The experiments of Dabbagh et al., "A Design Methodology for Energy Aware Neural Networks"."""

from collections.abc import Callable
from functools import partial

import pytest

from pytest_energy import EnergyFixture
from pytest_energy.suite._needs import BUDGETED, COUNTED, require

require("torch")

import torch

from pytest_energy.ops import count_ops
from pytest_energy.suite._beside import Beside
from pytest_energy.workloads import backprop

pytestmark = [pytest.mark.usefixtures("threads"), pytest.mark.energy(min_time=0.1)]
EXPONENTIALS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "exact": torch.exp,
    "tables": backprop.table_exp,
}


@BUDGETED
@COUNTED
@pytest.mark.parametrize("neurons", [(2, 3, 2), (256, 512, 10)], ids=["2-3-2", "256-512-10"])
def test_iteration(energy: EnergyFixture, beside: Beside, neurons: tuple[int, int, int]) -> None:
    network = backprop.Network(*neurons, rate=1e-4)
    x, desired = torch.full((neurons[0],), 0.01), torch.ones(neurons[2])
    with count_ops() as ops:
        network.step(x, desired)
    energy.extra["cost"] = ops.cost().total
    beside(network.step, x, desired)

    assert ops.kernels == backprop.kernel_counts(*neurons)


@BUDGETED
@COUNTED
@pytest.mark.energy(relative_to={"exp": "exact"})
@pytest.mark.parametrize("exp", EXPONENTIALS)
def test_exponential(energy: EnergyFixture, beside: Beside, exp: str) -> None:
    x = torch.linspace(-10, 10, 100_000)
    error = float((beside(EXPONENTIALS[exp], x) / x.exp() - 1).abs().mean())
    network, task = backprop.Network(exp=EXPONENTIALS[exp]), backprop.sample_task(top=1)
    trained = backprop.train(network, *task, threshold=0, max_iterations=4000, check_every=4000)
    energy.extra.update(relative_error=error, trained_mse=trained.mse)

    assert error == pytest.approx(0.0627 if exp == "tables" else 0, abs=0.002)
    assert trained.mse < 0.1


def _ten_steps(network: backprop.Network, x: torch.Tensor, desired: torch.Tensor) -> None:
    for row in range(10):
        network.step(x[row], desired[row])
    network.mse(x, desired)


@BUDGETED
def test_training_loop(energy: EnergyFixture, beside: Beside) -> None:
    """What each iteration of `test_training` takes, with its share of the checks."""
    x, desired = backprop.sample_task()
    ten_steps = beside.reference(_ten_steps, backprop.Network(), backprop.min_max(x), desired)

    def reference() -> None:
        with count_ops():  # as training does, to tell what it has cost
            backprop.min_max(x)
        with count_ops():
            backprop.Network().step(x[0], desired[0])
        for _ in range(50):
            ten_steps()

    train = partial(backprop.train, normalise=True, threshold=0, max_iterations=500)
    result = energy.benchmark(lambda: train(backprop.Network(), x, desired), reference=reference)

    assert result.value.iterations == 500


# On raw inputs training is chaotic: rounding, which differs between processors, can double the
# iterations. So this has neither counts nor a reference, and it trains several networks.
@pytest.mark.energy(relative_to={"inputs": "raw"})
@pytest.mark.parametrize("inputs", ["raw", "normalised"])
def test_training(energy: EnergyFixture, inputs: str) -> None:
    x, desired = backprop.sample_task()
    train = partial(backprop.train, normalise=inputs == "normalised", max_iterations=100_000)
    results = energy(lambda: [train(backprop.Network(seed=seed), x, desired) for seed in range(3)])
    energy.extra.update(
        iterations=sum(result.iterations for result in results),
        cost=sum(result.cost for result in results),
    )

    assert all(result.reached for result in results)
