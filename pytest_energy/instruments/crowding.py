"""How much other programs kept this one waiting for a CPU. Only Linux tells.

A process that waits finds its caches cold, and threads that spin for each other burn CPU time
while one of them waits. No yardstick can correct for that.
"""

import contextlib
import sys

from ..runtime.system import os, read_file
from ..sources.cpu_time import CpuTime
from ..sources.own_share import machine_cpu_seconds

_LEAST_SECONDS = 0.02
"""/proc/stat counts in ticks of 10 ms."""


def _waited_seconds() -> float:
    """For how long this process's threads were ready to run, and did not."""
    nanoseconds = 0
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError):  # it has just ended
            nanoseconds += int(read_file(f"/proc/self/task/{thread}/schedstat").split()[1])
    return nanoseconds / 1e9


class Crowding:
    """From when it is made."""

    def __init__(self, cpu: CpuTime) -> None:
        self._cpu = cpu
        self._start = self._read()

    def _read(self) -> tuple[float, float, float] | None:
        if sys.platform != "linux":
            return None
        try:
            return _waited_seconds(), machine_cpu_seconds(), self._cpu.seconds()
        except OSError:
            return None

    def so_far(self) -> float | None:
        """Seconds of waiting for each second of CPU time."""
        if not self._start or not (end := self._read()):
            return None
        waited, machine, own = (b - a for a, b in zip(self._start, end, strict=True))
        # Code with more threads than there are CPUs waits for itself, on any day.
        for_others = min(waited, machine - own)
        return for_others / own if for_others > _LEAST_SECONDS and own > 0 else 0.0
