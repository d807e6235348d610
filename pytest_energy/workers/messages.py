"""What pytest and its workers tell each other. Each order gets one answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..results.machine import Machine
from ..results.record import Record
from ..sources.sharing import Ticket

PROTOCOL = 2
"""The project under test may be pytest-energy itself, so the two ends can differ."""


@dataclass(frozen=True)
class Start:
    """The first order. The answer is `Collected`."""

    arguments: Sequence[str]
    files: Sequence[str] | None
    """The only test files to collect."""
    is_ref: bool
    scratch: str
    sensors: Ticket


@dataclass(frozen=True)
class RunTest:
    """The answer is `AtBenchmark` or `Done`. Without a `core`, the test takes no turns."""

    test: str
    core: int | None = None


@dataclass(frozen=True)
class TakeTurn:
    calls: int
    core: int


@dataclass(frozen=True)
class FinishBenchmark:
    """The answer is the test's next `AtBenchmark`, or `Done`."""

    passes: int


@dataclass(frozen=True)
class GatedTest:
    file: str
    source_digest: str


@dataclass(frozen=True)
class Collected:
    tests: Mapping[str, GatedTest]
    errors: Mapping[str, str]
    foreign: Sequence[str] = ()
    """The project's modules that were loaded from anywhere but the worker's own tree."""


@dataclass(frozen=True)
class AtBenchmark:
    name: str
    call_seconds: float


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
    foreign: Sequence[str] = ()


Order = Start | RunTest | TakeTurn | FinishBenchmark
Answer = Collected | AtBenchmark | TurnTaken | Done
