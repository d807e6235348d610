"""Peak memory, of this process with its children, and of the GPU."""

import contextlib
from collections.abc import Iterator
from sys import modules

from ...results.metrics import GPU_MEMORY, MEMORY, Metric
from ...runtime.system import gc
from ...sources.processes import HAS_PROC, may_have_children
from ...sources.shared_state import this_process
from ...warning import CodedWarning
from ..accelerators import torch_gpu
from ..protocol import Instrument, Observation, Setting
from . import gauges, heap, pools
from .captured import capture_warnings, captured_bytes
from .tracker import MemoryTracker

_HARMLESS_CHILD_SECONDS = 0.0005
"""In less CPU time than this, children cannot touch enough pages to matter."""
_FROZEN_BY_PYTHON = 1000
"""Python 3.12 freezes a few hundred objects itself. More are a program's, and must stay so."""
_set_aside: list[object] = []


@contextlib.contextmanager
def old_objects_set_aside() -> Iterator[None]:
    """The collector neither frees what exists already, nor spends time on it."""
    # Counting the frozen objects takes as long as a tenth of a collection.
    if _set_aside or gc.get_freeze_count() > _FROZEN_BY_PYTHON:
        yield
        return
    gc.freeze()
    _set_aside.append(True)
    try:
        yield
    finally:
        _set_aside.clear()
        gc.unfreeze()


def set_aside_for_good() -> None:
    """For a process that only measures: what it holds now is no concern of any later window.

    Code that keeps objects sets off collections, which would walk all of pytest's too. And each
    window would have to account for the free blocks between them.
    """
    gc.collect()
    _set_aside.append(pools.borrow(2**16))
    gc.freeze()


@contextlib.contextmanager
def _clean_slate() -> Iterator[None]:
    """Leave a call no garbage to free, and no freed memory to reuse. That slows it."""
    with old_objects_set_aside(), heap.unrecycled():
        # The last few blocks of each size stay free, or the smallest call would take fresh pages.
        plugs = [batch for size, batch in pools.borrow(2**16) if len(batch) == 2**16 // size]
        yield
        del plugs


class Memory(Instrument):
    """The instrument of peak memory, above the level at entry.

    A window's peak depends a little on how the heap reuses blocks. In an own pass it does not.
    """

    metrics = (MEMORY, GPU_MEMORY)
    watches = ("window", "own pass")
    passes = 3
    _undo: contextlib.ExitStack | None = None

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.memory

    def start(self) -> None:
        sensors, quick = self.setting.sensors, self.setting.quick
        self._tracker = this_process().only(MemoryTracker)
        if self.occasion == "own pass":
            self._undo = contextlib.ExitStack()
            self._undo.enter_context(_clean_slate())
        self._captured = {} if quick else captured_bytes()
        self._children, self._faulted = sensors.cpu.look(), gauges.faulted_bytes()
        gpus = () if quick else sensors.gpus
        self._watch = self._tracker.begin(gpus, not quick, sensors.cpu.is_childless())

    def stop(self) -> Observation:
        watch, cpu = self._watch, self.setting.sensors.cpu
        try:
            seconds, escapes = cpu.look()
            self._tracker.end(watch, cpu.is_childless())
        finally:
            if self._undo:
                self._undo.close()
        seen = Observation({MEMORY.name: watch.growth}, capture_warnings(self._captured))
        had_children = seconds - self._children[0] > _HARMLESS_CHILD_SECONDS
        if escapes != self._children[1]:
            _lower_bound(seen, MEMORY, "peak memory lacks a process that could not be followed")
        elif had_children and not (HAS_PROC and self._tracker.own.exact and watch.is_thorough):
            room = None if may_have_children() else self._room_by_faults()
            _lower_bound(seen, MEMORY, "memory of child processes is sampled", room)
        elif not self._tracker.own.exact:
            # No window held more than the process ever has.
            room = max(0, gauges.lifetime_peak() - watch.entry - watch.growth)
            if (by_faults := self._room_by_faults()) is not None:
                room = min(room, by_faults)
            _lower_bound(seen, MEMORY, "peak memory is sampled on this system", room)
        elif watch.doubt > MEMORY.least_step:
            _lower_bound(seen, MEMORY, "peak memory may lack reused blocks", watch.doubt)
        if torch_gpu():
            seen.values[GPU_MEMORY.name] = watch.torch_growth
            if not watch.sees_torch_resets:
                _lower_bound(seen, GPU_MEMORY, "the GPU's peak may have been reset unseen")
        elif watch.cards_entry is not None:
            seen.values[GPU_MEMORY.name] = watch.cards_growth
            if watch.cards_growth or "cupy" in modules or "jax" in modules:  # their pools hide use
                _lower_bound(seen, GPU_MEMORY, "GPU memory is sampled from the whole card")
        return seen

    def _room_by_faults(self) -> int | None:
        """Nor did a window grow by more than the pages that it touched."""
        if self._faulted is None or (faulted := gauges.faulted_bytes()) is None:
            return None
        return max(0, faulted - self._faulted - self._watch.growth)


def _lower_bound(seen: Observation, metric: Metric, cause: str, room: int | None = None) -> None:
    seen.warnings.append(CodedWarning(f"{cause}, so it is a lower bound", "lower-bound"))
    seen.unseen[metric.name] = room
