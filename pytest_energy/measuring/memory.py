"""Peak memory of any number of windows, nested or overlapping."""

import os
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass

from ..clock import Clock, Ticker, overhead
from ..sources.processes import may_have_children
from ..sources.protocol import KnowsMemory
from . import gauges, heap
from .accelerators import torch_cuda

_SAMPLE_SECONDS = 0.025
_CALM_SECONDS = 0.06
_SLOWEST_SAMPLE_SECONDS = 0.5
_SHARE_OF_A_CORE = 0.004


@dataclass(eq=False, slots=True)
class Watch:
    """One window's levels at entry, and the highest since."""

    gpus: Sequence[KnowsMemory]
    entry: int = 0
    peak: int = 0
    children_entry: int = 0
    saw_children: bool = False
    torch_entry: int = 0
    torch_peak: int = 0
    cards_entry: int | None = None
    cards_peak: int = 0
    peak_memory: int = 0
    peak_gpu_memory: int | None = None
    warnings: tuple[str, ...] = ()


class MemoryTracker:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._own = gauges.own_gauge()
        self._torch = gauges.TorchAllocator()
        self._children = gauges.Children()
        self._watches: list[Watch] = []
        self._sampler = Ticker(Clock(), self._sample, _SAMPLE_SECONDS)

    def begin(self, gpus: Sequence[KnowsMemory], *, trim: bool = True) -> Watch:
        watch = Watch(gpus)
        self._sampler.hold()
        with self._lock:
            before = time.thread_time()
            # The resets below erase the peaks of the windows that are already open.
            if self._watches:
                self._fold()
            if trim:
                heap.trim()
            watch.children_entry = self._children.read()
            if torch_cuda():
                self._torch.reset()
                watch.torch_entry = self._torch.read()[0]
            elif gpus:
                watch.cards_entry = gauges.cards_bytes(gpus)
            watch.entry = self._own.reset()
            self._watches.append(watch)
            overhead.add(time.thread_time() - before)
        return watch

    def end(self, watch: Watch) -> None:
        """Fill in the watch's figures and warnings."""
        with self._lock:
            try:
                self._fold()
            finally:
                self._watches.remove(watch)
                self._sampler.release()
        watch.peak_memory = max(0, watch.peak - watch.entry)
        if not isinstance(self._own, gauges.HighWaterMark):
            watch.warnings += ("peak memory is sampled on this system, so it is a lower bound",)
        elif watch.saw_children:
            watch.warnings += ("memory of child processes is sampled, so it is a lower bound",)
        if torch_cuda():
            watch.peak_gpu_memory = max(0, watch.torch_peak - watch.torch_entry)
        elif watch.cards_entry is not None:
            watch.peak_gpu_memory = max(0, watch.cards_peak - watch.cards_entry)
            if watch.peak_gpu_memory:
                watch.warnings += ("GPU memory is sampled, and is that of the whole card",)

    def _fold(self, with_torch: bool = True) -> None:
        children = self._children.read()
        level, peak = self._own.read() if children else (0, self._own.peak())
        cuda = torch_cuda()
        torch_peak = self._torch.read()[1] if cuda and with_torch else 0
        for watch in self._watches:
            grown = children - watch.children_entry
            watch.peak = max(watch.peak, peak, level + grown)
            watch.saw_children |= grown > 0
            watch.torch_peak = max(watch.torch_peak, torch_peak)
            if watch.cards_entry is not None and not cuda:
                watch.cards_peak = max(watch.cards_peak, gauges.cards_bytes(watch.gpus) or 0)

    def _sample(self) -> float:
        with self._lock:
            before = time.thread_time()
            # Even waking up costs, so while the kernel's own mark covers everything, seldom look.
            exact = isinstance(self._own, gauges.HighWaterMark) and not may_have_children()
            if exact and all(watch.cards_entry is None for watch in self._watches):
                return _CALM_SECONDS
            self._fold(with_torch=False)
            cost = time.thread_time() - before
        return min(_SLOWEST_SAMPLE_SECONDS, max(_SAMPLE_SECONDS, cost / _SHARE_OF_A_CORE))


_trackers: dict[int, MemoryTracker] = {}


def tracker() -> MemoryTracker:
    """A process has one high-water mark, so all its windows share one tracker."""
    pid = os.getpid()
    return _trackers.get(pid) or _trackers.setdefault(pid, MemoryTracker())
