"""Seeing a window reuse freed memory, at no cost to the code in it.

A freed block stays resident, so code that reuses it raises no peak. Handing those blocks back
first would make the code pay for page faults, which can double its joules. So we borrow them,
leave a stamp here and there, and count afterwards how many were overwritten.
"""

import ctypes
import sys

from ...runtime.system import os, time
from . import heap, pools

_SPACING = 256 * 2**10
_STAMP = b"<unused>" * 2
_SLACK = 2 * _SPACING
_BRIEF_SECONDS = 500e-6
"""In less CPU time than this, a program fills or frees only a few megabytes."""
_SHARE_OF_THE_TIME = 0.02
_FEW_HOLES = 1000


class Stamps:
    """Marks in free and resident memory, each of which stands for `_SPACING` bytes.

    They stay from one window to the next, and are renewed only when the program has used or
    freed memory. So brief windows that follow each other cost the same beside any heap.
    """

    def __init__(self) -> None:
        self._stamps: dict[int, bytes] = {}
        self._as_stamped = (-sys.maxsize, 0, 0)
        """The free bytes in the heap and in the pools, and those that the stamps stood for."""
        self._holes = 0
        self._was_busy = self._follows_work = True
        self._passed_at = self._look_due = 0.0
        self.allocated = 0
        """What `heap.allocated` was at the last look."""
        self.missed = 0
        """Free bytes that could not be stamped, as where `-X dev` wipes each freed block."""

    @property
    def free_bytes(self) -> int:
        return len(self._stamps) * _SPACING

    def _has_worked(self) -> bool:
        return time.process_time() - self._passed_at > _BRIEF_SECONDS

    def renew(self, at_once: bool = False) -> None:
        """Have them stand for the memory that is free now."""
        self._follows_work = (
            at_once
            or self._has_worked()
            # Freeing one large block takes no time at all.
            or (self._holes < _FEW_HOLES and abs(heap.usage().free - self._as_stamped[0]) > _SLACK)
        )
        if self._follows_work or self._was_busy or time.process_time() > self._look_due:
            self._look()
        self._passed_at = time.process_time()

    def _look(self) -> None:
        began = time.process_time()
        self._remove_spoilt()
        now, self.allocated = self._free_memory(), heap.allocated()
        cost = time.process_time() - began
        if any(abs(a - b) > _SLACK for a, b in zip(now, self._as_stamped, strict=True)):
            self._stamp()
        self._was_busy, self._look_due = False, time.process_time() + cost / _SHARE_OF_THE_TIME

    def _free_memory(self) -> tuple[int, int, int]:
        usage = heap.usage()
        self._holes = usage.holes
        return usage.free, pools.free_bytes(), self.free_bytes

    def _stamp(self) -> None:
        in_pools = _stamp_pools()
        self._stamps = in_pools | _stamp_heap()
        self._remove_spoilt()
        self._as_stamped = self._free_memory()
        self.missed = 0 if in_pools.keys() & self._stamps.keys() else self._as_stamped[1]

    def check(self) -> int:
        """Remove those that are gone. Gives the bytes that went back to the system, used or not."""
        has_worked, before = self._has_worked(), len(self._stamps)
        unmapped = self._remove_spoilt() if has_worked or self._follows_work else 0
        self._was_busy |= has_worked or len(self._stamps) < before
        self._passed_at = time.process_time()
        return unmapped

    def _remove_spoilt(self) -> int:
        unmapped, spoilt = 0, []
        memory = os.open("/proc/self/mem", os.O_RDONLY)  # where a pointer would crash, this fails
        for spot, stamp in self._stamps.items():
            try:
                if os.pread(memory, len(stamp), spot) != stamp:
                    spoilt.append(spot)
            except OSError:
                spoilt.append(spot)
                unmapped += _SPACING
        os.close(memory)
        for spot in spoilt:
            del self._stamps[spot]
        return unmapped


def _stamp_pools() -> dict[int, bytes]:
    """The stamp is what a borrowed object leaves behind, after the word that links free blocks."""
    stamps = {}
    for size, batch in pools.borrow(_SPACING):
        if len(batch) > (middle := _SPACING // size // 2):
            spot = id(batch[middle]) + 8
            stamps[spot] = ctypes.string_at(spot, min(size, 48) - 8)
    return stamps


def _stamp_heap() -> dict[int, bytes]:
    with heap.borrowed() as (pieces, sizes):
        spots, total = heap.numbers(sum(sizes) // _SPACING), _SPACING // 2
        for piece, size in zip(pieces, sizes, strict=True):
            total += size
            if total % _SPACING < size and heap.is_resident(spot := piece + size // 2):
                ctypes.memmove(spot, _STAMP, len(_STAMP))
                spots[total // _SPACING] = spot
    return dict.fromkeys(filter(None, spots), _STAMP)
