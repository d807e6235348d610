"""This process's share of a sensor that sees the whole processor: its share of the busy time."""

import sys
from collections.abc import Mapping

from ..runtime.system import os, read_file, time
from .cpu_time import CpuTime
from .protocol import Reading

_SHORTEST_SECONDS = 0.1
"""The machine's busy time is kept in ticks of 10 ms or more."""
_REUSE_SECONDS = 0.01
_BUSY_FIELDS = (1, 2, 3, 6, 7)
"""user, nice, system, irq and softirq."""

Busy = tuple[float, float]
"""The CPU seconds so far of this process with its children, and of the whole machine."""


def machine_cpu_seconds() -> float:
    if sys.platform == "linux":
        fields = read_file("/proc/stat").split(maxsplit=9)
        return sum(int(fields[index]) for index in _BUSY_FIELDS) / os.sysconf("SC_CLK_TCK")
    import psutil

    times = psutil.cpu_times()
    return float(times.user + times.system + getattr(times, "nice", 0))


class OwnShare:
    """An account of the machine's busy time, and of how much of it was this process's."""

    def __init__(self, cpu: CpuTime, domains: list[str]) -> None:
        self._cpu, self.domains = cpu, domains
        self._latest: Busy | None = None
        self._fresh_until = 0.0

    def _now(self) -> Busy | None:
        try:
            return self._cpu.seconds(), machine_cpu_seconds()
        except (OSError, ValueError):
            return None

    def start(self) -> Busy | None:
        """Asking the system costs as much as a whole window, so short ones share an answer."""
        if self.domains and (now := time.perf_counter()) > self._fresh_until:
            self._latest, self._fresh_until = self._now(), now + _REUSE_SECONDS
        return self._latest

    def since(self, start: Busy | None, seconds: float) -> Busy | None:
        """The busy seconds of each. None where that was too short to tell."""
        end = self._now() if start and seconds >= _SHORTEST_SECONDS else None
        return (max(0.0, end[0] - start[0]), end[1] - start[1]) if start and end else None

    def joules(self, busy: Busy | None, domains: Mapping[str, Reading]) -> float | None:
        if not busy:
            return None
        known = [joules for name in self.domains if (joules := domains[name].joules) is not None]
        share = busy[0] / max(*busy, _REUSE_SECONDS)
        return share * sum(known) if len(known) == len(self.domains) else None
