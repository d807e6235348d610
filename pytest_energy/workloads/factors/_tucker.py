"""Tucker's decomposition of a kernel, and the ranks that lose least at a given size."""

import torch
from torch import Tensor

from pytest_energy.workloads.factors._factors import Factors, leading, unfold, within

_TRIED = 3
_SWEEPS = 6


def _project(tensor: Tensor, bases: list[Tensor], skipped: int | None = None) -> Tensor:
    for mode in (3, 2, 1, 0):
        if mode != skipped:
            tensor = torch.tensordot(tensor, bases[mode], ([mode], [0])).movedim(-1, mode)
    return tensor


def _refine(kernel: Tensor, bases: list[Tensor], sweeps: int) -> Factors:
    for _ in range(sweeps):
        for mode, basis in enumerate(bases):
            if basis.shape[1] < len(basis):
                bases[mode] = leading(unfold(_project(kernel, bases, mode), mode), basis.shape[1])
    return Factors("tucker", [t.contiguous() for t in (_project(kernel, bases), *bases)])


def _best_ranks(core: Tensor, ratio: float) -> list[list[int]]:
    """The best choice for each pair of spatial ranks, the most promising first."""
    captured = core.cpu().double().square().cumsum(0).cumsum(1).cumsum(2).cumsum(3)
    a, b, c, d = (
        torch.arange(1, size + 1).view([-1 if other == mode else 1 for other in range(4)])
        for mode, size in enumerate(core.shape)
    )
    outs, ins, height, width = core.shape
    entries = a * b * c * d + outs * a + ins * b + height * c + width * d
    captured[~within(entries, core.numel(), ratio)] = -1
    scores, places = captured.flatten(0, 1).flatten(1).max(0)
    return [
        [int(i) + 1 for i in (places[tap] // ins, places[tap] % ins, tap // width, tap % width)]
        for tap in scores.argsort(descending=True, stable=True)[:_TRIED]
        if scores[tap] >= 0
    ]


def decompose_tucker(
    kernel: Tensor, ranks: tuple[int, ...] | None, ratio: float, iterations: int | None
) -> Factors:
    full = [leading(unfold(kernel, mode)) for mode in range(4)]
    sweeps = _SWEEPS if iterations is None else iterations
    tried = [
        _refine(kernel, [b[:, :r] for b, r in zip(full, choice, strict=True)], min(1, sweeps))
        for choice in ([list(ranks)] if ranks else _best_ranks(_project(kernel, full), ratio))
    ]
    best = max(tried, key=lambda factors: float(factors.tensors[0].norm()))
    return _refine(kernel, list(best.tensors[1:]), max(0, sweeps - 1))
