"""From a kernel to its factors, once."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from pytest_energy.workloads.conv._cp import decompose_cp, exact_rank
from pytest_energy.workloads.conv._factors import METHODS, Factors
from pytest_energy.workloads.conv._ranks import check_ratio, tensorly_ranks
from pytest_energy.workloads.conv._tt import decompose_tt
from pytest_energy.workloads.conv._tucker import decompose_tucker

_ALGORITHMS = 1
"""Part of the cache's key. Raise it when a decomposition changes its results."""
_REMEMBERED_BYTES = 2**27
_recent: dict[str, list[Tensor]] = {}


def check_method(method: str) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be 'cp', 'tucker' or 'tt', not {method!r}")


def decompose(
    kernel: Tensor,
    method: str,
    ratio: float,
    ranks: str = "exact",
    iterations: int | None = None,
    cache: str | os.PathLike[str] | None = None,
) -> Factors:
    """On the CPU, in float32 or float64. The tensors are the cache's: do not change them."""
    check_method(method)
    if ranks not in ("exact", "tensorly"):
        raise ValueError(f"ranks must be 'exact' or 'tensorly', not {ranks!r}")
    return Factors(method, remembered(_compute, kernel, method, ratio, ranks, iterations, cache))


def remembered(
    compute: Callable[[Tensor, str, float, str, int | None], list[Tensor]],
    kernel: Tensor,
    method: str,
    ratio: float,
    ranks: str,
    iterations: int | None,
    cache: str | os.PathLike[str] | None,
) -> list[Tensor]:
    """What `compute` makes of these arguments, from memory or the folder if it is known."""
    check_ratio(ratio)
    if iterations is not None and iterations < 0:
        raise ValueError(f"iterations must be 0 or more, not {iterations}")
    dtype = torch.promote_types(kernel.dtype, torch.float32)
    kernel = kernel.detach().to("cpu", dtype).contiguous()
    if not kernel.isfinite().all():
        raise ValueError("the kernel holds NaN or infinity")
    recipe = _ALGORITHMS, tuple(kernel.shape), dtype, method, float(ratio), ranks, iterations
    key = hashlib.sha256(repr(recipe).encode() + kernel.numpy().tobytes()).hexdigest()[:32]
    path = Path(cache, f"{key}.pt") if cache else None
    tensors = _recent.pop(key, None)
    if tensors is None and path and path.exists():
        with contextlib.suppress(Exception):  # a damaged file, which can fail in many ways
            tensors = torch.load(path, weights_only=True)
    computed = tensors is None
    if tensors is None:
        with torch.no_grad(), torch.device("cpu"), torch.autocast("cpu", enabled=False):
            tensors = compute(kernel, method, ratio, ranks, iterations)
    if path and (computed or not path.exists()):
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(tensors, partial := path.with_suffix(f".{os.getpid()}.tmp"))
        partial.replace(path)
    _recent[key] = tensors
    while sum(t.nbytes for kept in _recent.values() for t in kept) > _REMEMBERED_BYTES:
        del _recent[next(iter(_recent))]
    return tensors


def _compute(
    kernel: Tensor, method: str, ratio: float, ranks: str, iterations: int | None
) -> list[Tensor]:
    shape = tuple(kernel.shape)
    fixed = tensorly_ranks(method, ratio, shape) if ranks == "tensorly" else None
    scale = float(kernel.abs().max()) or 1.0  # Gram matrices square the range
    if method == "cp":
        found = decompose_cp(
            kernel / scale, fixed[0] if fixed else exact_rank(shape, ratio), iterations
        )
    else:
        run = decompose_tucker if method == "tucker" else decompose_tt
        found = run(kernel / scale, fixed, ratio, iterations)
    tensors = list(found.tensors)
    carrier = 2 if method == "tt" else 0
    tensors[carrier] = tensors[carrier] * scale
    return tensors
