"""What pytest and its workers tell each other. Each order gets one answer."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..probes.identity import Tests
from ..results.machine import Machine
from ..results.record import Record
from ..sources.sharing import Ticket
from .problems import Problem

PROTOCOL = 7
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
class Timing:
    """For a worker whose functions hold stopwatches. All but their `journal` is for the ref."""

    journal: str
    newer_tests: Collection[str] = ()
    """The files that may import from the project's `packages` what this side lacks."""
    packages: Collection[str] = ()
    formerly: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """For such a name, the module and the name that it has here."""


class Cost(NamedTuple):
    """What some calls took, and how many `entries` of any stopwatch they held."""

    calls: int = 0
    entries: int = 0
    cpu_seconds: float = 0.0
    seconds: float = 0.0

    @classmethod
    def total(cls, parts: Iterable["Cost"]) -> "Cost":
        return cls(*map(sum, zip(*parts, strict=True)))

    @classmethod
    def least(cls, runs: Iterable["Cost"]) -> "Cost":
        return cls(*map(min, zip(*runs, strict=True)))

    def less(self, seconds: float, floor: "Cost") -> "Cost":
        """That much is taken off, but it falls no lower than the `floor` by that."""
        cpu, wall = (
            max(own - seconds, min(own, least))
            for own, least in zip(self[2:], floor[2:], strict=True)
        )
        return self._replace(cpu_seconds=cpu, seconds=wall)


class Inside(NamedTuple):
    """What one function cost in one run of a test."""

    whole: Cost = Cost()
    outermost: Cost = Cost()
    """The part for which no other timed function was running."""
    callers: frozenset[tuple[str, int]] = frozenset()
    """The project's outermost functions around it, by file and first line."""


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
    timing: Timing | None = None
    """With it, the worker runs ordinary tests in place of gated ones."""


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
class TimeTest:
    """Run an ordinary test once. The answer is `Timed`."""

    key: str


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
    ordinary: Collection[str] = ()
    """With a `Timing`, the keys of the tests that are not gated, in their order."""

    def problem_in(self, file: str) -> Problem | None:
        """What kept it from being collected, if anything did."""
        return next((error for where, error in self.errors.items() if file.startswith(where)), None)


@dataclass(frozen=True)
class Timed:
    """An ordinary test has run."""

    problem: Problem | None
    seconds: float = 0.0
    lost_seconds: float = 0.0
    """The part of that which went to the stopwatches."""
    inside: Mapping[int, Inside] = field(default_factory=dict)
    """By the stopwatch's number."""
    entry_seconds: tuple[float, float] = (0.0, 0.0)
    """The least and the most that each entry of a stopwatch adds to a figure."""
    source: str = ""
    """Tells whether both sides ran the same test."""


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


Order = Start | RunTest | TimeTest | TakeTurn | FinishBenchmark | TearDown
Answer = Collected | AtBenchmark | TurnTaken | Timed | Done
