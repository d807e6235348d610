"""What pytest and its workers tell each other. Each order gets one answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..probes.identity import GatedTest, Tests
from ..results.machine import Machine
from ..results.record import Record
from ..sources.sharing import Ticket
from .problems import Problem

PROTOCOL = 6
"""The project under test may be pytest-energy itself, so the two ends can differ."""


@dataclass(frozen=True)
class Watch:
    """What a worker is to look out for: the arguments of a `Tripwire`."""

    journal: str
    files: list[str]
    functions: dict[str, list[int]]
    modules: list[str]
    ways: dict[str, tuple[str, int]]
    project: str


class Event(NamedTuple):
    """A process ran a changed function that begins at `line`, or loaded or read a changed file."""

    kind: str
    file: str
    line: int


@dataclass(frozen=True)
class Start:
    """The first order. The answer is `Collected`."""

    arguments: Sequence[str]
    files: Sequence[str] | None
    """The only test files to collect."""
    work: str
    tree: str
    """Stands for the working tree `work`."""
    scratch: str
    sensors: Ticket
    watch: Watch | None = None
    """With it, the worker gives events in place of figures."""


@dataclass(frozen=True)
class RunTest:
    """Start a test. The answer is `AtBenchmark` or `Done`. Without a `core` it takes no turns."""

    key: str
    core: int | None = None
    explain: frozenset[str] = frozenset()
    """Run it only for a profile of its ``energy``, or for these `Setting.sites`."""
    is_brief: bool = False
    """For a quick look. A worker that is watched then calls each benchmark only once."""


@dataclass(frozen=True)
class TakeTurn:
    """Time that many calls. The answer is `TurnTaken`."""

    calls: int
    core: int


@dataclass(frozen=True)
class FinishBenchmark:
    """Make the remaining passes. The answer is the test's next `AtBenchmark`, or `Done`."""

    passes: int
    settled: frozenset[str] = frozenset()
    """The metrics that need no more."""


@dataclass(frozen=True)
class TearDown:
    """End the fixtures of every scope. The answer is `Done`."""


@dataclass(frozen=True)
class Collected:
    """The gated tests that a worker has found."""

    tests: Tests
    errors: Mapping[str, Problem]
    """By the file or folder that could not be collected; by nothing if pytest did not start."""
    loaded: Mapping[str, str] = field(default_factory=dict)
    """The file of each module and shared library that was loaded since the last answer."""
    events: Mapping[str, Collection[Event]] = field(default_factory=dict)
    """By the file or folder that was being collected; by nothing for pytest's own start."""

    def problem_of(self, test: GatedTest) -> Problem | None:
        """What kept it from being collected, if anything did."""
        return next((e for where, e in self.errors.items() if test.file.startswith(where)), None)


@dataclass(frozen=True)
class AtBenchmark:
    """The test has warmed a benchmark up, and waits for its turns."""

    name: str
    call_seconds: float
    turn_seconds: float
    """How long a turn must be for the sensors."""


@dataclass(frozen=True)
class TurnTaken:
    """What one turn took."""

    figures: Mapping[str, float | None]
    """For one call, by metric."""


@dataclass(frozen=True)
class Done:
    """A test has ended, with its `records` unless it had a `problem`."""

    problem: Problem | None
    records: Mapping[str, Record] = field(default_factory=dict)
    """By the result's name."""
    machine: Machine = field(default_factory=dict)
    took_turns: frozenset[str] = frozenset()
    loaded: Mapping[str, str] = field(default_factory=dict)
    events: Collection[Event] = ()
    measured_events: Collection[Event] = ()
    """Those that happened inside one of its figures."""


Order = Start | RunTest | TakeTurn | FinishBenchmark | TearDown
Answer = Collected | AtBenchmark | TurnTaken | Done
