"""Peak memory of any number of windows, nested or overlapping."""

import contextlib
from _tracemalloc import is_tracing
from collections.abc import Callable, Iterator, Sequence

from ...runtime.clock import Clock, Ticker
from ...runtime.system import gc, os, thread, time
from ...sources.processes import HAS_PROC, may_have_children
from ...sources.protocol import KnowsMemory
from ...sources.shared_state import this_process
from ..accelerators import torch_gpu
from . import children, gauges, gpu, heap
from .recycled import Stamps

_SLACK_BYTES = 2**20
_SAMPLE_SECONDS = 0.025
_CALM_SECONDS = 0.06
_SLOWEST_SAMPLE_SECONDS = 0.5
_SHARE_OF_A_CORE = 0.004
_FOLLOW_SECONDS, _SHARE_FOR_FOLLOWING = 0.004, 0.05
"""How often busy children are looked at. Page faults do not tell the size of huge pages."""


class Watch:
    """One window's levels at entry, and the most that each has grown since."""

    entry = torch_entry = own_growth = torch_growth = cards_growth = 0
    resident_entry = resident_peak = allocated_entry = 0
    children_growth = joint_growth = 0
    freed = 0
    """The part of the resident growth that was free again when the latest child began."""
    doubt = 0
    """How much more the growth may be, for reuse of memory that could not be followed."""
    cards_entry: int | None = None
    sees_torch_resets = False
    children: children.Growth

    def __init__(self, gpus: Sequence[KnowsMemory], is_thorough: bool) -> None:
        self.gpus, self.is_thorough = gpus, is_thorough

    @property
    def growth(self) -> int:
        """Of this process and its children together."""
        return max(self.own_growth, min(self.joint_growth, self.own_growth + self.children_growth))


class MemoryTracker:
    """The memory of this process and its children. They have one mark, so all windows share it.

    The memory in use is what is resident, less the free part of it that `Stamps` stand for.
    """

    def __init__(self, clock: Clock) -> None:
        self.own, self._pid = gauges.own_gauge(), os.getpid()
        self._clock, self._lock, self._is_at_work = clock, thread.RLock(), False
        self._children, self._stamps = children.Children(), Stamps()
        self._watches: list[Watch] = []
        self._sampler = Ticker(clock, self._sample, _SAMPLE_SECONDS)
        self._unhook_torch: Callable[[], None] | None = None
        self._unhook_spawning: Callable[[], None] | None = None
        self._stop_following: Callable[[], None] | None = None
        self._pause = _FOLLOW_SECONDS
        self._collected_generation = self._allocated_before_collection = 0

    @contextlib.contextmanager
    def _at_work(self) -> Iterator[None]:
        with self._lock:
            was_at_work, self._is_at_work, since = self._is_at_work, True, time.thread_time()
            try:
                yield
            finally:
                self._is_at_work = was_at_work
                self._clock.charge(since)

    def begin(self, gpus: Sequence[KnowsMemory], is_thorough: bool, childless: bool) -> Watch:
        """A window that is not thorough costs microseconds, and may miss reuse and children."""
        watch = Watch(gpus, is_thorough)
        with self._at_work():
            # What follows erases the peaks of the windows that are already open.
            uses = self._fold() if self._watches else self._children.look(childless)
            watch.children = children.Growth(uses)
            if is_thorough:
                self._hook()
                if uses and HAS_PROC:
                    self._follow_children()
                if self.own.exact:
                    self._stamps.renew()
                    watch.allocated_entry, watch.doubt = self._stamps.allocated, self._stamps.missed
            if backend := torch_gpu():
                watch.torch_entry = gpu.reset_torch_peak(backend)
            elif gpus:
                watch.cards_entry = gpu.cards_bytes(gpus)
            self._sampler.hold()
            self._unhook_torch = self._unhook_torch or gpu.before_torch_resets(self._fold_gpus)
            watch.sees_torch_resets = bool(self._unhook_torch)
            watch.resident_entry = self.own.reset()
            watch.entry = watch.resident_entry - self._free_bytes(watch)
            if is_thorough and is_tracing():  # Python then keeps quiet about its free blocks
                watch.doubt = watch.entry
            self._watches.append(watch)
        return watch

    def end(self, watch: Watch, childless: bool) -> None:
        stop_following = None
        with self._at_work():
            try:
                self._fold(childless)
            finally:
                self._watches.remove(watch)
                self._sampler.release()
                if self._unhook_torch and not self._watches:
                    self._unhook_torch()
                    self._unhook_torch = None
                if watch.is_thorough and not any(each.is_thorough for each in self._watches):
                    self._unhook()
                    stop_following, self._stop_following = self._stop_following, None
        if stop_following:  # it waits for a thread that may want the lock
            stop_following()

    def _hook(self) -> None:
        self._collected_generation = -1
        if not self._unhook_spawning:
            self._unhook_spawning = children.before_spawning(_on_spawning)
            gc.callbacks.append(self._on_collection)

    def _unhook(self) -> None:
        if self._unhook_spawning:
            self._unhook_spawning()
            self._unhook_spawning = None
        with contextlib.suppress(ValueError):  # the program has cleared them
            gc.callbacks.remove(self._on_collection)

    def _free_bytes(self, watch: Watch) -> int:
        return self._stamps.free_bytes if watch.is_thorough else 0

    def _fold_resident(self, childless: bool = False) -> dict[int, children.Use]:
        """Take the resident peak so far, with the children's, into each open window."""
        uses, peak = self._children.look(childless), self.own.peak()
        if uses:  # a later child is not to be added to a spike that is over
            self.own.reset()
        for watch in self._watches:
            watch.resident_peak = max(watch.resident_peak, peak)
            if uses:
                theirs = watch.children.add(uses)
                watch.children_growth = max(watch.children_growth, theirs)
                ours = peak - watch.resident_entry - watch.freed
                watch.joint_growth = max(watch.joint_growth, max(0, ours) + theirs)
        return uses

    def _fold(
        self, childless: bool = False, was_collected: bool = False
    ) -> dict[int, children.Use]:
        """Bring the growth of each open window up to date."""
        uses = self._fold_resident(childless)
        is_stamped = self.own.exact and any(watch.is_thorough for watch in self._watches)
        unmapped = self._stamps.check() if is_stamped else 0
        for watch in self._watches:
            growth = watch.resident_peak - self._free_bytes(watch) - watch.entry
            # An allocator asks for more only when it has used what it had.
            if watch.is_thorough and watch.resident_peak - watch.resident_entry < _SLACK_BYTES:
                growth -= unmapped
                watch.doubt += 0 if was_collected else unmapped
            watch.own_growth, watch.resident_peak = max(watch.own_growth, growth), 0
        self._fold_gpus()
        return uses

    def _fold_gpus(self, sampling: bool = False) -> None:
        with self._lock:
            backend = torch_gpu()
            for watch in self._watches:
                if backend and not sampling:
                    growth = gpu.torch_peak(backend) - watch.torch_entry
                    watch.torch_growth = max(watch.torch_growth, growth)
                elif not backend and watch.cards_entry is not None:
                    growth = (gpu.cards_bytes(watch.gpus) or 0) - watch.cards_entry
                    watch.cards_growth = max(watch.cards_growth, growth)

    def _sample(self) -> float:
        # Even waking up costs, so while the kernel's own mark covers everything, seldom look.
        covered = self.own.exact and (self._stop_following or not may_have_children())
        if covered and all(watch.cards_entry is None for watch in self._watches):
            return _CALM_SECONDS
        before = time.thread_time()
        with self._lock:
            self._fold_resident()
            self._fold_gpus(sampling=True)
        cost = time.thread_time() - before
        return min(_SLOWEST_SAMPLE_SECONDS, max(_SAMPLE_SECONDS, cost / _SHARE_OF_A_CORE))

    def before_spawning(self) -> None:
        """Close the account of the children so far, and be ready for the next."""
        with self._at_work():
            if self._unhook_spawning:
                self._fold_resident()
                self._follow_children()
                allocated, resident = heap.allocated(), self.own.reset()
                for watch in self._watches:
                    if watch.allocated_entry and heap.glibc():
                        held = allocated - watch.allocated_entry
                        watch.freed = resident - watch.resident_entry - held

    def _follow_children(self) -> None:
        self._pause = _FOLLOW_SECONDS
        if not self._stop_following:
            self._stop_following = self._clock.spawn(self._follow, _FOLLOW_SECONDS)

    def _follow(self) -> float | None:
        before = time.thread_time()
        with self._lock:
            uses = self._fold_resident()
            is_busy = bool(uses) and self._children.are_busy
            self._pause = _FOLLOW_SECONDS if is_busy else min(1.25 * self._pause, _SAMPLE_SECONDS)
            if not uses and self._pause > 1.5 * _FOLLOW_SECONDS:
                self._stop_following = None
                return None
        cost = time.thread_time() - before
        return min(_SLOWEST_SAMPLE_SECONDS, max(self._pause, cost / _SHARE_FOR_FOLLOWING))

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        """Garbage from before a window is no part of its level at entry.

        Only the first collection of each generation can find any.
        """
        if details["generation"] <= self._collected_generation or self._is_at_work:
            return
        if not self.own.exact or os.getpid() != self._pid:  # a fork inherits this hook
            self._collected_generation = details["generation"]
            return
        with self._at_work(), contextlib.suppress(OSError):
            allocated = heap.allocated()
            if phase == "start":
                self._allocated_before_collection = allocated
                return
            self._collected_generation = details["generation"]
            entry = max((watch.allocated_entry for watch in self._watches), default=0)
            if allocated < min(entry, self._allocated_before_collection) - _SLACK_BYTES:
                self._lower_entries(self._allocated_before_collection - allocated)

    def _lower_entries(self, collected: int) -> None:
        self._fold(was_collected=True)
        self._stamps.renew(at_once=True)
        resident = self.own.reset()
        level = resident - self._stamps.free_bytes
        for watch in self._watches:
            is_old = collected > watch.own_growth + _SLACK_BYTES  # more than the window has made
            if watch.is_thorough and is_old and level < watch.entry:
                watch.entry, watch.resident_entry = level, resident
                watch.doubt += watch.own_growth  # it may still hold what it had taken until now


def _on_spawning() -> None:
    """A forked child inherits this hook, and has a tracker of its own."""
    this_process().only(MemoryTracker).before_spawning()
