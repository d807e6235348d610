"""`parallel_ttr1()`: compress in one pass, factorize the replicas, and recover."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from tqdm.auto import tqdm

from pytest_energy.workloads.ttr1._blocks import Blocks
from pytest_energy.workloads.ttr1._direct import TTr1, check_count, ttr1
from pytest_energy.workloads.ttr1._probe import Probe
from pytest_energy.workloads.ttr1._schemes import Cubes, Modes

_SPARE_RANK = 3
"""Recovering at too low a rank fails, so it is overestimated and then truncated."""


def _draw(
    compression: str, generator: torch.Generator, like: Tensor, count: int, rows: int, columns: int
) -> Tensor:
    if rows <= columns:
        return torch.eye(rows, device=like.device).repeat(count, 1, 1).to(like)
    source: dict[str, Any] = {"generator": generator, "device": generator.device}
    if compression == "gaussian":
        return torch.randn(count, rows, columns, **source).div(columns**0.5).to(like)
    # Buckets are filled evenly, so that none stays empty. A dense product is the quickest way in.
    buckets = torch.rand(count, rows, **source).argsort(1) % columns
    signs = torch.randint(2, (count, rows, 1), **source) * 2 - 1
    return (torch.nn.functional.one_hot(buckets, columns) * signs).to(like)


def _plan_cubes(longest: int, rank: int, size: int, replicas: int | None) -> tuple[int, int]:
    """The number of replicas, and the rank to recover at."""

    def needed(working: int) -> int:
        return max(1, math.ceil((longest - working) / (size - working)))

    if replicas is not None and replicas < needed(rank):
        raise ValueError(
            f"{replicas} replicas of size {size} are too few for rank {rank} in a mode of "
            f"{longest}: {needed(rank)} are needed, and twice that with noise"
        )
    ranks = range(min(rank + _SPARE_RANK, size - 1), rank - 1, -1)
    count = replicas or 3 * needed(ranks[0])
    return count, next((working for working in ranks if count >= 2 * needed(working)), rank)


def parallel_ttr1(
    x: Any,
    rank: int,
    *,
    compression: str = "gaussian",
    scheme: str | None = None,
    replicas: int | None = None,
    size: int | None = None,
    shape: tuple[int, int, int] | None = None,
    device: str | torch.device | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> TTr1:
    """``ttr1(x, rank)`` of a three-way tensor that is close to that rank, from one pass over it.

    Args:
        x: An array, a tensor, a memory map, the path of a ``.npy`` file, or a function that yields
            blocks: slabs along the first mode in order, or ``((i, j, k), block)`` in any order.
        rank: The tensor's CP rank. A large `error` in the result usually means that it is too low.
        compression: "gaussian", or "sketch" for the higher-order count sketch.
        scheme: "modes" makes three replicas that each keep one mode whole. "cubes" makes the
            paper's, and is the default only if `replicas` is given.
        replicas: How many cubes; by default enough for noisy data.
        size: Of a compressed mode.
        shape: Of the tensor, if `x` is a function.
        device: Where to work; by default where the blocks are.
        seed: Of the compression.
        progress: Whether to show a bar; by default on a terminal, after a second.

    Example, for a tensor that need not fit in memory::

        result = parallel_ttr1("large.npy", rank=5)
        print(result.sigmas[:5], result.error)
    """
    for name, count in (("rank", rank or 0), ("replicas", replicas), ("size", size)):
        check_count(name, count)
    if compression not in ("gaussian", "sketch"):
        raise ValueError(f"compression must be 'gaussian' or 'sketch', not {compression!r}")
    scheme = scheme or ("cubes" if replicas else "modes")
    if scheme != "cubes" and (scheme != "modes" or replicas):
        raise ValueError(f"scheme must be 'cubes', or 'modes' without replicas=; not {scheme!r}")
    size = size or (max(20, 4 * rank) if scheme == "cubes" else max(32, 3 * rank + 16))
    if size <= rank:
        raise ValueError(f"size must be above the rank, {rank}, not {size}")
    blocks, working = Blocks(x, shape, device), min(rank + _SPARE_RANK, size - 1)
    if scheme == "cubes":
        replicas, working = _plan_cubes(max(blocks.shape), rank, size, replicas)
    generator = torch.Generator().manual_seed(int(seed))
    compressed: Cubes | Modes | None = None
    hidden = None if progress is None else not progress
    total, delay = math.prod(blocks.shape), float(progress is None)
    with tqdm(desc="compressing", total=total, unit_scale=True, disable=hidden, delay=delay) as bar:
        for place, block in blocks:
            if compressed is None:
                like = block.new_empty(0)  # not the block, which would then never be freed
                draw = partial(_draw, compression, generator, like)
                compressed = (
                    Cubes(blocks.shape, size, replicas, draw)
                    if replicas
                    else Modes(blocks.shape, size, draw)
                )
                probe = Probe(blocks.shape, generator, like)
            block = block.to(like).contiguous()
            compressed.add(place, block)
            probe.add(place, block)
            bar.update(block.numel())
    assert compressed
    if not torch.stack(probe.buckets.aminmax()).isfinite().all():
        raise ValueError("the tensor holds NaN or infinity")
    result = _lift(*compressed.recover(working), rank, probe)
    return result if blocks.gave_tensors else result.as_arrays()


def _lift(bases: list[Tensor], core: Tensor, rank: int, probe: Probe) -> TTr1:
    small, like = ttr1(core, rank), probe.buckets
    factors = [
        (basis @ factor).to(like) for basis, factor in zip(bases, small.factors, strict=True)
    ]
    error = probe.error(bases, small.to_tensor())
    return replace(small, sigmas=small.sigmas.to(like), factors=factors, error=error)
