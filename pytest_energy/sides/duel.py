"""The working tree against a git ref, in pairs of fresh processes until each verdict is clear."""

import contextlib
import random
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import EnergyError
from ..gate.paired import FEWEST_PAIRS, NEW, OLD, Evidence
from ..results.checks import Check
from .checkout import Ref
from .pair import Bout, Pair
from .process import Invocation, Message, Side, SideEnded

MOST_PAIRS = 40
_FIRST_PAIR_SECONDS = 0.3
_LONGEST_PAIR_SECONDS = 1.0


@dataclass
class Finding:
    """What the duel found about one test."""

    checks: dict[str, dict[str, Check]] = field(default_factory=dict)
    """By the result's name, then by metric."""
    otherwise: Check = field(default_factory=lambda: Check("inconclusive", note=_UNREACHED))
    """The verdict of a result that has no checks."""
    source_changed: bool = False


_UNREACHED = "the two sides never reached it together"


@dataclass
class _Test:
    file: str
    finding: Finding = field(default_factory=Finding)
    evidence: dict[str, Evidence] = field(default_factory=dict)
    settled: set[str] = field(default_factory=set)
    tolerance: float | None = None
    pairs: int = 0
    seconds: float = 0.0
    """Spent on it so far, its share of starting the processes aside."""
    startup_seconds: float = 0.0
    open: bool = True


@dataclass
class Duel:
    invocation: Invocation
    ref: Ref
    tree: Path
    """Where the ref's files are."""
    tolerance: float
    budget_seconds: float
    progress: Callable[[str], None]
    _tests: dict[str, _Test] = field(default_factory=dict)

    def findings(self) -> dict[str, Finding]:
        return {name: test.finding for name, test in self._tests.items()}

    def efforts(self) -> dict[str, tuple[int, float]]:
        """The pairs of processes and the seconds that each test took."""
        return {name: (test.pairs, test.seconds) for name, test in self._tests.items()}

    def run(self, wanted: Collection[str] | None, files: list[str] | None) -> None:
        for number in range(1, MOST_PAIRS + 1):
            start, seed = time.perf_counter(), random.SystemRandom().randrange(1, 2**32)
            with contextlib.ExitStack() as stack:
                # Equal hash seeds spare the pair one source of chance; each pair draws its own.
                old, new = (
                    stack.enter_context(Side(self.invocation, self.ref.root, tree, files, seed))
                    for tree in (self.tree, self.ref.root)
                )
                hellos = [self._hello(old), self._hello(new)]
                if number == 1:
                    self._enlist(hellos, wanted)
                self._play(Pair(old, new), number, time.perf_counter() - start)
            files = sorted({test.file for test in self._tests.values() if test.open})
            if not files:
                return

    def _hello(self, side: Side) -> Message:
        try:
            hello = side.receive()
        except SideEnded as error:
            return {"tests": {}, "errors": {"": str(error)}}
        self._refuse_foreign_code(hello)
        return hello

    def _refuse_foreign_code(self, message: Message) -> None:
        if message.get("foreign"):
            raise EnergyError(
                f"--energy-against: a side imported {message['foreign'][0]}, which is not its own "
                "copy, so both sides could be running the same code. Install the project with "
                "`pip install -e .`, or set pytest's `pythonpath`"
            )

    def _enlist(self, hellos: list[Message], wanted: Collection[str] | None) -> None:
        old, new = (hello["tests"] for hello in hellos)
        if wanted and not new and (errors := hellos[NEW]["errors"]):
            cause = next(iter(errors.values()))
            raise EnergyError(f"--energy-against: the tests do not start a second time: {cause}")
        for name, details in new.items():
            if wanted is not None and name not in wanted:
                continue
            test = self._tests[name] = _Test(details["file"], open=name in old)
            if test.open:
                test.finding.source_changed = old[name]["source"] != details["source"]
                continue
            causes = [e for where, e in hellos[OLD]["errors"].items() if name.startswith(where)]
            note = f"broken on {self.ref.name}: {causes[0]}" if causes else self._absent()
            test.finding.otherwise = Check("new", note=note)

    def _absent(self) -> str:
        return f"not on {self.ref.name}"

    def _play(self, pair: Pair, number: int, startup_seconds: float) -> None:
        playing = {name: test for name, test in self._tests.items() if test.open}
        if playing:
            self.progress(f"pair {number}, {len(playing)} of {len(self._tests)} tests undecided")
        for name, test in playing.items():
            if not all(side.alive for side in pair.sides):
                break  # an earlier test crashed it; the next pair goes on from here
            start = time.perf_counter()
            # A close call gets longer turns, which cost less than more processes.
            seconds = _FIRST_PAIR_SECONDS * max(1, test.pairs / 5)
            memory = not test.evidence or any(e.needs_memory for e in test.evidence.values())
            bout = pair.run(name, test.settled, min(seconds, _LONGEST_PAIR_SECONDS), memory)
            for side in pair.sides:
                with contextlib.suppress(SideEnded):
                    self._refuse_foreign_code(side.ask({"do": "check"}))
            test.seconds += time.perf_counter() - start
            test.startup_seconds += startup_seconds / len(playing)
            test.pairs += 1
            self._learn(test, bout)
        count = sum(len(test.evidence) for test in self._tests.values())
        for test in playing.values():
            if test.open and test.pairs:
                self._judge(test, count, last=number == MOST_PAIRS)

    def _learn(self, test: _Test, bout: Bout) -> None:
        old_problem, new_problem = bout.problems
        if old_problem or new_problem:
            test.open = False
            test.finding.otherwise = (
                Check("inconclusive", note=f"it does not pass beside its twin: {new_problem}")
                if new_problem
                else Check("new", note=f"broken on {self.ref.name}: {old_problem}")
            )
            return
        test.tolerance = bout.tolerance
        test.settled |= bout.names[OLD] ^ bout.names[NEW]
        for name in bout.names[NEW] - bout.names[OLD]:
            test.finding.checks[name] = {"joules": Check("new", note=self._absent())}
        for name in bout.names[OLD] & bout.names[NEW]:
            test.evidence.setdefault(name, Evidence())
        for name, (old, new) in bout.figures.items():
            test.evidence[name].add(old, new, bout.turns[name])

    def _judge(self, test: _Test, count: int, last: bool) -> None:
        tolerance = self.tolerance if test.tolerance is None else test.tolerance
        spent = test.seconds + test.startup_seconds > self.budget_seconds * len(test.evidence)
        last = last or (spent and test.pairs >= FEWEST_PAIRS)
        for name, evidence in test.evidence.items():
            if name not in test.settled and evidence.pairs:
                test.finding.checks[name] = evidence.judge(tolerance, count, last)
                if evidence.settled:
                    test.settled.add(name)
        test.open = not last and not test.settled >= test.evidence.keys()
