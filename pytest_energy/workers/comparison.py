"""The working tree against a git ref, in pairs of fresh processes until each verdict is clear."""

import contextlib
import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import EnergyError
from ..gate.evidence import Evidence
from ..gate.paired import FEWEST_PAIRS
from ..results.checks import Check
from .checkout import Ref
from .invocation import Invocation
from .messages import Collected
from .pair import Pair, PairResult
from .process import Worker

MOST_PAIRS = 40
_FIRST_PAIR_SECONDS = 0.3
_LONGEST_PAIR_SECONDS = 1.0


@dataclass
class Finding:
    """What the comparison found about one test."""

    checks: dict[str, dict[str, Check]] = field(default_factory=dict)
    """By the result's name, then by metric."""
    otherwise: Check = Check("inconclusive", note="the two sides never reached it together")  # noqa: RUF009
    """The verdict of a result that has no checks."""
    source_changed: bool = False


@dataclass
class Progress:
    """How far one test has come."""

    file: str
    open: bool
    finding: Finding = field(default_factory=Finding)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    settled: set[str] = field(default_factory=set)
    tolerance: float | None = None
    pairs: int = 0
    seconds: float = 0.0
    """Spent on it so far, its share of starting the processes aside."""
    startup_seconds: float = 0.0


@dataclass
class RefComparison:
    invocation: Invocation
    ref: Ref
    tree: Path
    """Where the ref's files are."""
    tolerance: float
    budget_seconds: float
    say: Callable[[str], None]
    tests: dict[str, Progress] = field(default_factory=dict)

    def run(self, wanted: Collection[str] | None, files: list[str] | None) -> None:
        for number in range(1, MOST_PAIRS + 1):
            start, seed = time.perf_counter(), random.SystemRandom().randrange(1, 2**32)
            with contextlib.ExitStack() as stack:
                # Equal hash seeds spare the pair one source of chance; each pair draws its own.
                old, new = (
                    stack.enter_context(Worker(self.invocation, self.ref.root, tree, files, seed))
                    for tree in (self.tree, self.ref.root)
                )
                collected = old.collected(), new.collected()
                if number == 1:
                    self._list_tests(*collected, wanted)
                self._measure(Pair(old, new), number, time.perf_counter() - start)
            files = sorted({test.file for test in self.tests.values() if test.open})
            if not files:
                return

    def _list_tests(self, old: Collected, new: Collected, wanted: Collection[str] | None) -> None:
        if wanted and not new.tests and new.errors:
            cause = next(iter(new.errors.values()))
            raise EnergyError(f"--energy-against: the tests do not start a second time: {cause}")
        for name, details in new.tests.items():
            if wanted is not None and name not in wanted:
                continue
            test = self.tests[name] = Progress(details.file, open=name in old.tests)
            if test.open:
                test.finding.source_changed = old.tests[name].source_digest != details.source_digest
            else:
                causes = (error for where, error in old.errors.items() if name.startswith(where))
                test.finding.otherwise = self._new(next(causes, None))

    def _new(self, cause: str | None = None) -> Check:
        ref = self.ref.name
        return Check("new", note=f"broken on {ref}: {cause}" if cause else f"not on {ref}")

    def _measure(self, pair: Pair, number: int, startup_seconds: float) -> None:
        undecided = {name: test for name, test in self.tests.items() if test.open}
        if undecided:
            self.say(f"pair {number}, {len(undecided)} of {len(self.tests)} tests undecided")
        for name, test in undecided.items():
            if not all(worker.alive for worker in pair.workers):
                break  # an earlier test crashed it; the next pair goes on from here
            start = time.perf_counter()
            # A close call gets longer turns, which cost less than more processes.
            seconds = min(_LONGEST_PAIR_SECONDS, _FIRST_PAIR_SECONDS * max(1, test.pairs / 5))
            passes = not test.evidence or any(e.needs_passes for e in test.evidence.values())
            self._learn(test, pair.run(name, test.settled, seconds, passes))
            test.seconds += time.perf_counter() - start
            test.startup_seconds += startup_seconds / len(undecided)
            test.pairs += 1
        count = sum(len(test.evidence) for test in self.tests.values())
        for test in undecided.values():
            if test.open and test.pairs:
                self._judge(test, count, last=number == MOST_PAIRS)

    def _learn(self, test: Progress, result: PairResult) -> None:
        old, new = result.old, result.new
        if old.problem or new.problem:
            test.open = False
            twin = Check("inconclusive", note=f"it does not pass beside its twin: {new.problem}")
            test.finding.otherwise = twin if new.problem else self._new(old.problem)
            return
        test.tolerance = new.tolerance
        test.settled |= old.records.keys() ^ new.records.keys()
        for name in new.records.keys() - old.records.keys():
            test.finding.checks[name] = {"joules": self._new()}
        for name in old.records.keys() & new.records.keys():
            evidence = test.evidence.setdefault(name, Evidence())
            if name in result.turns:
                evidence.add(old.records[name], new.records[name], result.turns[name])

    def _judge(self, test: Progress, count: int, last: bool) -> None:
        tolerance = self.tolerance if test.tolerance is None else test.tolerance
        spent = test.seconds + test.startup_seconds > self.budget_seconds * len(test.evidence)
        last = last or (spent and test.pairs >= FEWEST_PAIRS)
        for name, evidence in test.evidence.items():
            if name not in test.settled and evidence.pairs:
                test.finding.checks[name] = evidence.judge(tolerance, count, last)
                if evidence.settled:
                    test.settled.add(name)
        test.open = not last and not test.settled >= test.evidence.keys()
