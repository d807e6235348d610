"""Decomposing a weight only once."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from pytest_energy.workloads.factors._checks import check_ratio

_ALGORITHMS = 1
"""Part of the cache's key. Raise it when a decomposition changes its results."""
_REMEMBERED_BYTES = 2**27
_recent: dict[str, list[Tensor]] = {}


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
