"""Ways to read how much memory is in use, and the most that was since the last reset."""

import contextlib
import os
import sys
import time
from collections.abc import Sequence
from typing import Protocol

from ..sources.processes import descendants, may_have_children
from ..sources.protocol import KnowsMemory
from .accelerators import devices_in_use, torch_cuda

if sys.platform != "win32":
    import resource


class Gauge(Protocol):
    def read(self) -> tuple[int, int]:
        """Bytes in use now, and the most since `reset`."""

    def peak(self) -> int: ...

    def reset(self) -> int:
        """Gives the bytes in use now."""


def _usage_peak() -> int:
    assert sys.platform != "win32"
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


class HighWaterMark:
    """Linux's own record of peak resident memory, which misses no spike however short."""

    def __init__(self) -> None:
        self._status = open("/proc/self/status", "rb", buffering=0)  # noqa: SIM115
        self._clear = open("/proc/self/clear_refs", "wb", buffering=0)  # noqa: SIM115
        self._clear.write(b"5")
        self.read()
        # getrusage is the cheap way to the mark, but never shows less than a parent once held.
        self._floor = _usage_peak()

    def peak(self) -> int:
        peak = _usage_peak()
        return peak if peak > self._floor else self.read()[1]

    def read(self) -> tuple[int, int]:
        text = os.pread(self._status.fileno(), 65536, 0)
        start = text.index(b"VmHWM:")
        _, peak, _, _, level, _ = text[start : start + 80].split(None, 5)
        return int(level) * 1024, int(peak) * 1024

    def reset(self) -> int:
        self._clear.write(b"5")
        return self.peak()

    def __del__(self) -> None:
        for name in ("_status", "_clear"):
            if name in vars(self):
                vars(self)[name].close()


class ResidentSize:
    """The present size alone: peaks are only seen by sampling it."""

    def __init__(self) -> None:
        import psutil

        self._process = psutil.Process()

    def read(self) -> tuple[int, int]:
        level = self._process.memory_info().rss
        return level, level

    def peak(self) -> int:
        return self.read()[1]

    def reset(self) -> int:
        return self.peak()


def own_gauge() -> Gauge:
    # Sandboxed kernels lack the file, or the line.
    with contextlib.suppress(OSError, ValueError):
        return HighWaterMark()
    return ResidentSize()


class TorchAllocator:
    """Exact, and zero until the program starts CUDA."""

    def read(self) -> tuple[int, int]:
        cuda = torch_cuda()
        devices = devices_in_use(cuda) if cuda else []
        return (
            sum(cuda.memory_allocated(index) for index in devices),
            sum(cuda.max_memory_allocated(index) for index in devices),
        )

    def reset(self) -> None:
        if cuda := torch_cuda():
            for index in devices_in_use(cuda):
                cuda.reset_peak_memory_stats(index)


def cards_bytes(gpus: Sequence[KnowsMemory]) -> int | None:
    known = [used for gpu in gpus if (used := gpu.used_bytes()) is not None]
    return sum(known) if known else None


class Children:
    """Memory of child processes, without the pages that they share with their parent."""

    def __init__(self) -> None:
        self._shared: dict[int, tuple[int, float]] = {}

    def read(self) -> int:
        if not may_have_children():
            return 0
        import psutil

        total, known, self._shared = 0, self._shared, {}
        for pid in descendants():
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                resident = process.memory_info().rss
                shared, expires = known.get(pid, (0, 0.0))
                now = time.perf_counter()
                # Finding the private part walks the page tables, so it is seldom repeated.
                if now > expires or resident < shared:
                    shared = 0
                    with contextlib.suppress(psutil.AccessDenied):
                        full = process.memory_full_info()
                        resident, shared = full.rss, max(0, full.rss - full.uss)
                    expires = now + 500 * (time.perf_counter() - now)
                self._shared[pid] = shared, expires
                total += resident - shared
        return total
