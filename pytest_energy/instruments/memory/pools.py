"""The free blocks of CPython's own allocator, which serves objects of up to 512 bytes.

One living object keeps a whole arena of 1 MiB resident, and the rest of it is used again.
"""

import ctypes
import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import repeat
from operator import getitem

_LARGEST, _POOL_HEADER, _INT = 512, 48, 32
_FILLING = b"<unused>" * 64
_SIZE_CLASS = re.compile(rb"^ *\d+ +(\d+) +\d+ +\d+ +(\d+)$", re.MULTILINE)
_EMPTY_POOLS = re.compile(rb"(\d+) unused pools \* (\d+)")


@cache
def _statistics() -> Callable[[], bytes]:
    """Reads the table that `sys._debugmallocstats` would print to standard error."""
    if sys.platform == "win32" or not hasattr(ctypes.pythonapi, "_PyObject_DebugMallocStats"):
        return bytes
    libc, write = ctypes.PyDLL(None), ctypes.pythonapi["_PyObject_DebugMallocStats"]
    libc.fmemopen.restype = ctypes.c_void_p

    def read() -> bytes:
        text = ctypes.create_string_buffer(8192)
        if file := ctypes.c_void_p(libc.fmemopen(text, ctypes.c_size_t(8191), b"w")):
            write(file)
            libc.fclose(file)
        return text.value

    return read


def free_blocks() -> dict[int, int]:
    """How many there are of each size. A pool that is empty counts as blocks of the largest."""
    table = _statistics()()
    blocks = {int(size): int(count) for size, count in _SIZE_CLASS.findall(table)}
    for count, size in _EMPTY_POOLS.findall(table):
        in_each = (int(size) - _POOL_HEADER) // _LARGEST
        blocks[_LARGEST] = blocks.get(_LARGEST, 0) + int(count) * in_each
    return blocks


def free_bytes() -> int:
    return sum(size * count for size, count in free_blocks().items())


def borrow(batch_bytes: int) -> list[tuple[int, list[object]]]:
    """Fill the free blocks with objects, until the result is dropped.

    Gives batches of objects of one size, with that size, in the order that they were handed out.
    """
    batches: list[tuple[int, list[object]]] = []
    for size, count in free_blocks().items():
        if size >= _INT:  # hardly any object is smaller
            full = batch_bytes // size
            batches += [(size, _objects(size, min(full, n))) for n in range(count, 0, -full)]
    return batches


def _objects(size: int, count: int) -> list[object]:
    """They are made in C, since there may be millions."""
    if size == _INT:
        return list(range(2**59, 2**59 + count))
    return list(map(getitem, repeat(_FILLING, count), repeat(slice(size - sys.getsizeof(b"")))))
