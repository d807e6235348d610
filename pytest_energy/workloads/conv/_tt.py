"""A kernel as a tensor train, and the ranks that lose least at a given size."""

import torch
from torch import Tensor

from pytest_energy.workloads.factors._factors import Factors, leading, within

_MOST_SCORED = 4000
_SWEEPS = 2
_SHRINKINGS = (1.0, 0.85, 0.7)


def _fit(train: Tensor, basis: Tensor, ranks: tuple[int, ...], sweeps: int) -> Factors:
    """TT-SVD, and then sweeps that choose each basis again in the light of the others."""
    ins, height, width, outs = train.shape
    first, middle, last = ranks
    basis = basis[:, :first]
    seen = None
    for sweep in range(sweeps + 1):
        matrix = (basis.T @ train.flatten(1)).view(first * height, width * outs)
        target = matrix if seen is None else (basis.T @ seen.flatten(1)).view(first * height, -1)
        left = leading(target, middle)
        rest = (left.T @ matrix).view(middle * width, outs)
        out = leading(rest.T, last)
        right = rest @ out
        if sweep < sweeps:
            seen = train @ out
            span = torch.linalg.qr(right.view(middle, -1).T).Q
            basis = leading((seen.view(ins * height, -1) @ span).view(ins, -1), first)
    cores = basis, left.view(first, height, middle), right.view(middle, width, last), out.T
    return Factors("tt", [core.contiguous() for core in cores])


def _best_ranks(train: Tensor, basis: Tensor, ratio: float) -> list[tuple[int, ...]]:
    ins, height, width, outs = train.shape
    first, last = torch.cartesian_prod(torch.arange(1, ins + 1), torch.arange(1, outs + 1)).T
    ends, each = ins * first + outs * last, height * first + width * last
    middle = ((int(ratio * train.numel()) - ends) // each).clamp_min(1)
    middle = torch.minimum(middle, torch.minimum(first * height, last * width))
    choices = torch.stack([first, middle, last], dim=1)[last <= middle * width]
    entries = (ends + middle * each)[last <= middle * width]
    choices = choices[within(entries, train.numel(), ratio)]
    generator = torch.Generator().manual_seed(0)
    choices = choices[torch.randperm(len(choices), generator=generator)[:_MOST_SCORED]]
    # A term of the middle SVD counts by the share of each of its sides that the outer ranks keep.
    core = (basis.T @ train.flatten(1)).view(train.shape) @ leading(train.flatten(0, 2).T)
    matrix = core.view(ins * height, width * outs)
    left = leading(matrix, int(choices[:, 1].max()))
    kept_left = left.square().view(ins, height, -1).sum(1).cumsum(0).cpu()
    kept_right = (matrix.T @ left).square().view(width, outs, -1).sum(0).cumsum(0).cpu()
    terms = torch.arange(left.shape[1]) < choices[:, 1:2]
    scores = (kept_left[choices[:, 0] - 1] * kept_right[choices[:, 2] - 1] * terms).sum(1)
    # Fitted bases keep more than these fixed ones do, so smaller outer ranks are tried as well.
    outer = choices[:, 0] + choices[:, 2]
    limits = (share * float(outer[scores.argmax()]) for share in _SHRINKINGS)
    picks = (scores.where(outer <= limit, -1).argmax() for limit in limits if outer.min() <= limit)
    return list(dict.fromkeys(tuple(choices[pick].tolist()) for pick in picks))


def decompose_tt(
    kernel: Tensor, ranks: tuple[int, ...] | None, ratio: float, iterations: int | None
) -> Factors:
    train = kernel.movedim(0, -1).contiguous()
    basis = leading(train.flatten(1))
    sweeps = _SWEEPS if iterations is None else iterations
    best = None
    for choice in [ranks] if ranks else _best_ranks(train, basis, ratio):
        found = _fit(train, basis, choice, sweeps)
        # The other cores are orthogonal, so this one holds all that was captured.
        if best and found.tensors[2].norm() <= best.tensors[2].norm():
            break
        best = found
    assert best
    return best
