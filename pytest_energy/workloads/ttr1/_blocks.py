"""One pass over a tensor that need not fit in memory."""

import mmap
import os
from collections.abc import Iterator, Sequence
from math import prod
from operator import index
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pytest_energy.workloads.ttr1._direct import as_tensor

_CPU_ENTRIES = 2**22
_GPU_ENTRIES = 2**27

Place = tuple[slice, ...]


class Blocks:
    """The blocks of a tensor, each given once."""

    def __init__(self, x: Any, shape: tuple[int, ...] | None, device: Any) -> None:
        if isinstance(x, str | os.PathLike):
            try:
                x = np.lib.format.open_memmap(x, mode="r")
            except ValueError as error:
                raise ValueError(f"{x} is not a whole .npy file: {error}") from None
        self._streamed = callable(x) or isinstance(x, Iterator)
        if self._streamed and shape is None:
            raise ValueError("a function that yields blocks needs the tensor's shape=")
        self._x: Any = x if self._streamed or hasattr(x, "shape") else np.asarray(x)
        self.shape = tuple(map(index, self._x.shape if shape is None else shape))
        if not self._streamed and self.shape != tuple(self._x.shape):
            raise ValueError(f"shape= is {self.shape}, and the tensor's {tuple(self._x.shape)}")
        if len(self.shape) != 3 or min(self.shape) < 1:
            raise ValueError(f"the tensor must have three modes, none empty; not {self.shape}")
        self._device = device
        self.gave_tensors = False

    def __iter__(self) -> Iterator[tuple[Place, Tensor]]:
        # Volumes on a randomly stretched grid add up to the whole only if the blocks tile it.
        generator = np.random.default_rng(0)
        marks = [generator.integers(2**62, size=length + 1) for length in self.shape]

        def volume(start: Sequence[int], ends: Sequence[int]) -> int:
            return prod(int(m[b] - m[a]) for m, a, b in zip(marks, start, ends, strict=True))

        seen, covered = 0, 0
        for start, part in self._yielded() if self._streamed else self._cut():
            self.gave_tensors = isinstance(part, Tensor)
            block = as_tensor(part).to(self._device)
            ends = [a + b for a, b in zip(start, block.shape, strict=False)]
            inside = all(
                a >= 0 and b <= n for a, b, n in zip(start, ends, self.shape, strict=False)
            )
            if block.ndim != 3 or not inside:
                raise ValueError(
                    f"a block of {tuple(block.shape)} at {start} is not in {self.shape}"
                )
            seen, covered = seen + block.numel(), covered + volume(start, ends)
            if block.numel():
                yield tuple(map(slice, start, ends)), block
        if seen != prod(self.shape):
            raise ValueError(
                f"the blocks hold {seen:,} entries, and the shape {prod(self.shape):,}"
            )
        if covered != volume((0, 0, 0), self.shape):
            raise ValueError("the blocks overlap and leave a gap: check their corners")

    def _yielded(self) -> Iterator[tuple[tuple[int, ...], Any]]:
        row = 0
        for item in self._x() if callable(self._x) else self._x:
            corner, block = item if isinstance(item, tuple) else ((row, 0, 0), item)
            if np.shape(corner) != (3,):
                raise ValueError(f"a block's corner must be (i, j, k), not {corner!r}")
            yield tuple(map(index, corner)), block
            row = corner[0] + len(block)

    def _cut(self) -> Iterator[tuple[tuple[int, ...], Any]]:
        x = self._x
        on_cpu = torch.device(self._device or getattr(x, "device", "cpu")).type == "cpu"
        entries = _CPU_ENTRIES if on_cpu else _GPU_ENTRIES
        flip = -1 if isinstance(x, np.ndarray) and np.isfortran(x) else 1  # the file's order
        slow, middle, fast = self.shape[::flip]
        rows, columns = max(1, entries // (middle * fast)), max(1, entries // fast)
        for i in range(0, slow, rows):
            for j in range(0, middle, columns):
                place = slice(i, i + rows), slice(j, j + columns), slice(None)
                yield (i, j, 0)[::flip], x[place[::flip]]
                # Pages that were read count as the process's memory until they are given back.
                if isinstance(x, np.memmap) and x.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
                    mapping = getattr(x, "_mmap", None)
                    if mapping is not None:
                        mapping.madvise(mmap.MADV_DONTNEED)
