"""What glibc's heap holds, and keeping its history out of figures. Elsewhere this does nothing."""

import contextlib
import ctypes
import sys
from array import array
from collections.abc import Iterator, Sequence
from functools import cache
from os import environ
from typing import NamedTuple

from ...sources.processes import PAGE_BYTES

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LOWEST_THRESHOLD = 128 * 2**10
_HIGHEST_THRESHOLD = 32 * 2**20
_MOST_PLUGS = 10_000
_PIECES = (120 * 2**10, 16 * 2**10, 2 * 2**10, 600)
"""From just under what glibc would map afresh, to just over what Python serves itself."""
_SORTED_AT_ONCE = 10_000
_TYPICAL_OBJECT_BYTES = 64


@cache
def glibc() -> ctypes.CDLL | None:
    """The C library, if it is glibc and no other allocator has been loaded in front of it."""
    if sys.platform != "linux":
        return None
    try:
        libc = ctypes.PyDLL("libc.so.6")  # it keeps the GIL, which makes each call quicker
        libc.malloc_trim.argtypes = libc.malloc.argtypes = [ctypes.c_size_t]
    except (OSError, AttributeError):
        return None
    libc.malloc.restype, libc.malloc_usable_size.restype = ctypes.c_void_p, ctypes.c_size_t
    libc.sbrk.restype, libc.sbrk.argtypes = ctypes.c_void_p, [ctypes.c_ssize_t]
    libc.mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]
    libc.free.argtypes = libc.malloc_usable_size.argtypes = [ctypes.c_void_p]
    # The first is glibc 2.33's, whose counts no longer wrap at 4 GiB.
    name = "mallinfo2" if hasattr(libc, "mallinfo2") else "mallinfo"
    word = ctypes.c_size_t if name == "mallinfo2" else ctypes.c_uint
    vars(libc)["counts"] = libc[name]
    libc.counts.restype = type("Counts", (ctypes.Structure,), {"_fields_": [("all", word * 10)]})
    mallocs = {ctypes.cast(lib.malloc, ctypes.c_void_p).value for lib in (libc, ctypes.CDLL(None))}
    return libc if len(mallocs) == 1 else None


class Usage(NamedTuple):
    """The bytes of the heap that are handed out, and those that are free, in its holes and top."""

    used: int = 0
    free: int = 0
    holes: int = 0
    top: int = 0


def usage() -> Usage:
    """This visits every hole."""
    if (libc := glibc()) is None:
        return Usage()
    _, holes, small_holes, _, mapped, _, _, used, free, top = libc.counts().all[:]
    return Usage(used + mapped, free, holes + small_holes, top)


def allocated() -> int:
    """Roughly what the program's objects take, whether or not they are garbage."""
    return usage().used + sys.getallocatedblocks() * _TYPICAL_OBJECT_BYTES


def is_resident(address: int) -> bool:
    """Whether its page is, and the next. One alone may only hold a header, or have been read."""
    libc, flags = glibc(), (ctypes.c_ubyte * 2)()
    if not libc or libc.mincore(address - address % PAGE_BYTES, 2 * PAGE_BYTES, flags):
        return False
    return bool(flags[0] & flags[1] & 1)


def numbers(count: int = 0) -> "array[int]":
    """At least that many zeros, for taking notes while the free blocks are borrowed.

    A list would fill Python's free blocks. And glibc keeps a freed block of under 1 kB at hand,
    where it would cut a large hole in two.
    """
    return array("Q", [0]) * (count + 256)


@contextlib.contextmanager
def borrowed() -> Iterator[tuple[Sequence[int], Sequence[int]]]:
    """Take the free blocks for a while, without making the heap grow. Gives addresses and sizes."""
    libc, pieces, sizes = glibc(), numbers(), numbers()
    try:
        for piece, size in _free_pieces(libc) if libc else ():
            pieces.append(piece)
            sizes.append(size)
        yield pieces, sizes
    finally:
        if libc:
            for piece in filter(None, reversed(pieces)):
                libc.free(piece)


def _free_pieces(libc: ctypes.CDLL) -> Iterator[tuple[int, int]]:
    end, counts, largest = libc.sbrk(0), usage(), _PIECES[0]
    top, left = end - counts.top, counts.free
    # One request sorts only so many newly freed holes, and overlooks the others.
    for _ in range(counts.holes // _SORTED_AT_ONCE):
        libc.free(libc.malloc(largest))
    # glibc serves holes first, and then the top of the heap.
    for size in _PIECES:
        while left > 0 and (piece := libc.malloc(size)):
            if piece >= top and _is_last(libc, piece):
                libc.free(piece)
                break
            yield piece, size
            left -= size
            if piece > end and piece > libc.sbrk(0) and not is_resident(piece + size // 2):
                return  # a thread's own heap, whose end we cannot ask for
    for _ in range(usage().top // (largest + 16) - 1):
        if piece := libc.malloc(largest):
            yield piece, largest


def _is_last(libc: ctypes.CDLL, piece: int) -> bool:
    """The word after a block holds the size of the next, so this tells the top from a hole."""
    after = piece + libc.malloc_usable_size(piece)
    left = int(libc.sbrk(0) - after)
    return 0 < left <= ctypes.c_size_t.from_address(after).value


def _ours_to_tune() -> ctypes.CDLL | None:
    settings = ("MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_MAX_")
    tuned = any(map(environ.get, settings)) or "malloc" in environ.get("GLIBC_TUNABLES", "")
    return None if tuned else glibc()


def steady() -> None:
    """Set the thresholds to where glibc moves them anyway once it has freed a large block.

    Otherwise the same call pays for page faults or doesn't, depending on what ran before it.
    """
    if libc := _ours_to_tune():
        libc.mallopt(_M_MMAP_THRESHOLD, _HIGHEST_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _HIGHEST_THRESHOLD)


@contextlib.contextmanager
def unrecycled() -> Iterator[None]:
    """Give each large block pages of its own, which go back when it is freed. This is slow.

    In the ordinary heap a freed block stays resident, and whether the next one reuses its pages
    is chance: the peak of one torch layer varied by half. So the heap's holes are filled with
    untouched blocks, which leaves large requests nowhere to go but to mmap.
    """
    libc = _ours_to_tune()
    if libc is None:
        yield
        return
    plugs: list[int] = []
    try:
        libc.mallopt(_M_MMAP_THRESHOLD, _LOWEST_THRESHOLD)
        libc.malloc_trim(0)
        size = _HIGHEST_THRESHOLD
        while size >= _LOWEST_THRESHOLD and len(plugs) < _MOST_PLUGS:
            block = libc.malloc(size)
            # A mapped block ends at a page boundary; one in the heap ends 8 bytes off.
            if block and (block + libc.malloc_usable_size(block)) % PAGE_BYTES:
                plugs.append(block)
            else:
                libc.free(block)
                size //= 2
        yield
    finally:
        for block in plugs:
            libc.free(block)
        steady()
