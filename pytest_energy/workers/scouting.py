"""In a worker: telling which imports, fixtures and calls meet the change."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import pytest

from ..instruments.protocol import Instrument, Observation, Setting, Turn
from ..instruments.registry import register_instrument
from ..measuring.driver import Driver, Schedule
from ..measuring.schedules import Plan
from ..runtime.system import time
from .imports import GrowingFile
from .messages import Done, Event, Watch
from .problems import Problem
from .tripwire import NAMES, RUNS, Tripwire

_CALLS, _LEAST_SECONDS, _MOST_SECONDS = 60, 0.003, 0.3
"""To meet code that only some calls run. The limit is that of a full comparison's longest look."""
_SECONDS_IF_NAMED = 0.5
"""However many calls that makes, where they mention a changed function."""
_UNWATCHED = Problem("it replaces Python's tracer")


class Scout:
    """The hooks of a worker that is watched, and so is not timed."""

    def __init__(self, watch: Watch) -> None:
        self._watch, self._journal = watch, GrowingFile(watch.journal)
        self._events: list[Event] = []
        self._collecting, self._sorted = [""], 0
        self.at_import: dict[str, set[Event]] = {}
        """By the file or folder that was being collected; by nothing for pytest's own start."""
        self._of_fixtures: dict[str, set[Event]] = {}
        self._unmeasured = {
            Event(RUNS, file, line) for file, lines in watch.functions.items() for line in lines
        }
        self._began: int | None = None
        self._is_thorough = self._needs_more_calls = False
        self.windows: list[tuple[int, int]] = []
        """The stretches of events in which the latest test was being measured."""
        InsideFigures.scout = self
        register_instrument(InsideFigures)
        self._tripwire = Tripwire(**vars(watch))
        self._tripwire.start()

    def now(self) -> int:
        """The number of events so far. Any that happens again from here on is a new one."""
        for kind, number, line in map(bytes.split, self._journal.new_lines()):
            self._events.append(Event(kind.decode(), self._watch.files[int(number)], int(line)))
        self._tripwire.noted.clear()
        return len(self._events)

    def _since(self, start: int) -> set[Event]:
        return {event for event in self._events[start : self.now()] if event.kind != NAMES}

    def _sort_imports(self) -> None:
        if events := self._since(self._sorted):
            self.at_import.setdefault(self._collecting[-1], set()).update(events)
        self._sorted = len(self._events)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        self._sort_imports()
        self._collecting.append(str(collector.path.resolve()) if collector.parent else "")
        try:
            return (yield)
        finally:
            self._sort_imports()
            self._collecting.pop()

    def pytest_collection_finish(self) -> None:
        self._sort_imports()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        start = self.now()
        try:
            return (yield)
        finally:
            if fixturedef.scope != "function":  # later tests get its value without running it
                self._of_fixtures.setdefault(fixturedef.argname, set()).update(self._since(start))

    def begin(self, is_thorough: bool) -> None:
        """A test is about to run. What a thread or a child has done since the last is its too."""
        self._began = self.now() if self._began is None else self._began
        self._is_thorough, self._needs_more_calls, self.windows = is_thorough, False, []

    def schedule(self, drivers: Sequence[Driver], plan: Plan) -> Schedule:
        """Further calls of each benchmark, for as long as they could show something new."""
        for driver in drivers if self._is_thorough else ():
            yield driver, Turn("warm-up", calls=0)
            start, calls, seconds = time.perf_counter(), 1, driver.call_seconds
            while seconds < self._seconds_to_call(calls):
                batch = min(
                    calls, max(_CALLS - calls, 0) or calls, driver.calls_in(_MOST_SECONDS / 8)
                )
                yield driver, Turn("unrecorded", batch)
                calls, seconds = calls + batch, time.perf_counter() - start
                driver.call_seconds = seconds / (calls - 1)
            self._needs_more_calls |= calls < _CALLS

    def _seconds_to_call(self, calls: int) -> float:
        measured = self._measured()
        if self._since(self._began or 0):  # it is reached, and may only measure more functions
            return _MOST_SECONDS if calls < _CALLS and self._unmeasured - measured else 0
        if any(event.kind == NAMES for event in measured):
            return _SECONDS_IF_NAMED
        return _MOST_SECONDS if calls < _CALLS else _LEAST_SECONDS

    def _measured(self) -> set[Event]:
        # The first is around the test's body, and is dropped once the test measures something.
        windows = self.windows[1:] or self.windows
        return {event for start, end in windows for event in self._events[start:end]}

    def report(self, item: pytest.Item, done: Done) -> Done:
        """The test's answer with its events, and without figures, which would be wrong."""
        events = self._since(self._began or 0)
        measured = set() if done.problem else self._measured()
        self._began, named = len(self._events), {e for e in measured if e.kind == NAMES}
        events |= named if self._needs_more_calls else set()
        for name in getattr(item, "fixturenames", ()):
            events |= self._of_fixtures.get(name, set())
        self._unmeasured -= (measured := measured - named)
        problem = done.problem or (None if self._tripwire.is_whole() else _UNWATCHED)
        return replace(done, problem=problem, records={}, events=events, measured_events=measured)


class InsideFigures(Instrument):
    """Tells the scout when code runs inside a figure, and not merely on the way to it."""

    scout: ClassVar[Scout]

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.gated

    def start(self) -> None:
        self._start = self.scout.now()

    def stop(self) -> Observation:
        self.scout.windows.append((self._start, self.scout.now()))
        return Observation({})
