"""What the judge is given about one result. A ref, a baseline or a file only fills this in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..results.average import average
from ..results.checks import Obstacle
from ..results.record import Record


class Change(NamedTuple):
    """What the turns of one pair showed of one metric. The changes are logarithms of new ÷ old."""

    old: float
    total: float
    typical: float
    turns: int
    quartiles: tuple[float, float] = (0.0, 0.0)
    """Of the changes between neighbouring turns, whose median is `typical`."""


@dataclass(frozen=True)
class PairSample:
    """A result from both sides of one pair of processes."""

    old: Record
    new: Record
    changes: Mapping[str, Change]
    """By metric, for those whose noise is `paired`."""
    left_out: frozenset[str] = frozenset()
    """The metrics that were settled already, and so were not taken with care."""


@dataclass(frozen=True)
class Incidental:
    """What else is known of code that has no benchmark of its own."""

    least_growth: Mapping[str, float] = field(default_factory=dict)
    """By metric, the growth that could be felt."""
    outermost: Sequence[Mapping[str, Change]] = ()
    """For a function: what each pair showed of the project's outermost calls around it."""
    explained: Sequence[Mapping[str, Change]] = ()
    """The same, had only the function itself changed its cost. That has far less noise."""


@dataclass
class Samples:
    """All that is known of a result's two sides, with whatever makes it doubtful."""

    stored: Mapping[str, Record | Obstacle] = field(default_factory=dict)
    """By metric: the saved result to compare it with, or why none of them will do."""
    runs: list[Record] = field(default_factory=list)
    """Today's, each from a process of its own, for a comparison with `stored`."""
    pairs: list[PairSample] = field(default_factory=list)
    is_quick_look: bool = False
    """Whether they are one short pair, since the change cannot reach the test."""
    obstacles: list[Obstacle] = field(default_factory=list)
    """Why there are no pairs, or why they may have compared unlike things."""
    lacking: str | None = None
    """How it shows that the old side lacks the result's code."""
    unsaved: str | None = None
    """Why its figures that hold anywhere are not among the `stored`, though they should be."""
    note: str | None = None
    """What a reader should know about the pairs."""
    results_in_run: int = 1
    """One false alarm turns a whole run red, so they share the chance of one."""
    incidental: Incidental | None = None

    def changes_of(self, metric: str) -> list[Change]:
        return [pair.changes[metric] for pair in self.pairs if metric in pair.changes]

    def today(self) -> Record | None:
        """The result that stands for today's side: the typical run, or the mean of the pairs."""
        if self.runs:
            ranked = sorted(self.runs, key=lambda run: run.figures.joules or 0)
            return ranked[(len(ranked) - 1) // 2]
        if not self.pairs:
            return None
        mean = average([pair.new.figures for pair in self.pairs])
        return replace(self.pairs[0].new, figures=mean.figures(), rounds=mean.rounds, spread=None)
