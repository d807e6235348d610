"""The little that a process can have only one of: its CPU account, open devices, memory mark."""

import atexit
from collections.abc import Callable
from typing import Any, TypeVar
from weakref import WeakSet

from ..runtime.clock import Clock
from ..runtime.system import os
from .pool import SourcePool

T = TypeVar("T")


class ProcessState:
    """What all the measurements of a process share."""

    def __init__(self) -> None:
        self.clock = Clock()
        self.pool = SourcePool(self.clock)
        self.window_watchers: list[Callable[[Any], None]] = []
        """Each is told of every `measure()` that ends, as a trace is to mark it."""
        self.idle_holders: WeakSet[Any] = WeakSet()
        """Each keeps sources open outside any window, until its `release` is called."""
        self._parts: dict[object, Any] = {}

    def only(self, kind: Callable[[Clock], T]) -> T:
        """This process's one instance of something that windows share."""
        part: T = self._parts.get(kind) or self._parts.setdefault(kind, kind(self.clock))
        return part


_by_pid: dict[int, ProcessState] = {}


def this_process() -> ProcessState:
    """A forked child inherits our objects but not our threads, so it gets a state of its own."""
    return _by_pid.get(pid := os.getpid()) or _by_pid.setdefault(pid, ProcessState())


def close_sources() -> None:
    """Close the open sources, such as a serial port. The next window opens what it needs.

    Those that an open window or a running ``pytest --energy`` still reads stay open.
    """
    for holder in list(this_process().idle_holders):
        holder.release()
    this_process().pool.close()


atexit.register(lambda: this_process().pool.close(even_in_use=True))
