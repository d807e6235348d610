"""CP of a convolution's kernel, by alternating least squares from an orthogonal start."""

from math import prod

import torch
from torch import Tensor

from pytest_energy.workloads.factors._factors import Factors, leading, unfold

_MAC_BUDGET = 1e11
"""Bounds the iterations. Time would too, but the result would then depend on the machine."""
_TOLERANCE = 2e-5


def exact_rank(shape: tuple[int, ...], ratio: float) -> int:
    return max(1, int(ratio * prod(shape) / sum(shape) + 1e-9))


def _start(kernel: Tensor, rank: int) -> list[Tensor]:
    """In an orthogonal basis of the taps, the strongest singular triplets of all the slices."""
    heights, widths = leading(unfold(kernel, 2)), leading(unfold(kernel, 3))
    slices = torch.einsum("tshw,hi,wj->ijts", kernel, heights, widths).flatten(0, 1)
    left, sigmas, right = torch.linalg.svd(slices, full_matrices=False)
    order = sigmas.flatten().argsort(descending=True, stable=True)
    order = order[torch.arange(rank) % len(order)]
    tap, term = order // sigmas.shape[1], order % sigmas.shape[1]
    scale = sigmas[tap, term] * (torch.arange(rank, device=kernel.device) < sigmas.numel())
    width = len(widths)
    out, inputs = left[tap, :, term].T * scale, right[tap, term].T
    return [f.contiguous() for f in (out, inputs, heights[:, tap // width], widths[:, tap % width])]


def _solve(products: Tensor, grams: list[Tensor], mode: int, ridge: float) -> Tensor:
    a, b, c = (gram for other, gram in enumerate(grams) if other != mode)
    normal = (a * b).mul_(c)
    while True:
        normal.diagonal().add_(ridge)
        triangle, failed = torch.linalg.cholesky_ex(normal)
        if not failed:
            return torch.cholesky_solve(products.T, triangle).T
        ridge *= 10


def decompose_cp(kernel: Tensor, rank: int, iterations: int | None) -> Factors:
    outs, ins, height, width = kernel.shape
    factors = _start(kernel, rank)
    if iterations is None:
        macs = 2 * kernel.numel() * rank + 2 * rank**2 * (outs + ins) + rank**3
        iterations = max(4, min(300, int(_MAC_BUDGET / macs)))
    if height * width == 1 or not kernel.any():
        iterations = 0  # the start is the truncated SVD, which nothing beats
    flat = kernel.permute(0, 2, 3, 1).flatten(1)
    grams = [factor.T @ factor for factor in factors]
    total, error, weights = float(kernel.square().sum()), 0.5, kernel.new_ones(rank)
    for iteration in range(iterations):
        # The ridge keeps terms from growing to cancel each other, which float32 could not run.
        ridge, before = 2e-3 * error**2 + 1e-6, list(factors)
        for mode in range(4):
            taps = (factors[2][:, None] * factors[3]).flatten(0, 1)
            if mode == 0:
                products = flat @ (taps[:, None] * factors[1]).flatten(0, 1)
            elif mode == 1:
                # The one large product that the last three modes share.
                partial = (flat.T @ factors[0]).view(height * width, ins, rank)
                products = (partial * taps[:, None]).sum(0)
            elif mode == 2:
                partial = partial.mul_(factors[1]).sum(1).view(height, width, rank)
                products = (partial * factors[3]).sum(1)
            else:
                products = (partial * factors[2][:, None]).sum(0)
            solved = _solve(products, grams, mode, ridge)
            weights = solved.norm(dim=0)
            unit = solved / weights.clamp_min(1e-20)
            if mode < 2 and 0 < iteration < iterations - 1:
                # Plain alternation crawls along its valleys; overshooting halves the iterations.
                unit = torch.nn.functional.normalize(unit + 0.6 * (unit - before[mode]), dim=0)
            factors[mode], grams[mode] = unit, unit.T @ unit
        explained = float((solved * (products + ridge * solved)).sum())
        error, last = max(0.0, 1 - explained / total) ** 0.5, error
        if iteration > 3 and abs(last - error) < _TOLERANCE * error:
            break
    return Factors(
        "cp", [(factors[0] * weights).contiguous(), *(f.contiguous() for f in factors[1:])]
    )
