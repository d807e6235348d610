"""Seeing a window reuse freed memory, at no cost to the code in it.

A freed block stays resident, so code that reuses it raises no peak. Handing those blocks back
first would make the code pay for page faults, which can double its joules. So we borrow them,
leave a stamp here and there, and count afterwards how many were overwritten.
"""

import ctypes
import sys
from collections.abc import Callable

from ...runtime.system import os, read_at, time
from ...sources.processes import resident_bytes
from . import heap, pools

_SPACING = 256 * 2**10
_STAMP = b"<unused>" * 2
_SLACK = 2 * _SPACING
_BRIEF_SECONDS = 500e-6
"""In less CPU time than this, a program fills or frees only a few megabytes."""
_SHARE_OF_THE_TIME = 0.02
_FEW_HOLES = 1000


class _Store:
    """The stamps in one allocator's free memory, by address."""

    def __init__(self, stamp: Callable[[], dict[int, bytes]], free: Callable[[], int]) -> None:
        self._stamp, self._free = stamp, free
        self.stamps: dict[int, bytes] = {}
        self.free_when_stamped, self._count_when_stamped = -sys.maxsize, 0

    def has_changed(self) -> bool:
        lost = (self._count_when_stamped - len(self.stamps)) * _SPACING
        return max(lost, abs(self._free() - self.free_when_stamped)) > _SLACK

    def stamp(self) -> None:
        self.stamps = self._stamp()
        self.remove_spoilt()
        self.free_when_stamped, self._count_when_stamped = self._free(), len(self.stamps)

    def remove_spoilt(self) -> int:
        """Gives the bytes of those that went back to the system."""
        unmapped, spoilt = 0, []
        memory = os.open("/proc/self/mem", os.O_RDONLY)  # where a pointer would crash, this fails
        for spot, stamp in self.stamps.items():
            try:
                if read_at(memory, len(stamp), spot) != stamp:
                    spoilt.append(spot)
            except OSError:
                spoilt.append(spot)
                unmapped += _SPACING
        os.close(memory)
        for spot in spoilt:
            del self.stamps[spot]
        return unmapped


class Stamps:
    """Marks in free and resident memory, each of which stands for `_SPACING` bytes.

    They stay from one window to the next, and are renewed only when the program has used or
    freed memory. So brief windows that follow each other cost the same beside any heap.
    """

    def __init__(self) -> None:
        self._pools = _Store(_stamp_pools, pools.free_bytes)
        self._heap = _Store(_stamp_heap, self._free_in_heap)
        self._holes = 0
        self._least_resident = 0
        """The lowest resident size that was seen since the heap was stamped."""
        self._was_busy = self._follows_work = True
        self._passed_at = self._look_due = 0.0
        self.allocated = 0
        """What `heap.allocated` was at the last look."""

    @property
    def free_bytes(self) -> int:
        return (len(self._pools.stamps) + len(self._heap.stamps)) * _SPACING

    @property
    def missed(self) -> int:
        """Free bytes that could not be stamped, as where `-X dev` wipes each freed block."""
        return 0 if self._pools.stamps else self._pools.free_when_stamped

    def _free_in_heap(self) -> int:
        usage = heap.usage()
        self._holes = usage.holes
        return usage.free

    def _has_worked(self) -> bool:
        return time.process_time() - self._passed_at > _BRIEF_SECONDS

    def renew(self, at_once: bool = False) -> None:
        """Have them stand for the memory that is free now."""
        self._follows_work = (
            at_once
            or self._has_worked()
            # Freeing one large block takes no time at all.
            or (self._holes < _FEW_HOLES and self._heap.has_changed())
        )
        if self._follows_work or self._was_busy or time.process_time() > self._look_due:
            self._look()
        self._passed_at = time.process_time()

    def _look(self) -> None:
        began = time.process_time()
        if self._follows_work or not self._was_busy:  # or else they have just been checked
            self._remove_spoilt()
        self.allocated, have_pools_changed = heap.allocated(), self._pools.has_changed()
        # A hole that was filled and freed again is as large as before, but is resident now.
        resident = resident_bytes(os.getpid())
        self._least_resident = min(self._least_resident, resident)
        has_grown = resident > self._least_resident + _SLACK
        has_heap_changed, cost = has_grown or self._heap.has_changed(), time.process_time() - began
        if have_pools_changed:
            self._pools.stamp()
        if have_pools_changed or has_heap_changed:  # stamping the pools takes lists from the heap
            self._heap.stamp()
            self._least_resident = resident_bytes(os.getpid())
        self._was_busy = False
        self._look_due = max(self._look_due, time.process_time() + cost / _SHARE_OF_THE_TIME)

    def check(self) -> int:
        """Remove those that are gone. Gives the bytes that went back to the system, used or not."""
        has_worked, before = self._has_worked(), self.free_bytes
        unmapped = self._remove_spoilt() if has_worked or self._follows_work else 0
        self._was_busy |= has_worked or self.free_bytes < before
        self._passed_at = time.process_time()
        return unmapped

    def _remove_spoilt(self) -> int:
        return self._pools.remove_spoilt() + self._heap.remove_spoilt()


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
