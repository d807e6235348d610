"""What is known of one test so far, and how much more it needs."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

from ..gate.evidence import Evidence
from ..gate.paired import FEWEST_PAIRS
from ..results.blame import Blame
from ..results.checks import Check, Obstacle
from ..results.measurement import Benchmark
from ..workers.messages import GatedTest
from ..workers.pair import PairResult, Visit

MOST_PAIRS = 40
_SHORTEST_SECONDS = 0.01
_SHORT_LOOK, _LONG_LOOK, _LONGEST_LOOK = 0.12, 0.6, 2
"""How long each side runs in one pair of processes, as shares of ``--energy-min-time``."""


class Apart(IntEnum):
    """How far the sides must keep apart for this test's fixtures: the methods of `Pair`."""

    TOGETHER = 0
    BY_RUNS = 1
    BY_PROCESSES = 2


@dataclass
class Finding:
    """What the comparison found about one test. The keys are its results' names."""

    checks: dict[str, dict[str, Check]] = field(default_factory=dict)
    figures: dict[str, Benchmark[None]] = field(default_factory=dict)
    """Today's, from the very calls that were judged."""
    otherwise: Check = Check("inconclusive", note="the two sides never reached it together")  # noqa: RUF009
    """The verdict of a result that has no checks."""
    source_changed: bool = False
    blame: dict[str, list[Blame]] = field(default_factory=dict)

    def withdraw(self, doubt: str) -> None:
        """Something besides the change may differ between the sides, so nothing is green."""
        for checks in self.checks.values():
            if (energy := checks.get("joules")) and energy.verdict != "new":
                if energy.verdict != "regressed":
                    energy = replace(energy, verdict="inconclusive")
                checks["joules"] = energy.noting(doubt)
            checks |= {
                n: replace(c, verdict="pass") for n, c in checks.items() if c.verdict == "improved"
            }


@dataclass
class Progress:
    test: GatedTest
    tolerance: float
    min_time: float
    open: bool = True
    apart: Apart = Apart.TOGETHER
    finding: Finding = field(default_factory=Finding)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    settled: set[str] = field(default_factory=set)
    only_today: set[str] = field(default_factory=set)
    """The results that the ref's version of the test does not have."""
    doubts: list[Obstacle] = field(default_factory=list)
    pairs: int = 0
    seconds: float = 0.0
    """Spent on it so far, with its share of starting the processes."""

    def next_visit(self, key: str, startup_seconds: float) -> Visit:
        """Processes differ more than turns do, so many short looks beat a few long ones.

        The first is long all the same, to see a cost that only one call in hundreds pays. Later
        ones grow for a close call, and where starting the processes costs much anyway.
        """
        undecided = [each for name, each in self.evidence.items() if name not in self.settled]
        share = _SHORT_LOOK * max(1, self.pairs / 3)
        if not self.pairs or any(each.is_uneven(self.tolerance) for each in undecided):
            share = max(share, _LONG_LOOK)
        seconds = max(share * self.min_time, startup_seconds / 4)
        seconds = max(_SHORTEST_SECONDS, min(seconds, _LONGEST_LOOK * self.min_time))
        passes = not undecided or any(each.needs_passes for each in undecided)
        done = [each.settled_metrics for each in undecided] or [frozenset()]
        return Visit(key, seconds, frozenset(self.settled), passes, done[0].intersection(*done))

    def keep_further_apart(self) -> None:
        self.apart = Apart(min(self.apart + 1, Apart.BY_PROCESSES))

    def give_up(self, verdict: Check) -> None:
        """Verdicts that are settled stay. The others rest on too little."""
        self.open, self.finding.otherwise = False, verdict
        for name in self.evidence.keys() - self.settled:
            self.finding.checks.pop(name, None)
            del self.evidence[name]

    def learn(self, result: PairResult) -> None:
        old, new = result.old.records, result.new.records
        self.pairs += 1
        if result.new.tolerance is not None:
            self.tolerance = result.new.tolerance
        self.only_today |= new.keys() - old.keys() - self.settled
        self.settled |= old.keys() ^ new.keys()
        for name in old.keys() & new.keys() - self.settled:
            evidence = self.evidence.setdefault(name, Evidence())
            if name in result.turns:
                evidence.add(old[name], new[name], result.turns[name])

    def judge(self, results_in_run: int, budget_seconds: float) -> None:
        spent = self.seconds > budget_seconds * len(self.evidence)
        last = self.pairs >= MOST_PAIRS or (spent and self.pairs >= FEWEST_PAIRS)
        for name, evidence in self.evidence.items():
            if name not in self.settled and evidence.pairs:
                self.finding.checks[name] = evidence.judge(self.tolerance, results_in_run, last)
                if evidence.settled:
                    self.settled.add(name)
        self.open = not last and not self.settled >= self.evidence.keys()

    def conclude(self) -> Finding:
        if self.finding.figures:
            return self.finding  # it has been concluded already
        self.finding.figures = {n: e.figures() for n, e in self.evidence.items() if e.pairs}
        if self.doubts:
            self.finding.withdraw("; ".join(map(str, self.doubts)))
        return self.finding
