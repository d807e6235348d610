"""How far a decomposition is from a tensor that was seen only once."""

from collections.abc import Sequence
from math import hypot

import torch
from torch import Tensor

from pytest_energy.workloads.ttr1._blocks import Place

_BUCKET_BITS = 12
_BUCKETS = 2**_BUCKET_BITS
_SHORTEST_FIBRE = 32
"""Below this, hashing a fibre costs more than adding it."""
_ENTRIES_AT_ONCE = 2**17


class Probe:
    """A count sketch of the tensor's fibres along one mode, which the recovery never sees.

    Each fibre is added to one of 4,096 buckets with a random sign. Whatever the tensor holds, the
    relative error then has a standard deviation of at most 1/√4096, or 1.6% of itself. A replica
    that is small in each mode cannot promise that, since a residual of low rank meets only a few
    of its random numbers. With no more fibres than buckets, each has its own, and it is exact.
    """

    def __init__(self, shape: Sequence[int], generator: torch.Generator, like: Tensor) -> None:
        along = 2 if shape[2] >= _SHORTEST_FIBRE else max(range(3), key=shape.__getitem__)
        self._order = [*(mode for mode in range(3) if mode != along), along]
        rows, columns, length = (shape[mode] for mode in self._order)
        self._exact = rows * columns <= _BUCKETS
        self._keys = [
            torch.randint(2**62, (count,), generator=generator, device="cpu").to(like.device) | 1
            for count in (rows, columns)
        ]
        self.buckets = like.new_zeros(min(rows * columns, _BUCKETS), length)

    def add(self, place: Place, block: Tensor) -> None:
        rows, columns, along = (place[mode] for mode in self._order)
        self._scatter(rows, columns, block.permute(self._order), self.buckets[:, along])

    def error(self, bases: Sequence[Tensor], core: Tensor) -> float:
        """The relative error of `core` times a basis in each mode, without building that tensor."""
        first, second, last = (bases[mode] for mode in self._order)
        slabs = (second @ core.permute(self._order)).flatten(1)
        # The sketch is linear, so the fibres' coordinates in the last basis can stand for them.
        sketched = core.new_zeros(len(self.buckets), last.shape[1])
        step = max(1, _ENTRIES_AT_ONCE // slabs.shape[1])
        for start in range(0, len(first), step):
            rows = slice(start, start + step)
            fibres = (first[rows] @ slabs).view(-1, len(second), last.shape[1])
            self._scatter(rows, slice(None), fibres, sketched)
        # Values are squared in this unit, so that they neither overflow nor vanish.
        unit = float(torch.stack(self.buckets.aminmax()).abs().max()) or 1.0
        missed, whole, step = 0.0, 0.0, max(1, _ENTRIES_AT_ONCE // len(last))
        coordinates, basis = (sketched / unit).to(self.buckets), last.T.to(self.buckets)
        for start in range(0, len(self.buckets), step):
            seen = self.buckets[start : start + step] / unit
            left = seen.addmm(coordinates[start : start + step], basis, alpha=-1)
            missed = hypot(missed, float(left.norm()))
            whole = hypot(whole, float(seen.norm()))
        return missed / (whole or 1.0)

    def _scatter(self, rows: slice, columns: slice, fibres: Tensor, buckets: Tensor) -> None:
        """Add each fibre to its bucket, which depends on its place and not on the blocks."""
        first, second = self._keys
        if self._exact:
            buckets.view(len(first), len(second), -1)[rows, columns] += fibres
            return
        # The product wraps around, and its top bits are a hash: the sign, and then the bucket.
        hashes = torch.outer(first[rows], second[columns]).flatten()
        signs = ((hashes >> 63) | 1).to(fibres.dtype)
        chosen = (hashes >> (63 - _BUCKET_BITS)) & (_BUCKETS - 1)
        places = torch.stack([chosen, torch.arange(len(chosen), device=chosen.device)])
        sketch = torch.sparse_coo_tensor(
            places, signs, (_BUCKETS, len(chosen)), device=signs.device, check_invariants=False
        )
        buckets.addmm_(sketch, fibres.flatten(0, 1))
