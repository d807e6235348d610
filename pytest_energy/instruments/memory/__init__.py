"""Peak memory, of this process with its children, and of the GPU."""

import contextlib
from sys import modules

from ...results.metrics import GPU_MEMORY, MEMORY, Metric
from ...sources.shared_state import this_process
from ...warning import CodedWarning
from ..accelerators import torch_cuda
from ..protocol import Instrument, Observation, Setting
from . import gauges, heap
from .tracker import MemoryTracker

_HARMLESS_CHILD_SECONDS = 0.0005
"""In less CPU time than this, children cannot touch enough pages to matter."""


class Memory(Instrument):
    """A window's peak depends on how the heap reuses blocks. In an own pass it does not."""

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
            self._undo.enter_context(heap.unrecycled())
        self._children = sensors.cpu.look()
        stamp = self.occasion == "window" and not quick
        gpus = () if quick else sensors.gpus
        self._watch = self._tracker.begin(gpus, stamp, sensors.cpu.is_childless())

    def stop(self) -> Observation:
        watch, cpu = self._watch, self.setting.sensors.cpu
        try:
            seconds, escapes = cpu.look()
            self._tracker.end(watch, cpu.is_childless())
        finally:
            if self._undo:
                self._undo.close()
        seen = Observation({MEMORY.name: watch.growth})
        if seconds - self._children[0] > _HARMLESS_CHILD_SECONDS or escapes != self._children[1]:
            _lower_bound(seen, MEMORY, "memory of child processes is sampled")
        elif not self._tracker.own.exact:
            # No window held more than the process ever has.
            room = gauges.lifetime_peak() - watch.entry - watch.growth
            _lower_bound(seen, MEMORY, "peak memory is sampled on this system", max(0, room))
        if torch_cuda():
            seen.values[GPU_MEMORY.name] = watch.torch_growth
            if not watch.sees_torch_resets:
                _lower_bound(seen, GPU_MEMORY, "CUDA's peak may have been reset unseen")
        elif watch.cards_entry is not None:
            seen.values[GPU_MEMORY.name] = watch.cards_growth
            if watch.cards_growth or "cupy" in modules or "jax" in modules:  # their pools hide use
                _lower_bound(seen, GPU_MEMORY, "GPU memory is sampled from the whole card")
        return seen


def _lower_bound(seen: Observation, metric: Metric, cause: str, room: int | None = None) -> None:
    seen.warnings.append(CodedWarning(f"{cause}, so it is a lower bound", "lower-bound"))
    seen.unseen[metric.name] = room
