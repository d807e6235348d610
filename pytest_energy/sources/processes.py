"""The descendants of this process: who they are, and what CPU time and memory they use.

Linux is asked directly, since psutil reads /proc through functions that a test may have faked.
"""

import contextlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

from ..runtime.system import os, read_file, time

_CAN_PEEK = hasattr(os, "waitid")
_DARWIN_PEEK = 0x04 | 0x01 | 0x20
"""WEXITED, WNOHANG and WNOWAIT in macOS's sys/wait.h."""
HAS_PROC = sys.platform == "linux" and os.access("/proc/thread-self/children", os.R_OK)


class Accounted(Protocol):
    def account(self) -> Any: ...


@cache
def own_job() -> Accounted | None:
    """On Windows, a job object that holds this process and all that it starts."""
    if sys.platform == "win32":
        from .windows import Job

        with contextlib.suppress(OSError):
            (job := Job()).add(os.getpid())
            for pid in descendants():
                with contextlib.suppress(OSError):  # it has just ended
                    job.add(pid)
            return job
    return None


def may_have_children() -> bool:
    """Answer in a microsecond, where listing children takes milliseconds. Reaps nothing."""
    if sys.platform == "win32":
        return not (job := own_job()) or job.account().living > 1
    if not _CAN_PEEK:
        return _peek_through_libc()()
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


@cache
def _peek_through_libc() -> Callable[[], bool]:
    """macOS has waitid, though Python offers it there only from 3.13 on."""
    import ctypes

    waitid, siginfo = ctypes.PyDLL(None).waitid, ctypes.create_string_buffer(256)
    flags = _DARWIN_PEEK if sys.platform == "darwin" else os.WEXITED | os.WNOHANG | os.WNOWAIT
    return lambda: not waitid(getattr(os, "P_ALL", 0), 0, siginfo, flags)


def descendants(of: int | None = None) -> list[int]:
    """Process ids, parents before their children. By default, those of this process."""
    if not HAS_PROC:
        return [child.pid for child in _ask_psutil(of or os.getpid(), "children", True)]
    family = [of or os.getpid()]
    for pid in family:
        with contextlib.suppress(OSError):  # it has just ended
            for thread in os.listdir(f"/proc/{pid}/task"):
                with contextlib.suppress(OSError):
                    family += map(int, read_file(f"/proc/{pid}/task/{thread}/children").split())
    return family[1:]


def _ask_psutil(pid: int, question: str, *arguments: object) -> Any:
    import psutil

    try:
        return getattr(psutil.Process(pid), question)(*arguments)
    except (psutil.ZombieProcess, psutil.AccessDenied) as error:
        raise PermissionError from error
    except psutil.NoSuchProcess as error:
        raise ProcessLookupError from error


def stat_field(pid: int, number: int) -> int:
    """A field of /proc/PID/stat, numbered as in proc(5). The second, a name, may hold spaces."""
    return int(read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()[number - 3])


def cpu_seconds_of(pid: int) -> float:
    """The CPU time of a process and the children that it has reaped. OSError if it is gone."""
    if sys.platform != "linux":
        return float(sum(_ask_psutil(pid, "cpu_times")[:4]))
    reaped = (stat_field(pid, 16) + stat_field(pid, 17)) / os.sysconf("SC_CLK_TCK")
    # The id that clock_getcpuclockid(3) gives: nanoseconds, where /proc counts 10 ms ticks.
    return reaped + time.clock_gettime(~pid << 3 | 2)


def resident_bytes(pid: int) -> int:
    if sys.platform != "linux":
        return int(_ask_psutil(pid, "memory_info").rss)
    return int(read_file(f"/proc/{pid}/statm").split()[1]) * os.sysconf("SC_PAGE_SIZE")


def private_bytes(pid: int) -> int:
    """Resident memory that no other process shares. This walks the page tables, so it is slow."""
    if sys.platform != "linux":
        return int(_ask_psutil(pid, "memory_full_info").uss)
    lines = read_file(f"/proc/{pid}/smaps_rollup").splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith(b"Private_")) * 1024
