"""How to fold a weight, and the ranks that keep a given share of its entries."""

from math import prod

import torch
from torch import Tensor

from pytest_energy.workloads.factors._factors import within
from pytest_energy.workloads.linear._factors import Shape, factor_shapes

_GROUPS = (4, 2, 3, 5, 7)
"""Few, since the folded side's factor is shared by the groups but multiplied once for each."""


def foldings(method: str, outs: int, ins: int) -> list[Shape]:
    """The modes that a weight can be given, best first. The last, one group, fits any size."""
    if method == "svd":
        return [(outs, ins)]
    of_output = [(n, outs // n, ins) for n in _GROUPS if outs % n == 0 and outs > n]
    if method == "tt":
        return [*of_output, (1, outs, ins)]
    of_input = [(outs, n, ins // n) for n in _GROUPS if ins % n == 0 and ins > n]
    # Folding the narrow side keeps the operations closest to the number of parameters.
    return [*(of_output + of_input if outs < ins else of_input + of_output), (outs, 1, ins)]


def single_rank(method: str, outs: int, ins: int, ratio: float) -> tuple[Shape, int]:
    """For CP, TT and SVD: the modes of the first folding that meets the ratio, and its rank."""
    choices = foldings(method, outs, ins)
    each = torch.tensor([sum(map(prod, factor_shapes(method, m, (1,)))) for m in choices])
    ranks = (int(ratio * outs * ins + 1e-9) // each).clamp_min(1)
    best = int(within((ranks * each).double(), outs * ins, ratio + 1e-12).nonzero()[0])
    return choices[best], int(ranks[best])


def tucker_ranks(
    whole: int, groups: int, width: int, ratio: float, captured: Tensor | None = None
) -> tuple[int, int, int]:
    """The ranks of the side left whole, of the groups, and within a group.

    Args:
        captured: At [a - 1, b - 1, c - 1], how much of the weight the ranks (a, b, c) keep.
            Without it every direction counts the same, as in a random weight.
    """
    total = whole * groups * width
    b, c = torch.cartesian_prod(torch.arange(1, groups + 1), torch.arange(1, width + 1)).T
    rest, each = groups * b + width * c, whole + b * c
    a = ((int(ratio * total) - rest) // each).clamp(1, min(whole, groups * width))
    scores = (a * b * c).double() if captured is None else captured[a - 1, b - 1, c - 1]
    best = scores.where(within((rest + a * each).double(), total, ratio), -1).argmax()
    return int(a[best]), int(b[best]), int(c[best])


def plain_ranks(method: str, outs: int, ins: int, ratio: float) -> tuple[Shape, Shape]:
    """The modes and ranks for a weight of which only the shape is known."""
    if method != "tucker":
        modes, rank = single_rank(method, outs, ins, ratio)
        return modes, (rank,)
    modes = foldings(method, outs, ins)[0]
    if modes[0] == outs:
        return modes, tucker_ranks(outs, modes[1], modes[2], ratio)
    whole, groups, width = tucker_ranks(ins, modes[0], modes[1], ratio)
    return modes, (groups, width, whole)
