"""CPU time of this process and all its descendants, living or ended."""

import contextlib
import sys
from _signal import SIG_IGN, getsignal  # type: ignore[import-not-found]

from ..runtime.clock import Clock
from ..runtime.system import os, resource, thread, time
from .processes import (
    HAS_PROC,
    Accounted,
    cpu_seconds_of,
    descendants,
    may_have_children,
    own_job,
    stat_field,
)
from .ticks import next_tick, tick_seconds

_QUICKEST_FORK_SECONDS = 100e-6
"""No child can start and do work in less time, so looking again sooner would be wasted."""
_SIGCHLD = 17 if sys.platform == "linux" else 20
_PARENT, _STARTED = 4, 22


class CpuTime:
    """A clock of the CPU time that this process and its descendants have used."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = thread.RLock()
        self._childless_until = self._children = self._children_at_last_search = 0.0
        self._started = self._living = 1
        self._orphans: dict[int, float] = {}
        self._escapes = 0
        self._since_boot = time.clock_gettime(time.CLOCK_BOOTTIME) if HAS_PROC else 0.0

    def is_childless(self) -> bool:
        """Whether it was so a moment ago. This asks the system nothing."""
        return time.perf_counter() < self._childless_until

    def seconds(self, on_tick: bool = False) -> float:
        """The time so far, less that of measuring itself.

        A clock that moves in ticks is right only at the moment when it moves. With `on_tick` we
        keep busy until then, and take the wait off again.
        """
        if on_tick:
            self._clock.own_seconds += min(next_tick()[1], tick_seconds())
        children = self.children_seconds()
        return time.process_time() + children - self._clock.own_seconds

    def children_seconds(self) -> float:
        if (now := time.perf_counter()) < self._childless_until:
            return self._children
        if job := own_job():
            return self._children_in(job)
        if not may_have_children():
            self._children = self._ended_seconds()
            self._childless_until = now + _QUICKEST_FORK_SECONDS
            return self._children
        since = time.thread_time()
        for _ in range(5):
            ended, living, steady = self._ended_seconds(), {}, True
            for pid in descendants():
                try:
                    living[pid] = cpu_seconds_of(pid)
                except OSError as error:
                    steady &= isinstance(error, PermissionError)
            # A child reaped during the walk would be counted twice, or not at all.
            if steady and ended == self._ended_seconds():
                break
        self._clock.charge(since)
        return sum(living.values()) + self._ended_seconds()

    def _children_in(self, job: Accounted) -> float:
        """Windows keeps no account of ended children, but it does of all that were in a job."""
        own, account = time.process_time(), job.account()
        if account.started > 1 and not account.cpu_seconds:  # Wine counts only their number
            self._escapes += account.living > 1 or account.started != self._started
        elif account.living > 1 or (account.started, account.living) != (
            self._started,
            self._living,
        ):
            while own != (again := time.process_time()):  # our own tick may have come between
                own, account = again, job.account()
            self._children = max(self._children, account.cpu_seconds - own)
        self._started, self._living = account.started, account.living
        return self._children

    @staticmethod
    def _ended_seconds() -> float:
        if sys.platform == "win32":
            return 0.0
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage[0] + usage[1]

    def look(self) -> tuple[float, int]:
        """The children's seconds, and a number that grows when some may have escaped that count.

        The kernel credits a child's time to whoever reaps it. Nobody does while SIGCHLD is
        ignored, and init does for one that outlived its parent, as with a shell's ``cmd &``.
        """
        with self._lock:
            if sys.platform == "win32":
                self._escapes += not own_job() and bool(descendants())
            elif getsignal(_SIGCHLD) == SIG_IGN:
                self._escapes += 1
            children = self.children_seconds()
            if HAS_PROC and (children != self._children_at_last_search or self._orphans):
                since, self._children_at_last_search = time.thread_time(), children
                before, self._orphans = self._orphans, _orphans(self._since_boot)
                self._escapes += before != self._orphans
                self._clock.charge(since)
            return children, self._escapes


def _orphans(since_boot: float) -> dict[int, float]:
    """The CPU time of each process of our group that began after then, and lost its parent."""
    assert sys.platform != "win32"
    found, group, started = {}, os.getpgid(0), int(since_boot * os.sysconf("SC_CLK_TCK"))
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with contextlib.suppress(OSError):
            if os.getpgid(pid) == group and stat_field(pid, _STARTED) >= started:
                parent = stat_field(pid, _PARENT)
                adopted = parent == 1 or os.getsid(parent) != os.getsid(0)
                if adopted and parent != os.getpid():
                    found[pid] = cpu_seconds_of(pid)
    return found
