"""The network of Dabbagh et al., "A Design Methodology for Energy Aware Neural Networks"."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from pytest_energy.ops import count_ops

_REACH = 10


def kernel_counts(inputs: int, hidden: int, outputs: int) -> dict[str, int]:
    """The scalar operations of one `Network.step`, by kind, for layers of these sizes.

    They are the paper's equations 3 to 7, with equation 3 as its table 3 sums.

    Example:
        >>> kernel_counts(2, 3, 2)
        {'mul': 49, 'add': 35, 'sub': 5, 'div': 3, 'exp': 3}
    """
    first, second = inputs * hidden, hidden * outputs
    return {
        "mul": 2 * first + 3 * second + 5 * hidden + inputs + outputs,
        "add": 2 * first + 3 * second + hidden + outputs,
        "sub": hidden + outputs,
        "div": hidden,
        "exp": hidden,
    }


@cache
def _tables(dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    wholes = [math.exp(whole) for whole in range(-_REACH, _REACH + 1)]
    quarters = [math.exp(quarter / 4) for quarter in range(-3, 4)]
    return torch.tensor(wholes, dtype=dtype, device=device), torch.tensor(
        quarters, dtype=dtype, device=device
    )


def _floating(x: Tensor) -> Tensor:
    return x if x.is_floating_point() else x.to(torch.get_default_dtype())


def table_exp(x: Tensor) -> Tensor:
    """exp from tables of 21 and 7 entries, at the nearest quarter. Beyond ±10 it stays level."""
    x = _floating(x)
    wholes, quarters = _tables(x.dtype, x.device)
    nearest = (x * 4).round().clamp(-4 * _REACH, 4 * _REACH)
    whole = (nearest * 0.25).trunc()
    rows = torch.stack([whole + _REACH, nearest.sub(whole, alpha=4) + 3]).nan_to_num().long()
    return torch.where(x.isnan(), x, wholes[rows[0]] * quarters[rows[1]])


class Network:
    """One layer of sigmoids and a linear output, trained on one tuple at a time.

    Args:
        inputs, hidden, outputs: The neurons of each layer.
        rate: The learning rate.
        exp: The exponential inside the sigmoid, such as `table_exp`.
        seed: Of the first weights, which lie between −1 and 1.
    """

    def __init__(
        self,
        inputs: int = 2,
        hidden: int = 3,
        outputs: int = 2,
        *,
        rate: float = 0.05,
        exp: Callable[[Tensor], Tensor] = torch.exp,
        seed: int = 0,
    ) -> None:
        if min(inputs, hidden, outputs) < 1:
            raise ValueError(f"each layer needs a neuron or more, not {inputs}-{hidden}-{outputs}")
        generator = torch.Generator().manual_seed(seed)
        shapes = (inputs, hidden), (1, hidden), (hidden, outputs), (1, outputs)
        self.w1, self.b1, self.w2, self.b2 = (
            torch.rand(shape, generator=generator) * 2 - 1 for shape in shapes
        )
        self.rate, self.exp = rate, exp

    def _hidden(self, x: Tensor) -> Tensor:
        # Not 1 / (...), for which torch takes the reciprocal and then multiplies it by 1.
        return torch.reciprocal(1 + self.exp(-(x @ self.w1 + self.b1)))

    def __call__(self, x: Tensor) -> Tensor:
        return self._hidden(x) @ self.w2 + self.b2

    def step(self, x: Tensor, desired: Tensor) -> Tensor:
        """Learn from one tuple, line by line as in table 3. Gives the error before it."""
        x = x.reshape(1, -1)
        y = self._hidden(x)
        error = desired - (y @ self.w2 + self.b2)
        delta = (error @ self.w2.T) * (y * (1 - y))
        self.w1 += (self.rate * x.T) @ delta
        self.b1 += self.rate * delta
        self.w2 += (self.rate * y.T) @ error
        self.b2 += self.rate * error
        return error

    def mse(self, x: Tensor, desired: Tensor) -> float:
        """The mean squared error over tuples, which are the rows of `x` and `desired`."""
        return float((self(x) - desired).square().mean())


def min_max(x: Tensor) -> Tensor:
    """Each column scaled to [0, 1]. A constant column becomes 0."""
    x = _floating(x)
    low, high = torch.aminmax(x, dim=0)
    return (x - low) / (high - low).clamp_min(torch.finfo(x.dtype).tiny)


def sample_task(top: float = 20.0, tuples: int = 400, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Two attributes from 0 to `top`, and two smooth targets. The paper does not give its data.

    Gives `x` and `desired` for `train`, each with `tuples` rows, drawn from `seed`.
    """
    unit = torch.rand(tuples, 2, generator=torch.Generator().manual_seed(seed))
    a, b = unit.T
    return unit * top, torch.stack([4 * torch.sin(2 * a) - 3 * b, 3 * a * a + 4 * b], dim=1)


@dataclass(frozen=True)
class Training:
    """What `train` gives: the last `mse`, whether it `reached` the threshold, and the costs."""

    iterations: int
    mse: float
    reached: bool
    training_cost: float
    """Of the iterations. As in the paper, checking the error is left out."""
    normalising_cost: float

    @property
    def cost(self) -> float:
        """Of training and normalising together, in the units of the weights."""
        return self.training_cost + self.normalising_cost


def train(
    network: Network,
    x: Tensor,
    desired: Tensor,
    *,
    threshold: float = 0.8,
    normalise: bool = False,
    max_iterations: int = 10_000,
    check_every: int = 10,
    weights: Mapping[str, float] | None = None,
) -> Training:
    """Go round the tuples until the mean squared error over all of them is below `threshold`.

    Args:
        network: It is trained in place.
        x: A row of inputs for each tuple.
        desired: A row of outputs for each tuple.
        normalise: Scale `x` first. The network then expects inputs scaled as ``min_max(x)`` is.
        max_iterations: The most steps, of one tuple each.
        check_every: The steps between two checks of the error.
        weights: What each kind of operation costs, as in `Tally.cost`.

    Example:
        >>> train(Network(), *sample_task(), normalise=True).reached
        True
    """
    expected = (len(x), len(network.w1)), (len(x), network.w2.shape[1])
    if not len(x) or (x.shape, desired.shape) != expected:
        raise ValueError(f"x and desired need the shapes {expected}, not {x.shape, desired.shape}")
    if check_every < 1:
        raise ValueError(f"check_every must be 1 or more, not {check_every!r}")
    x, desired = x.to(network.w1.dtype), desired.to(network.w1.dtype)
    with count_ops() as scaling:
        x = min_max(x) if normalise else x
    done, step_cost = 0, 0.0
    while (mse := network.mse(x, desired)) >= threshold and done < max_iterations:
        if not done:
            with count_ops() as first:
                network.step(x[0], desired[0])
            done, step_cost = 1, first.cost(weights).total
        for done in range(done + 1, min(done + check_every, max_iterations) + 1):  # noqa: B020
            network.step(x[(done - 1) % len(x)], desired[(done - 1) % len(x)])
    return Training(done, mse, mse < threshold, done * step_cost, scaling.cost(weights).total)
