"""What pytest and its workers tell each other. Each order gets one answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..results.machine import Machine
from ..results.record import Record
from ..sources.sharing import Ticket

PROTOCOL = 4
"""The project under test may be pytest-energy itself, so the two ends can differ."""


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


@dataclass(frozen=True)
class RunTest:
    """The answer is `AtBenchmark` or `Done`. Without a `core`, the test takes no turns."""

    key: str
    core: int | None = None
    explain: frozenset[str] = frozenset()
    """Run it only for a profile of its ``energy``, or for these `Setting.sites`."""


@dataclass(frozen=True)
class TakeTurn:
    calls: int
    core: int


@dataclass(frozen=True)
class FinishBenchmark:
    """The answer is the test's next `AtBenchmark`, or `Done`."""

    passes: int
    settled: frozenset[str] = frozenset()
    """The metrics that need no more."""


@dataclass(frozen=True)
class TearDown:
    """End the fixtures of every scope. The answer is `Done`."""


@dataclass(frozen=True)
class GatedTest:
    id: str
    file: str
    """In the working tree, whichever side collected it."""
    source_digest: str
    fixtures: frozenset[str]
    exclusive: bool


@dataclass(frozen=True)
class Collected:
    tests: Mapping[str, GatedTest]
    """By a key that is the same on both sides, which an id need not be."""
    errors: Mapping[str, str]
    """By the file or folder that could not be collected."""
    loaded: Mapping[str, str] = field(default_factory=dict)
    """The file of each module and shared library that was loaded since the last answer."""


@dataclass(frozen=True)
class AtBenchmark:
    name: str
    call_seconds: float
    turn_seconds: float
    """How long a turn must be for the sensors."""


@dataclass(frozen=True)
class TurnTaken:
    figures: Mapping[str, float | None]
    """For one call, by metric."""


@dataclass(frozen=True)
class Done:
    problem: str | None
    records: Mapping[str, Record] = field(default_factory=dict)
    """By the result's name."""
    machine: Machine = field(default_factory=dict)
    took_turns: frozenset[str] = frozenset()
    tolerance: float | None = None
    loaded: Mapping[str, str] = field(default_factory=dict)


Order = Start | RunTest | TakeTurn | FinishBenchmark | TearDown
Answer = Collected | AtBenchmark | TurnTaken | Done
