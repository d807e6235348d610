"""Keeping the history of glibc's heap out of memory figures. Elsewhere all this does nothing.

A freed block stays resident, so code that reuses it raises no peak.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator
from functools import cache
from os import environ

from ...runtime.system import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LOWEST_THRESHOLD = 128 * 2**10
_HIGHEST_THRESHOLD = 32 * 2**20
_MOST_PLUGS = 10_000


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
    mallocs = {ctypes.cast(lib.malloc, ctypes.c_void_p).value for lib in (libc, ctypes.CDLL(None))}
    return libc if len(mallocs) == 1 else None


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
            if block and (block + libc.malloc_usable_size(block)) % os.sysconf("SC_PAGE_SIZE"):
                plugs.append(block)
            else:
                libc.free(block)
                size //= 2
        yield
    finally:
        for block in plugs:
            libc.free(block)
        steady()
