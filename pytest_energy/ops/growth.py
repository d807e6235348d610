"""How a cost grows with a size."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

from ..instruments.ops.tally import Tally
from ..text.console import for_console

_SLACK = 0.1


@dataclass(frozen=True)
class Growth:
    """What `fit_growth` found: at the larger sizes, about ``coefficient × size ** exponent``.

    `costs` has the cost that was found at each size.
    """

    exponent: float
    coefficient: float
    degree: int | None
    """Where the costs lie exactly on a polynomial, with a point to spare, its degree."""
    costs: dict[float, float]

    def at_most(self, exponent: float) -> bool:
        """Whether the cost grows no faster than ``size ** exponent``.

        The degree decides if there is one, since it sees a cubic term however small that still is.
        Otherwise the fitted exponent does, with 0.1 to spare.
        """
        return (
            self.exponent <= exponent + _SLACK if self.degree is None else self.degree <= exponent
        )

    def __str__(self) -> str:
        exact = "" if self.degree is None else f", exactly a polynomial of degree {self.degree}"
        return for_console(f"about {self.coefficient:.3g} × n^{self.exponent:.2f}{exact}")


def fit_growth(cost: Callable[[int], float | Tally], sizes: Iterable[int]) -> Growth:
    """Find how a cost grows with a size, so that a test can assert its complexity.

    Args:
        cost: Called once with each size. It gives a number above zero, or the counts from
            `count_ops`, of which the operations are taken.
        sizes: Three or more. Proving a polynomial of degree d takes d + 2.

    Example:
        >>> growth = fit_growth(lambda n: 3 * n * n + n, [8, 16, 32, 64])
        >>> growth.degree, growth.at_most(2), growth.at_most(1)
        (2, True, False)
    """
    ordered = sorted({_builtin(size) for size in sizes})
    if len(ordered) < 3 or ordered[0] <= 0:
        raise ValueError(f"fit_growth needs three or more sizes above zero, not {ordered}")
    costs: dict[float, float] = {}
    for size in ordered:
        value = found.operations if isinstance(found := cost(size), Tally) else _builtin(found)
        if not isinstance(value, int | float) or not 0 < value < math.inf:
            raise ValueError(f"the cost at size {size} must be a number above zero, not {value!r}")
        costs[size] = value
    upper = ordered[(len(ordered) - 1) // 2 :]
    slope, intercept = statistics.linear_regression(
        [math.log(size) for size in upper], [math.log(costs[size]) for size in upper]
    )
    return Growth(slope, math.exp(intercept), _degree(costs), costs)


def _builtin(value: Any) -> Any:
    """NumPy's integers would overflow in the exact arithmetic."""
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) else value


def _degree(costs: dict[float, float]) -> int | None:
    sizes, differences = list(map(Fraction, costs)), list(map(Fraction, costs.values()))
    for order in range(1, len(sizes)):
        differences = [
            (differences[i + 1] - differences[i]) / (sizes[i + order] - sizes[i])
            for i in range(len(differences) - 1)
        ]
        if not any(differences):
            return order - 1
    return None
