"""Ways to read how much memory is in use, and the most that was since the last reset."""

import contextlib
import sys

from ...runtime.system import os, read_file, resource, time
from ...sources.processes import descendants, may_have_children, private_bytes, resident_bytes

MAXRSS_BYTES = 1 if sys.platform == "darwin" else 1024


def lifetime_peak() -> int:
    """The kernel's record of the most that this process has held."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * MAXRSS_BYTES


class ResidentSize:
    """The present size alone: peaks are only seen by sampling it."""

    exact = False

    def read(self) -> tuple[int, int]:
        """Bytes in use now, and the most since `reset`."""
        level = resident_bytes(os.getpid())
        return level, level

    def peak(self) -> int:
        return self.read()[1]

    def reset(self) -> int:
        """Gives the bytes in use now."""
        return self.peak()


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
        peak = lifetime_peak()
        return peak if peak > self._floor else self.read()[1]

    def read(self) -> tuple[int, int]:
        text = read_file("/proc/self/status")
        start = text.index(b"VmHWM:")
        _, peak, _, _, level, _ = text[start : start + 80].split(None, 5)
        return int(level) * 1024, int(peak) * 1024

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


class Children:
    """Memory of child processes, without the pages that they share with their parent."""

    def __init__(self) -> None:
        self._shared: dict[int, tuple[int, float]] = {}

    def read(self) -> int:
        total, known, self._shared = 0, self._shared, {}
        for pid in descendants() if may_have_children() else ():
            with contextlib.suppress(OSError):
                resident, now = resident_bytes(pid), time.perf_counter()
                shared, expires = known.get(pid, (0, 0.0))
                # Finding the private part is slow, so it is seldom repeated.
                if now > expires or resident < shared:
                    shared = 0
                    with contextlib.suppress(PermissionError):
                        shared = max(0, resident - private_bytes(pid))
                    expires = now + 500 * (time.perf_counter() - now)
                self._shared[pid] = shared, expires
                total += resident - shared
        return total
