"""The memory of child processes, however briefly they live.

The kernel's `ru_maxrss` will not do: it is the most of any child so far, and starts from the
parent's size. But a living child has a high-water mark of its own, and what it took between the
last look and its end shows in its page faults, which the kernel hands to whoever reaps it.
"""

import contextlib
import sys
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any, NamedTuple

from ...sources.processes import (
    HAS_PROC,
    PAGE_BYTES,
    Footprint,
    descendants,
    footprint,
    inherited_bytes,
    may_have_children,
    reaped_faults,
)

if sys.platform != "win32":
    import _posixsubprocess  # noqa: F401  # it is wrapped before a late `subprocess` takes from it

_SPAWNERS = (
    ("_posixsubprocess", "fork_exec"),
    ("subprocess", "_fork_exec"),
    ("os", "fork"),
    ("os", "posix_spawn"),
    ("os", "posix_spawnp"),
    ("os", "system"),
)
_FEW_FAULTS = 2**20 // PAGE_BYTES
_NEVER_SEEN = 0
"""Stands for the id of the children that came and went between two looks."""


class Use(NamedTuple):
    """A child's own bytes now, or None if it has ended, and the most since the look before."""

    level: int | None
    peak: int


class _Child:
    """What is known of one process, whose libraries and inherited pages are not its own."""

    def __init__(self) -> None:
        self.last = Footprint()
        self.level = self._inherited = self._faults_at_last_walk = 0

    def update(self, pid: int, now: Footprint) -> Use:
        last, self.last = self.last, now
        at_most = self.level + (now.faults - last.faults) * PAGE_BYTES
        if not now.resident:
            self.level = 0
            return Use(None, at_most)
        if not now.is_fork:
            self._inherited = 0
        elif now.faults - self._faults_at_last_walk >= _FEW_FAULTS:
            with contextlib.suppress(OSError):  # it has just ended, or is not ours to look into
                self._inherited, self._faults_at_last_walk = inherited_bytes(pid), now.faults
        if now.is_fork and not self._faults_at_last_walk:
            # Too young to have written much. After a vfork, even its own pages are the parent's.
            self.level, self.last = at_most, now._replace(highest=0)
            return Use(at_most, at_most)
        shared = now.files + self._inherited
        self.level, highest = max(0, now.resident - shared), now.highest - shared
        # A spike that stays under an earlier one leaves the mark where it was.
        peak = highest if now.highest != last.highest else min(highest, at_most)
        return Use(self.level, max(self.level, peak))


class Children:
    """All the descendants of this process."""

    def __init__(self) -> None:
        self._known: dict[int, _Child] = {}
        self._ended_faults = reaped_faults()
        self.are_busy = False
        """Whether the last look found that any had touched memory."""

    def look(self, childless: bool = False) -> dict[int, Use]:
        """Each one's use, by process id. One that has ended is told of a last time."""
        ended_faults, found = _survey(childless)
        if not (found or self._known or ended_faults != self._ended_faults):
            return {}
        gone = {pid: self._known.pop(pid) for pid in self._known.keys() - found.keys()}
        unseen = ended_faults - self._ended_faults - sum(c.last.faults for c in gone.values())
        self._ended_faults, self.are_busy = ended_faults, bool(gone or unseen)
        uses = {pid: Use(None, child.level) for pid, child in gone.items()}
        if unseen > 0:
            pid = max(uses, key=lambda each: uses[each].peak, default=_NEVER_SEEN)
            uses[pid] = Use(None, unseen * PAGE_BYTES + (gone[pid].level if gone else 0))
        for pid, now in found.items():
            child = self._known.setdefault(pid, _Child())
            self.are_busy |= now != child.last
            uses[pid] = child.update(pid, now)
        return uses


def _survey(childless: bool) -> tuple[int, dict[int, Footprint]]:
    """The page faults of all that have been reaped, by us or by others, and those that are left."""
    if childless or not may_have_children():
        return reaped_faults(), {}
    for _ in range(5):
        reaped, found, is_steady = reaped_faults(), {}, True
        for pid in descendants():
            try:
                found[pid] = footprint(pid)
            except OSError as error:
                is_steady &= isinstance(error, PermissionError)
        # One that is reaped during the walk would be counted twice, or not at all.
        if is_steady and reaped == reaped_faults():
            break
    return reaped + sum(each.reaped_faults for each in found.values()), found


class Growth:
    """How much the children have grown since a window began.

    The peaks of those that live at the same time are added up, whenever each comes. So the
    figure does not depend on how the system happens to schedule them.
    """

    def __init__(self, uses: dict[int, Use]) -> None:
        self._entry = {pid: use.level for pid, use in uses.items() if use.level is not None}
        self._peaks = dict.fromkeys(self._entry, 0)

    def add(self, uses: dict[int, Use]) -> int:
        """Gives the most that they held since the look before."""
        born = uses.keys() - self._peaks.keys()
        for pid, use in uses.items():
            self._peaks[pid] = max(self._peaks.get(pid, 0), use.peak - self._entry.get(pid, 0))
        living = {pid: self._peaks[pid] for pid, use in uses.items() if use.level is not None}
        earlier = sum(peak for pid, peak in self._peaks.items() if pid not in born)
        most = max(earlier, sum(self._peaks[pid] for pid in born | living.keys()))
        if born or not living:
            self._peaks = living
        return most


def before_spawning(action: Callable[[], None]) -> Callable[[], None]:
    """Call `action` whenever the program is about to start a process. Gives the way to stop."""

    def announced(original: Callable[..., Any]) -> Callable[..., Any]:
        def spawn(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(OSError):
                action()
            return original(*args, **kwargs)

        return spawn

    wrapped = []
    for module, name in _SPAWNERS if HAS_PROC else ():  # elsewhere, a look is too slow
        names = getattr(sys.modules.get(module), "__dict__", {})
        if type(original := names.get(name)) is BuiltinFunctionType:  # and not a test's mock
            names[name] = announced(original)
            wrapped.append((names, name, original, names[name]))

    def undo() -> None:
        for names, name, original, ours in wrapped:
            if names.get(name) is ours:
                names[name] = original

    return undo
