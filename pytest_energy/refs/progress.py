"""One test on its way through pairs of processes, and how much more it needs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import IntEnum

from ..gate.finding import Finding
from ..gate.judge import judge
from ..gate.paired import FEWEST_PAIRS, is_uneven, pair_sample
from ..gate.samples import Samples
from ..probes.identity import GatedTest
from ..results.checks import Obstacle
from ..results.machine import Machine
from ..results.record import Record
from ..workers.pair import PairResult, Visit
from ..workers.problems import Problem

MOST_PAIRS = 40
QUICK_LOOKS = 2
"""Noise spoils one now and then, and a second costs far less than a full comparison."""
_SHORTEST_SECONDS = 0.01
_SHORT_LOOK, _LONG_LOOK, _LONGEST_LOOK = 0.12, 0.6, 2
"""How long each side runs in one pair of processes, as shares of ``--energy-min-time``."""

FirstSamples = Callable[[Record, Machine], Samples]
"""What is known of a result before its first pair."""


class Apart(IntEnum):
    """How far the sides must keep apart for this test's fixtures: the methods of `Pair`."""

    TOGETHER = 0
    BY_RUNS = 1
    BY_PROCESSES = 2


@dataclass
class Progress:
    """Adds pairs to a test's finding for as long as the judge wants them."""

    test: GatedTest
    finding: Finding
    min_time: float
    first_samples: FirstSamples = lambda record, machine: Samples()
    settled: set[str] = field(default_factory=set)
    """The results that need no more."""
    open: bool = True
    apart: Apart = Apart.TOGETHER
    quick_looks: int = 0
    """How many it may still have, before it is compared in full."""
    wanted: dict[str, frozenset[str]] = field(default_factory=dict)
    """For each result that both sides have, the metrics that are still open."""
    only_today: set[str] = field(default_factory=set)
    """The results that the old side's test does not have."""
    is_collected: bool = True
    """Whether the old side has the test."""
    problem: Problem | None = None
    """How the test failed on the old side."""
    doubts: list[Obstacle] = field(default_factory=list)
    _shared: set[str] = field(default_factory=set)
    """The results that both sides had in the latest pair."""
    pairs: int = 0
    seconds: float = 0.0
    """Spent on it so far, with its share of starting the processes."""

    def look_seconds(self, pair: int, startup_seconds: float) -> float:
        """Processes differ more than turns do, so many short looks beat a few long ones.

        The first is long all the same, to see a cost that only one call in hundreds pays. Later
        ones grow for a close call, and where starting the processes costs much anyway.
        """
        if self.quick_looks:
            return _SHORTEST_SECONDS
        share = _SHORT_LOOK * max(1, pair / 3)
        if not pair or self._is_uneven():
            share = max(share, _LONG_LOOK)
        seconds = max(share * self.min_time, startup_seconds / 4)
        return max(_SHORTEST_SECONDS, min(seconds, _LONGEST_LOOK * self.min_time))

    def pairs_to_come(self) -> range:
        """The fewest that it needs, or else one more."""
        return range(self.pairs, max(1 if self.quick_looks else FEWEST_PAIRS, self.pairs + 1))

    def _is_uneven(self) -> bool:
        return any(
            is_uneven(changes, self.test.rules.tolerance)
            for name, metrics in self.wanted.items()
            for metric in metrics
            if (changes := self.finding.samples[name].changes_of(metric))
        )

    def _settled_passes(self) -> tuple[frozenset[str], bool]:
        """Of the metrics that take a pass of their own: those that are settled, and if all are."""
        latest = [self.finding.samples[name].pairs[-1].new for name in self.wanted]
        passes = {n for record in latest for n, m in record.metrics.items() if m.noise != "paired"}
        wanted = set().union(*self.wanted.values())
        return frozenset(passes - wanted), bool(latest) and passes.isdisjoint(wanted)

    def next_visit(self, key: str, startup_seconds: float) -> Visit:
        settled, all_of_them = self._settled_passes()
        seconds = self.look_seconds(self.pairs, startup_seconds)
        is_quick = bool(self.quick_looks)
        return Visit(key, seconds, frozenset(self.settled), not all_of_them, settled, is_quick)

    def keep_further_apart(self) -> None:
        self.apart = Apart(min(self.apart + 1, Apart.BY_PROCESSES))

    def give_up(self, obstacle: Obstacle) -> None:
        """Results that are settled stay. The others rest on too little."""
        self.open, self.finding.obstacle = False, obstacle
        for name in self.wanted.keys() - self.settled:
            del self.wanted[name]
            self.finding.samples[name].pairs.clear()
        for name, samples in self.finding.samples.items():
            if name not in self.settled:
                samples.obstacles = [obstacle]

    def learn(self, result: PairResult) -> None:
        old, new, left_out = result.old.records, result.new.records, self._settled_passes()[0]
        self.pairs, self.finding.machine = self.pairs + 1, result.new.machine
        self.only_today |= new.keys() - old.keys() - self.settled
        self.settled |= old.keys() ^ new.keys()
        for name in result.turns.keys() - self.settled:
            today = replace(new[name], id=self.test.id)
            if name not in self.finding.samples:
                self.finding.samples[name] = self.first_samples(today, result.new.machine)
            pair = pair_sample(old[name], today, result.turns[name], left_out)
            self.finding.samples[name].pairs.append(pair)
            self.finding.samples[name].is_quick_look = bool(self.quick_looks)
            self.wanted[name] = frozenset()
        self._shared = old.keys() & new.keys()

    def go_on_or_end(self, results_in_run: int, budget_seconds: float) -> None:
        """Ask the judge whether it wants more. The doubts wait, since they may yet be cleared."""
        if self.quick_looks:
            self._conclude_quick_look()
        for name in self.wanted.keys() - self.settled:
            samples = self.finding.samples[name]
            samples.results_in_run, samples.obstacles = results_in_run, []
            self.wanted[name] = judge(self.test.rules, samples, samples.pairs[-1].new).wants_pairs
            if not self.wanted[name]:
                self.settled.add(name)
        is_spent = self.seconds > budget_seconds * len(self._shared) and self.pairs >= FEWEST_PAIRS
        self.open = not (self._shared <= self.settled or is_spent or self.pairs >= MOST_PAIRS)
        self.note_doubts()
        self.finding.is_whole = not (self.open or self.only_today)

    def _conclude_quick_look(self) -> None:
        """One that shows anything is dropped: kept for being odd, it would bias those to come."""
        looked_at = {name: self.finding.samples[name] for name in self.wanted.keys() - self.settled}
        judged = (judge(self.test.rules, each, each.pairs[-1].new) for each in looked_at.values())
        checks = [check for each in judged for check in each.record.checks.values()]
        if looked_at and all(check.verdict == "pass" for check in checks):
            self.settled |= looked_at.keys()
            return
        self.quick_looks, self.pairs = self.quick_looks - 1, 0
        for name in looked_at:
            del self.wanted[name], self.finding.samples[name]

    def note_doubts(self) -> None:
        for name in self.wanted:
            self.finding.samples[name].obstacles = list(self.doubts)
