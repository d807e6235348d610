"""CPU time of this process and all its descendants, living or ended."""

import contextlib
import os
import sys
import time
from typing import TYPE_CHECKING

from ..clock import overhead

if TYPE_CHECKING:
    import psutil

if sys.platform != "win32":
    import resource

_CAN_PEEK = hasattr(os, "waitid")
_PEEK = os.WEXITED | os.WNOHANG | os.WNOWAIT if sys.platform != "win32" and _CAN_PEEK else 0
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_QUICKEST_FORK_SECONDS = 100e-6
"""No child can start and do work in less time, so looking again sooner would be wasted."""

# Windows keeps no account of ended children, so the last time seen of each is kept here.
_last_seen: dict[tuple[int, float], float] = {}


def may_have_children() -> bool:
    """Answer in a microsecond, where listing children takes milliseconds. Reaps nothing."""
    if sys.platform != "win32" and _CAN_PEEK:
        try:
            os.waitid(os.P_ALL, 0, _PEEK)
        except ChildProcessError:
            return False
    return True


def descendants() -> list[int]:
    """Process ids, parents before their children."""
    if not _LISTS_CHILDREN:
        import psutil

        return [child.pid for child in psutil.Process().children(recursive=True)]
    family = [os.getpid()]
    for pid in family:
        with contextlib.suppress(OSError):  # it has just ended
            for thread in os.listdir(f"/proc/{pid}/task"):
                path = f"/proc/{pid}/task/{thread}/children"
                with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                    family += map(int, file.read().split())
    return family[1:]


def _ended_children_seconds() -> float:
    if sys.platform == "win32":
        return sum(_last_seen.values())
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage[0] + usage[1]


def _seconds_of(process: "psutil.Process") -> float:
    times = process.cpu_times()
    own = times.user + times.system
    if sys.platform == "win32":
        _last_seen[process.pid, process.create_time()] = own
        return 0.0
    if sys.platform == "linux":
        # The id that clock_getcpuclockid(3) gives: nanoseconds, where /proc counts 10 ms ticks.
        with contextlib.suppress(OSError):
            own = time.clock_gettime(~process.pid << 3 | 2)
    return float(own + times.children_user + times.children_system)


def _children_seconds() -> float:
    import psutil

    for _ in range(5):
        ended, living, steady = _ended_children_seconds(), 0.0, True
        for pid in descendants():
            try:
                living += _seconds_of(psutil.Process(pid))
            except (psutil.ZombieProcess, psutil.AccessDenied):
                pass
            except psutil.NoSuchProcess:
                steady = False
        # A child reaped during the walk would be counted twice, or not at all.
        if steady and (sys.platform == "win32" or ended == _ended_children_seconds()):
            break
    return living + _ended_children_seconds()


class _Childless:
    """The last look that found no living child."""

    until = 0.0
    ended_seconds = 0.0


def cpu_seconds() -> float:
    """CPU time so far of all threads and descendants, less the instrument's own."""
    now = time.perf_counter()
    if now < _Childless.until:
        children = _Childless.ended_seconds
    elif may_have_children():
        before = time.thread_time()
        children = _children_seconds()
        overhead.add(time.thread_time() - before)
    else:
        children = _Childless.ended_seconds = _ended_children_seconds()
        _Childless.until = now + _QUICKEST_FORK_SECONDS
    return time.process_time() + children - overhead.cpu_seconds
