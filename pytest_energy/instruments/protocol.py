"""What an instrument has to provide, and what it is given."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from ..results.metrics import Metric
from ..sources.sensors import Sensors
from ..warning import CodedWarning

Occasion = Literal["window", "rounds", "own pass"]
Stage = Literal["warm-up", "turn", "round", "setups", "own pass"]


@dataclass(frozen=True)
class Setting:
    """What the user asked of one result."""

    sensors: Sensors
    memory: bool = True
    idle: bool = False
    settle: bool = False
    profile_windows: bool = False
    trace: bool = False
    profile: float = 0.0
    """The seconds of a profile that is taken in a pass of its own."""
    sites: frozenset[str] = frozenset()
    """For which of ``peak``, ``leak`` and ``first call`` to find the lines that allocate."""
    allocations: bool = True
    leaks: bool = True
    ops: bool = False
    first_call: bool = True
    paced: bool = False
    """Whether it may be compared with another day's, so that the machine's speed matters."""
    on_tick: bool = False
    """Whether a window may wait for the ticks of a coarse CPU clock, to be read more finely."""
    quick: bool = False
    """For each of a suite's ordinary tests: cost microseconds, for a little less accuracy."""
    brief: bool = False
    """Whether only gross differences matter, so that passes may be shorter."""
    gated: bool = False
    """Whether a verdict will rest on it."""


class Observation:
    """What an instrument saw, as in ``Observation({"queries": 12})``.

    Args:
        values: By metric; None where it could not be read.
        warnings: What to know before trusting them.
        unseen: The metrics that are only lower bounds, each with how much more it may be, or None.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        warnings: Sequence[CodedWarning] = (),
        unseen: Mapping[str, float | None] | None = None,
    ) -> None:
        self.values, self.warnings, self.unseen = dict(values), list(warnings), dict(unseen or {})

    def merge(self, other: "Observation") -> None:
        self.values.update(other.values)
        self.warnings += other.warnings
        self.unseen.update(other.unseen)


class Round:
    """Consecutive calls: the index of their turn, their seconds, and the sum of each value."""

    def __init__(self, turn: int) -> None:
        self.turn, self.calls, self.seconds = turn, 0, 0.0
        self.totals: dict[str, float | None] = {}


@dataclass(frozen=True)
class Turn:
    """One step of a schedule. Timed rounds run back to back, and go on until `seconds` are up."""

    kind: Literal["warm-up", "timed", "unrecorded", "windows", "own passes"]
    """``unrecorded`` only keeps the load up. With ``windows``, each call is a whole window."""
    calls: int = 1
    """In each round, or at most in each own pass."""
    rounds: int = 1
    seconds: float = 0.0
    steps: int = 4
    """The updates of a coarse sensor that it must span. Fewer give no usable figure."""
    longest_round: float = float("inf")
    settled: frozenset[str] = frozenset()
    """The metrics that need no more passes."""


class Instrument:
    """A kind of figure. Subclass it, give `metrics`, `start` and `stop`, and register the class.

    >>> @register_instrument
    ... class Queries(Instrument):
    ...     metrics = (Metric("queries", "SQL queries", noise="exact", budget="max_queries"),)
    ...     def start(self): self.before = database.count
    ...     def stop(self): return Observation({"queries": database.count - self.before})

    Each result gets its own instance. If one raises, its metrics are unknown and the code runs on.
    """

    metrics: ClassVar[Sequence[Metric]] = ()
    watches: ClassVar[Sequence[Occasion]] = ("window", "rounds")
    """Code that runs once (``window``), a benchmark's timed ``rounds``, or an ``own pass``:
    further calls that nothing else watches, for an instrument that slows the code."""
    passes: ClassVar[int] = 1
    """How many calls an own pass takes the median of, where calls are short."""
    chooses_calls: ClassVar[bool] = False
    """Whether its own pass goes on as `next_calls` says, and ends with `summarize`. The pass is a
    stage for `during`, whose turn has the `seconds` of one call."""
    setting: Setting
    occasion: Occasion

    def __init__(self, setting: Setting, occasion: Occasion) -> None:
        self.setting, self.occasion = setting, occasion

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return True

    def start(self) -> None:
        """Called just before the code runs. In a round, it then runs many times."""

    def stop(self) -> Observation:
        """What happened since `start`, over all those calls."""
        raise NotImplementedError

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        """Figures for one call, from timed rounds. By default, the mean."""
        return Observation({metric.name: per_call(rounds, metric.name) for metric in self.metrics})

    def during(self, stage: Stage, turn: Turn) -> contextlib.AbstractContextManager[object]:
        """For work around the rounds: a context that is open through a stage of a benchmark."""
        return contextlib.nullcontext()

    def wants_more(self) -> bool:
        """Whether the present turn, or the run of setups alone, should go on."""
        return False

    def next_calls(self) -> int:
        """How many calls to make next, or 0 to end the pass. No earlier result is alive now."""
        return 0


def per_call(rounds: Sequence[Round], name: str) -> float | None:
    totals = [total for each in rounds if (total := each.totals.get(name)) is not None]
    return sum(totals) / sum(each.calls for each in rounds) if len(totals) == len(rounds) else None
