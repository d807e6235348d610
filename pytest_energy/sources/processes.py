"""The descendants of this process: who they are, and what CPU time and memory they use.

Linux is asked directly, since psutil reads /proc through functions that a test may have faked.
"""

import contextlib
import sys
from collections.abc import Callable
from functools import cache
from mmap import PAGESIZE
from typing import Any, NamedTuple, Protocol

from ..runtime.system import os, read_file, resource, time

PAGE_BYTES = PAGESIZE
_FORKED_WITHOUT_EXEC = 0x40
_FAULTS_IN_A_MOMENT = 100
_CAN_PEEK = hasattr(os, "waitid")
_DARWIN_PEEK = 0x04 | 0x01 | 0x20
"""WEXITED, WNOHANG and WNOWAIT in macOS's sys/wait.h."""
HAS_PROC = sys.platform == "linux" and os.access("/proc/thread-self/children", os.R_OK)


class Accounted(Protocol):
    """A set of processes of which the system keeps an account."""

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
    return int(read_file(f"/proc/{pid}/statm").split()[1]) * PAGE_BYTES


class Footprint(NamedTuple):
    """A process's memory in bytes, and its page faults. One that has ended has only the faults."""

    resident: int = 0
    highest: int = 0
    files: int = 0
    """The part of `resident` that is mapped from files, such as libraries."""
    faults: int = 0
    reaped_faults: int = 0
    is_fork: bool = False
    """Whether it still runs its parent's program, and so shares pages with it."""


def footprint(pid: int) -> Footprint:
    """Only Linux tells more than the sizes. OSError if the process is gone."""
    if sys.platform != "linux":
        memory = _ask_psutil(pid, "memory_info")
        return Footprint(memory.rss, getattr(memory, "peak_wset", memory.rss))
    counts = _fault_counts(pid)
    for _ in range(3):  # the sizes and the faults must be those of one moment
        before, status, counts = counts, read_file(f"/proc/{pid}/status"), _fault_counts(pid)
        if counts.is_fork == before.is_fork and counts.faults - before.faults < _FAULTS_IN_A_MOMENT:
            break
    resident, highest, files = (_size(status, name) for name in (b"VmRSS", b"VmHWM", b"RssFile"))
    return counts._replace(resident=resident, highest=highest, files=files)


def _fault_counts(pid: int) -> Footprint:
    fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    flags, minor, reaped_minor, major, reaped_major = map(int, fields[6:11])
    is_fork = bool(flags & _FORKED_WITHOUT_EXEC)
    return Footprint(0, 0, 0, minor + major, reaped_minor + reaped_major, is_fork)


def _size(table: bytes, name: bytes) -> int:
    """The bytes in a line such as ``VmRSS: 12 kB``, or 0 if there is none."""
    rest = table.partition(b"\n" + name + b":")[2]
    return int(rest.split(None, 1)[0]) * 1024 if rest else 0


def reaped_faults() -> int:
    """The page faults of the children that this process has waited for, on Linux."""
    if sys.platform != "linux":
        return 0
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_minflt + usage.ru_majflt


def inherited_bytes(pid: int) -> int:
    """What a fork on Linux still shares with its parent. This walks its pages, so it is slow."""
    table = read_file(f"/proc/{pid}/smaps_rollup")
    if not _size(table, b"Rss"):
        raise ProcessLookupError(pid)
    return max(0, _size(table, b"Anonymous") - _size(table, b"Private_Dirty"))
