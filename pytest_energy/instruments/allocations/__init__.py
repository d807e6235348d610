"""What Python and NumPy allocate: exact to the byte, where resident memory moves in megabytes."""

import contextlib
import logging
import sys
import tracemalloc
import warnings
from collections.abc import Iterator, Sequence
from gc import collect, freeze, get_freeze_count, unfreeze
from itertools import pairwise
from typing import NamedTuple

from ...results.metrics import ALLOCATED, LEAKED
from ...warning import CodedWarning
from ..protocol import Instrument, Observation, Round, Setting, Stage, Turn

_QUICK_CALL_SECONDS, _BATCH_SECONDS, _LARGEST_FIRST_BATCH = 0.05, 0.005, 200
_PATIENCE_SECONDS = 2.0
"""How long memory may keep growing before that is called a leak, and not a cache that fills."""
_OWN_BYTES, _LEAST_LEAK = 600, 32
_ENOUGH_BLOCKS = 20
_IN_USE = CodedWarning("allocations are unknown: the code uses tracemalloc itself", "tracemalloc")


@contextlib.contextmanager
def tracing(frames: int) -> Iterator[None]:
    """What exists already is set aside, so that a collection takes no time."""
    was_frozen = get_freeze_count()
    if not was_frozen:
        freeze()
    tracemalloc.start(frames)
    try:
        yield
    finally:
        tracemalloc.stop()
        if not was_frozen:
            unfreeze()


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """pytest keeps every log record and warning until the test ends, and that is no leak."""

    def refuse(*arguments: object) -> bool:
        return False

    handlers = [h for h in logging.root.handlers if type(h).__name__ == "LogCaptureHandler"]
    with contextlib.ExitStack() as undo:
        for handler in handlers:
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
    traced_blocks: int | None


class Allocations(Instrument):
    """Tracing slows code several times, so it stops as soon as a call leaves nothing behind."""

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
        self._planned = [1, 1, batch] if turn.seconds < _QUICK_CALL_SECONDS else [1]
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
        if not self._usable:
            return 0
        _forget_attribute_names()
        collect()
        blocks, traced = sys.getallocatedblocks(), tracemalloc.get_traced_memory()[0]
        self._levels.append(_Level(self._calls, traced, blocks, None))
        calls = self._planned.pop(0) if self._planned else self._calls_while_it_grows()
        self._calls += calls
        return calls

    def _calls_while_it_grows(self) -> int:
        levels = self._levels
        slopes = [
            max(0, b.traced_bytes - a.traced_bytes - _OWN_BYTES) / (b.calls - a.calls)
            for a, b in pairwise(levels)
        ]
        # A list that grows is traced whole when it first moves, so one stretch proves nothing.
        self._leak = min(slopes[-2:])
        if slopes[-1] < _LEAST_LEAK or self._only_replaces():
            self._leak = 0.0
            return 0
        elapsed = self.setting.sensors.clock.now() - self._began
        if elapsed > _PATIENCE_SECONDS and len(slopes) > 2:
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
        return Observation({ALLOCATED.name: min(self._peaks), LEAKED.name: leak})
