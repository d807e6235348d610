"""From a linear layer's weight to its factors."""

import os

import torch
from torch import Tensor

from pytest_energy.workloads.factors._cache import remembered
from pytest_energy.workloads.factors._cp import decompose_cp
from pytest_energy.workloads.factors._factors import leading, unfold
from pytest_energy.workloads.factors._tucker import decompose_tucker
from pytest_energy.workloads.linear._factors import Factors, Shape, check_method
from pytest_energy.workloads.linear._ranks import foldings, single_rank, tucker_ranks

_CP_MACS = 4e10
"""Bounds CP's iterations. Time would too, but the result would then depend on the machine."""


def decompose(
    weight: Tensor,
    method: str,
    ratio: float,
    ranks: str = "exact",
    iterations: int | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Factors:
    """On the CPU, in float32 or float64. The tensors are the cache's: do not change them."""
    check_method(method)
    if ranks != "exact":
        raise ValueError(f"ranks must be 'exact' for a Linear, not {ranks!r}")
    tensors = remembered(_compute, weight, method, ratio, ranks, iterations, cache)
    return Factors(method, tensors, (weight.shape[0], weight.shape[1]))


def _compute(
    weight: Tensor, method: str, ratio: float, ranks: str, iterations: int | None
) -> list[Tensor]:
    outs, ins = weight.shape
    scale = float(weight.abs().max()) or 1.0  # Gram matrices square the range
    weight = weight / scale
    if method == "tucker":
        tensors = _tucker(weight, foldings(method, outs, ins)[0], ratio, iterations)
        return [tensor.contiguous() for tensor in (tensors[0] * scale, *tensors[1:])]
    modes, rank = single_rank(method, outs, ins, ratio)
    if method == "cp":
        tensors = _cp(weight, modes, rank, iterations)
    elif method == "tt":
        left, right = _svd(weight.view(modes).mT.flatten(0, 1), rank)
        tensors = [left.reshape(1, modes[0], ins, rank), right[..., None, None]]
    else:
        tensors = _svd(weight, rank)
    return [(tensor * scale ** (1 / len(tensors))).contiguous() for tensor in tensors]


def _svd(matrix: Tensor, rank: int) -> list[Tensor]:
    """Each side takes the root of the singular values, so that one learning rate suits both."""
    if len(matrix) < matrix.shape[1]:
        return [side.T for side in reversed(_svd(matrix.T, rank))]
    left, sigmas, right = torch.linalg.svd(matrix, full_matrices=False)
    roots = sigmas[:rank].sqrt()
    return [left[:, :rank] * roots, roots[:, None] * right[:rank]]


def _as_kernel(weight: Tensor, modes: Shape) -> tuple[Tensor, Tensor]:
    """An orthogonal basis of the side left whole, and in it the weight as a convolution's kernel.

    The basis has no more vectors than the folded side has features, which makes a wide layer as
    quick to decompose as a square one. The kernel's shape is (basis, width, groups, 1).
    """
    matrix, folded = (weight, modes[1:]) if modes[0] == len(weight) else (weight.T, modes[:2])
    basis, rest = torch.linalg.qr(matrix)
    return basis, rest.unflatten(1, folded).mT[..., None].contiguous()


def _cp(weight: Tensor, modes: Shape, rank: int, iterations: int | None) -> list[Tensor]:
    basis, kernel = _as_kernel(weight, modes)
    if iterations is None:
        macs = 2 * kernel.numel() * rank + 2 * rank**2 * sum(kernel.shape) + rank**3
        iterations = max(4, min(100, int(_CP_MACS / macs)))
    whole, width, groups, signs = decompose_cp(kernel, rank, iterations).tensors
    # The first factor has each term's whole size. Shared out, one learning rate suits all three.
    sizes = whole.norm(dim=0).clamp_min(1e-12) ** (1 / 3)
    whole, folded = basis @ whole / sizes**2, [groups * signs * sizes, width * sizes]
    return [whole, *folded] if modes[0] == len(weight) else [*folded, whole]


def _tucker(weight: Tensor, modes: Shape, ratio: float, iterations: int | None) -> list[Tensor]:
    basis, kernel = _as_kernel(weight, modes)
    spectrum = kernel[..., 0].mT
    for _ in range(3):
        spectrum = torch.tensordot(spectrum, leading(unfold(spectrum, 0)), ([0], [0]))
    captured = spectrum.double().square().cumsum(0).cumsum(1).cumsum(2)
    a, b, c = tucker_ranks(len(basis), kernel.shape[2], kernel.shape[1], ratio, captured)
    found = decompose_tucker(kernel, (a, c, b, 1), ratio, iterations)
    core, whole, width, groups, sign = found.tensors
    core = core[..., 0].mT * sign
    if modes[0] == len(weight):
        return [core, basis @ whole, groups, width]
    return [core.movedim(0, 2), groups, width, basis @ whole]
