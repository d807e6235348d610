"""Seeing a window reuse the heap's freed blocks, at no cost to the code in it.

Handing those blocks back first would make the code pay for page faults, which can double its
joules. So we borrow them, leave a stamp here and there, and count afterwards how many were
overwritten.
"""

import ctypes

from ...runtime.system import os
from .heap import glibc

_SPACING = 256 * 2**10
_PIECE = 120 * 2**10 + 8
"""Just under the least size that glibc would map afresh, and one that it does not round up."""
_MOST_PIECES = 20_000
_STAMP = b"<unused>"
_Flag = ctypes.c_ubyte * 1


def stamp_free_memory() -> list[int]:
    """Gives the stamps' addresses. Each stands for `_SPACING` free and resident bytes."""
    if (libc := glibc()) is None:
        return []
    stamps: list[int] = []
    pieces: list[int] = []
    try:
        # glibc serves holes first, and then the top of the heap, which must not be made to grow.
        while len(pieces) < _MOST_PIECES and (piece := libc.malloc(_PIECE)):
            pieces.append(piece)
            heap_end, end = libc.sbrk(0), piece + _PIECE
            if (spot := piece + -piece % _SPACING) + len(_STAMP) <= end:
                if libc.mincore(spot, 1, resident := _Flag()) == 0 and resident[0] & 1:
                    ctypes.memmove(spot, _STAMP, len(_STAMP))
                    stamps.append(spot)
                elif piece > heap_end:  # a thread's own heap, whose end we cannot ask for
                    break
            # The word after a block holds the size of the next, so this tells the top from a hole.
            left = heap_end - end
            if 0 < left < _PIECE + 64 and ctypes.c_size_t.from_address(end).value >= left:
                break
    finally:
        for piece in pieces:
            libc.free(piece)
    return stamps


def take_overwritten(stamps: list[int], grew: bool) -> int:
    """Remove the stamps that are gone, and give the bytes that they stood for.

    The heap may have shrunk from under some. Those were used only if the process `grew` too.
    """
    used, intact = 0, []
    memory = os.open("/proc/self/mem", os.O_RDONLY)  # where a pointer would crash, this fails
    for spot in stamps:
        try:
            if os.pread(memory, len(_STAMP), spot) == _STAMP:
                intact.append(spot)
            else:
                used += _SPACING
        except OSError:
            used += _SPACING if grew else 0
    os.close(memory)
    stamps[:] = intact
    return used
