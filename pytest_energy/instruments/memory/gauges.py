"""Ways to read how much memory is in use, and the most that was since the last reset."""

import contextlib
import sys

from ...runtime.system import os, read_file, resource
from ...sources.processes import PAGE_BYTES, resident_bytes

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024
_COUNTS_EVERY_PAGE = sys.platform == "darwin"
"""Linux and Windows may hand out many pages for one fault."""


def lifetime_peak() -> int:
    """The kernel's record of the most that this process has held."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES


def faulted_bytes() -> int | None:
    """All that this process and its ended children have ever touched, where that is known."""
    if sys.platform == "win32" or not _COUNTS_EVERY_PAGE:
        return None
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_minflt + usage.ru_majflt for usage in usages) * PAGE_BYTES


class ResidentSize:
    """A gauge of the present size. It misses a spike, unless that sets a record for the process."""

    exact = False
    _record = sys.maxsize

    def peak(self) -> int:
        """The most bytes that it knows of since `reset`."""
        record = lifetime_peak()
        return record if record > self._record else resident_bytes(os.getpid())

    def reset(self) -> int:
        """Gives the bytes in use now."""
        self._record = lifetime_peak()
        return resident_bytes(os.getpid())


class HighWaterMark(ResidentSize):
    """Linux's own record of peak resident memory, which misses no spike however short."""

    exact = True
    _floor = sys.maxsize

    def __init__(self) -> None:
        self._open()
        self.reset()
        # getrusage is the cheap way to the mark, but never shows less than a parent once held.
        self._floor = lifetime_peak()

    def _open(self) -> None:
        self._file = os.open("/proc/self/clear_refs", os.O_WRONLY)
        self._identity = os.fstat(self._file)[1:3]

    def peak(self) -> int:
        if (peak := lifetime_peak()) > self._floor:
            return peak
        text = read_file("/proc/self/status")
        start = text.index(b"VmHWM:")
        return int(text[start : start + 40].split()[1]) * 1024

    def reset(self) -> int:
        try:  # a test may close every descriptor, and give the number to a file of its own
            still_ours = os.fstat(self._file)[1:3] == self._identity
        except OSError:
            still_ours = False
        if not still_ours:
            self._open()
        os.write(self._file, b"5")
        return self.peak()


def own_gauge() -> ResidentSize:
    # Sandboxed kernels lack the file, or the line.
    with contextlib.suppress(OSError, ValueError):
        return HighWaterMark() if sys.platform == "linux" else ResidentSize()
    return ResidentSize()
