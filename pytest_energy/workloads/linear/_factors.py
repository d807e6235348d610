"""A linear layer's weight in factors.

A matrix has two modes, and with two CP, Tucker and TT are all the SVD. So one side is *folded*:
its features are read as a few groups of equal size, which makes a third mode.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

from torch import Tensor

METHODS = ("cp", "tucker", "tt", "svd")

Shape = tuple[int, ...]


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be 'cp', 'tucker', 'tt' or 'svd', not {method!r}")


def factor_shapes(method: str, modes: Shape, ranks: Sequence[int]) -> list[Shape]:
    """`modes` are (groups, out ÷ groups, in) or, except for TT, (out, groups, in ÷ groups)."""
    if method == "svd":
        return [(modes[0], ranks[0]), (ranks[0], modes[-1])]
    if method == "cp":
        return [(size, ranks[0]) for size in modes]
    if method == "tucker":
        return [tuple(ranks), *zip(modes, ranks, strict=True)]
    # The first core takes the whole input, since TensorLy-Torch contracts from left to right.
    return [(1, modes[0], modes[2], ranks[0]), (ranks[0], modes[1], 1, 1)]


def _each(matrix: Tensor, stack: Tensor) -> Tensor:
    """`matrix @ stack`, without the two copies that torch makes for it in training."""
    return matrix.expand(len(stack), -1, -1).bmm(stack)


@dataclass(frozen=True)
class Factors:
    """The factors of a weight, whose `shape` (out, in) tells which side was folded."""

    method: str
    tensors: Sequence[Tensor]
    """In the order and the shapes of `factor_shapes`, which are TensorLy-Torch's."""
    shape: tuple[int, int]

    @property
    def modes(self) -> Shape:
        first, last = self.tensors[0], self.tensors[-1]
        if self.method == "svd":
            return first.shape[0], last.shape[1]
        if self.method == "tt":
            return first.shape[1], last.shape[1], first.shape[2]
        return tuple(factor.shape[0] for factor in self.tensors[-3:])

    @property
    def ranks(self) -> tuple[int, ...]:
        first = self.tensors[0]
        return tuple(first.shape) if self.method == "tucker" else (first.shape[-1],)

    @property
    def kept(self) -> float:
        return sum(factor.numel() for factor in self.tensors) / prod(self.shape)

    @property
    def folds_output(self) -> bool:
        return self.method == "tt" or self.modes[0] != self.shape[0]

    def fit(self) -> bool:
        """Whether the tensors agree with each other, and give a weight of this shape."""
        dimensions = {"svd": [2, 2], "cp": [2, 2, 2], "tucker": [3, 2, 2, 2], "tt": [4, 4]}
        if [factor.ndim for factor in self.tensors] != dimensions[self.method]:
            return False
        cut = 2 if self.folds_output else 1
        return (
            (prod(self.modes[:cut]), prod(self.modes[cut:])) == self.shape
            and min(self.ranks) > 0
            and [tuple(factor.shape) for factor in self.tensors]
            == factor_shapes(self.method, self.modes, self.ranks)
        )

    @property
    def macs(self) -> int:
        """Of the two products of `matrices`, for one row of input."""
        outs, ins = self.shape
        if self.method == "tt":
            return self.ranks[0] * (self.modes[0] * ins + outs)
        return self.ranks[-1 if self.folds_output else 0] * (outs + ins)

    def dense_pays(self, rows: int) -> bool:
        """Whether multiplying the weight out for one call of that many rows is the cheaper way."""
        entries = prod(self.shape)
        return (self.macs - entries) * rows > self.ranks[-1 if self.folds_output else 0] * entries

    def matrices(self) -> tuple[Tensor, Tensor]:
        """Two weights to apply in turn. TT's second applies to each group of the first's output."""
        if self.method == "svd":
            return self.tensors[1], self.tensors[0]
        if self.method == "tt":
            first, second = self.tensors
            return first.squeeze(0).transpose(0, 1).flatten(1).T, second.flatten(1).T
        a, b, c = self.tensors[-3:]
        if self.method == "cp" and self.folds_output:
            return c.T, (a[:, None] * b).flatten(0, 1)
        if self.method == "cp":
            return (b[:, None] * c).flatten(0, 1).T, a
        core = self.tensors[0]
        if self.folds_output:
            return c.T, _each(b, (a @ core.flatten(1)).view(-1, *core.shape[1:])).flatten(0, 1)
        return (_each(b, core) @ c.T).flatten(1), a

    def matrices_for_one_call(self, rows: int) -> tuple[Tensor, ...]:
        """As `matrices`, but Tucker's stay three where few rows do not pay for contracting them."""
        if self.method != "tucker":
            return self.matrices()
        core, a, b, c = self.tensors
        groups, within, whole = (a, b, c) if self.folds_output else (b, c, a)
        features, rank, narrow = len(groups) * len(within), whole.shape[1], within.shape[1]
        extra_macs = (features + len(groups) * rank) * narrow - features * rank
        if extra_macs * rows >= features * rank * narrow:
            return self.matrices()
        if self.folds_output:
            return c.T, (a @ core.flatten(1)).view(-1, rank), b
        return c.T, _each(b, core).flatten(1), a

    def weight(self) -> Tensor:
        first, second = self.matrices()
        if self.method == "tt":
            return (second @ first.reshape(self.modes[0], -1, self.shape[1])).flatten(0, 1)
        return second @ first

    def error(self, weight: Tensor) -> float:
        scale = float(weight.abs().max())  # squares of the entries themselves could overflow
        if not scale:
            return 0.0
        return float(((self.weight() - weight) / scale).norm() / (weight / scale).norm())
