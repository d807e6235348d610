"""Peak memory of any number of windows, nested or overlapping."""

from collections.abc import Callable, Sequence

from ...runtime.clock import Clock, Ticker
from ...runtime.system import thread, time
from ...sources.processes import may_have_children
from ...sources.protocol import KnowsMemory
from ..accelerators import torch_cuda
from . import gauges, gpu, recycled

_SAMPLE_SECONDS = 0.025
_CALM_SECONDS = 0.06
_SLOWEST_SAMPLE_SECONDS = 0.5
_SHARE_OF_A_CORE = 0.004


class Watch:
    """One window's levels at entry, and the most that each has grown since."""

    entry = children_entry = torch_entry = recycled = growth = torch_growth = cards_growth = 0
    cards_entry: int | None = None
    sees_torch_resets = False

    def __init__(self, gpus: Sequence[KnowsMemory]) -> None:
        self.gpus = gpus
        self.stamps: list[int] = []


class MemoryTracker:
    """A process has one high-water mark, so all its windows share one tracker."""

    def __init__(self, clock: Clock) -> None:
        self.own = gauges.own_gauge()
        self._clock, self._lock = clock, thread.RLock()
        self._children = gauges.Children()
        self._watches: list[Watch] = []
        self._sampler = Ticker(clock, self._sample, _SAMPLE_SECONDS)
        self._unhook_torch: Callable[[], None] | None = None

    def begin(self, gpus: Sequence[KnowsMemory], stamp: bool, childless: bool) -> Watch:
        watch, since = Watch(gpus), time.thread_time()
        with self._lock:
            if self._watches:
                self._fold()  # what follows erases the peaks of the windows that are already open
            if stamp and self.own.exact:
                watch.stamps = recycled.stamp_free_memory()
            watch.children_entry = 0 if childless else self._children.read()
            if cuda := torch_cuda():
                watch.torch_entry = gpu.reset_torch_peak(cuda)
            elif gpus:
                watch.cards_entry = gpu.cards_bytes(gpus)
            watch.entry = self.own.reset()
            self._sampler.hold()
            self._unhook_torch = self._unhook_torch or gpu.before_torch_resets(self._fold)
            watch.sees_torch_resets = bool(self._unhook_torch)
            self._watches.append(watch)
        self._clock.charge(since)
        return watch

    def end(self, watch: Watch, childless: bool) -> None:
        since = time.thread_time() if watch.stamps else None  # checking those takes a while
        with self._lock:
            try:
                self._fold(childless=childless)
            finally:
                self._watches.remove(watch)
                self._sampler.release()
                if self._unhook_torch and not self._watches:
                    self._unhook_torch()
                    self._unhook_torch = None
        if since:
            self._clock.charge(since)

    def _fold(self, sampling: bool = False, childless: bool = False) -> None:
        """Take the peaks so far into each open window."""
        with self._lock:
            children = 0 if childless else self._children.read()
            level, peak = self.own.read() if children else (0, self.own.peak())
            cuda = torch_cuda()
            for watch in self._watches:
                growth = max(peak, level + children - watch.children_entry) - watch.entry
                if watch.stamps and not sampling:
                    watch.recycled += recycled.take_overwritten(watch.stamps, growth > 2**20)
                watch.growth = max(watch.growth, growth + watch.recycled)
                if cuda and not sampling:
                    growth = gpu.torch_peak(cuda) - watch.torch_entry
                    watch.torch_growth = max(watch.torch_growth, growth)
                elif not cuda and watch.cards_entry is not None:
                    growth = (gpu.cards_bytes(watch.gpus) or 0) - watch.cards_entry
                    watch.cards_growth = max(watch.cards_growth, growth)

    def _sample(self) -> float:
        # Even waking up costs, so while the kernel's own mark covers everything, seldom look.
        covered = self.own.exact and not may_have_children()
        if covered and all(watch.cards_entry is None for watch in self._watches):
            return _CALM_SECONDS
        before = time.thread_time()
        self._fold(sampling=True)
        cost = time.thread_time() - before
        return min(_SLOWEST_SAMPLE_SECONDS, max(_SAMPLE_SECONDS, cost / _SHARE_OF_A_CORE))
