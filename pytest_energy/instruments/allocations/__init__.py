"""What Python and NumPy allocate: to the byte, and what any code leaves behind."""

import contextlib
import sys
import tracemalloc
import warnings
from collections.abc import Iterator, Sequence
from gc import collect
from itertools import pairwise
from typing import NamedTuple

from ...results.metrics import ALLOCATED, LEAKED
from ...warning import CodedWarning
from ..memory import heap, old_objects_set_aside
from ..memory.captured import log_handlers
from ..protocol import Instrument, Observation, Round, Setting, Stage, Turn

_QUICK_CALL_SECONDS, _BATCH_SECONDS, _LARGEST_FIRST_BATCH = 0.05, 0.005, 200
_PATIENCE_SECONDS = 2.0
"""How long memory may keep growing before that is called a leak, and not a cache that fills."""
_OWN_BYTES, _LEAST_LEAK = 600, 32
_ENOUGH_BLOCKS = 20
_LEAST_HEAP_LEAK = 128
_HEAP_NOISE_BYTES = 16 * 2**10
"""glibc counts the freed blocks that it keeps at hand as used."""
_MOST_LOST_BYTES = 2**29
"""A quick call could lose all of the machine's memory within our patience."""
_IN_USE = CodedWarning("allocations are unknown: the code uses tracemalloc itself", "tracemalloc")


@contextlib.contextmanager
def tracing(frames: int) -> Iterator[None]:
    with old_objects_set_aside():  # so that a collection takes no time
        tracemalloc.start(frames)
        try:
            yield
        finally:
            tracemalloc.stop()


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """pytest keeps every log record and warning until the test ends, and that is no leak."""

    def refuse(*arguments: object) -> bool:
        return False

    with contextlib.ExitStack() as undo:
        for handler in log_handlers():
            handler.addFilter(refuse)
            undo.callback(handler.removeFilter, refuse)
        if "_pytest" in sys.modules:
            undo.callback(setattr, warnings, "showwarning", warnings.showwarning)
            warnings.showwarning = refuse  # type: ignore[assignment]
        yield


def _forget_attribute_names() -> None:
    """Python caches thousands of the names given to `getattr`, which fills as slowly as a leak."""
    if sys.version_info >= (3, 13):
        sys._clear_internal_caches()
    else:
        sys._clear_type_cache()


class _Level(NamedTuple):
    calls: int
    traced_bytes: int
    all_blocks: int
    heap_bytes: int
    traced_blocks: int | None = None


def _traced_slope(a: _Level, b: _Level) -> float:
    return max(0, b.traced_bytes - a.traced_bytes - _OWN_BYTES) / (b.calls - a.calls)


def _heap_slope(a: _Level, b: _Level, noise: int = _HEAP_NOISE_BYTES) -> float:
    """What `malloc` has handed out for each call, which tracemalloc does not see of C code."""
    growth, calls = b.heap_bytes - a.heap_bytes, b.calls - a.calls
    # Each new trace costs the heap a little more than tracemalloc owns up to.
    untraced = growth - max(0, b.traced_bytes - a.traced_bytes)
    return growth / calls if untraced >= max(noise, _LEAST_HEAP_LEAK * calls) else 0.0


class Allocations(Instrument):
    """The instrument of a call's allocations and of its leak, in Python or in C.

    Tracing slows code several times, so it stops as soon as a call leaves nothing behind.
    """

    metrics = (ALLOCATED, LEAKED)
    watches = ("own pass",)
    chooses_calls = True

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.memory and setting.allocations

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        self._levels: list[_Level] = []
        self._peaks: list[int] = []
        self._calls, self._leak, self._began = 0, 0.0, self.setting.sensors.clock.now()
        batch = max(1, min(_LARGEST_FIRST_BATCH, round(_BATCH_SECONDS / turn.seconds)))
        has_time = turn.seconds < _QUICK_CALL_SECONDS and not self.setting.brief
        self._planned = [1, 1, batch] if has_time else [1]
        self._singles, self._usable = min(2, len(self._planned)), not tracemalloc.is_tracing()
        with unrecorded(), tracing(1) if self._usable else contextlib.nullcontext():
            self._witness = bytearray()  # its trace is lost if the code stops or clears the tracing
            yield

    def start(self) -> None:
        tracemalloc.reset_peak()
        self._entry = tracemalloc.get_traced_memory()[0]

    def stop(self) -> Observation:
        peak = tracemalloc.get_traced_memory()[1]
        if len(self._peaks) < self._singles:
            self._peaks.append(max(0, peak - self._entry))
        return Observation({})

    def next_calls(self) -> int:
        self._usable = self._usable and tracemalloc.get_object_traceback(self._witness) is not None
        if not self._usable or not (self.setting.leaks or self._calls < self._singles):
            return 0
        _forget_attribute_names()
        collect()
        blocks, traced = sys.getallocatedblocks(), tracemalloc.get_traced_memory()[0]
        in_heap = heap.usage().used - tracemalloc.get_tracemalloc_memory()
        self._levels.append(_Level(self._calls, traced, blocks, in_heap))
        calls = self._planned.pop(0) if self._planned else self._calls_while_it_grows()
        self._calls += calls
        return calls

    def _calls_while_it_grows(self) -> int:
        first, now = self._levels[0], self._levels[-1]
        stretches = list(pairwise(self._levels))[-2:]
        traced = [_traced_slope(*stretch) for stretch in stretches]
        if traced[-1] < _LEAST_LEAK or self._only_replaces():
            traced = [0.0]
        in_heap = [_heap_slope(*stretch) for stretch in stretches]
        # A list that grows is traced whole when it first moves, so one stretch proves nothing.
        self._leak = max(min(traced), min(in_heap))
        # Where calls are quick, more of them tell a small leak from the noise.
        is_unsure = self._singles > 1 and _heap_slope(*stretches[-1], noise=0)
        if not (traced[-1] or in_heap[-1] or is_unsure):
            return 0
        elapsed = self.setting.sensors.clock.now() - self._began
        is_enough = (
            elapsed > _PATIENCE_SECONDS or now.heap_bytes - first.heap_bytes > _MOST_LOST_BYTES
        )
        if is_enough and len(self._levels) > 3:
            return 0
        return max(1, min(self._calls, round(self._calls * (_PATIENCE_SECONDS / elapsed - 0.8))))

    def _only_replaces(self) -> bool:
        """A full cache drops entries from before the tracing, which only Python's count shows."""
        before, now = self._levels[-2:]
        traced_blocks = len(tracemalloc.take_snapshot().traces)
        self._levels[-1] = now._replace(traced_blocks=traced_blocks)
        if before.traced_blocks is None or not now.all_blocks:
            return False
        more = traced_blocks - before.traced_blocks
        return more >= _ENOUGH_BLOCKS and now.all_blocks - before.all_blocks < more / 5

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        if not self._usable:
            return Observation({}, [_IN_USE])
        leak = round(self._leak) if self._leak >= _LEAST_LEAK else 0
        leaked = {LEAKED.name: leak} if self.setting.leaks else {}
        return Observation({ALLOCATED.name: min(self._peaks), **leaked})
