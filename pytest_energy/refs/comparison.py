"""Tests on both sides, in one pair of fresh processes after another until each verdict is clear."""

import contextlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from ..errors import EnergyError
from ..gate.paired import NEW, OLD
from ..results.checks import Check, Obstacle
from ..runtime.system import time
from ..text.units import counted
from ..workers.invocation import Invocation
from ..workers.messages import Collected
from ..workers.pair import Pair, PairResult, Visit
from ..workers.process import Blocked, Worker
from ..workers.scratch import Scratch
from ..workers.side import Side
from .functions import Functions
from .inquiry import Inquiry
from .loaded import Loaded
from .progress import Apart, Progress

_QUIET_SECONDS = 10
_SLOW_FIXTURE_SECONDS = 2

Tests = Mapping[str, Progress]
"""By their keys."""


class Sides(Protocol):
    """Two versions of the project, as `LoadedCode` has them."""

    ref: str
    old: Side
    new: Side

    def check_own(self, side: Side, loaded: Loaded) -> None: ...

    def doubts(self, old: Loaded, new: Loaded) -> list[Obstacle]: ...


@dataclass
class RefComparison:
    invocation: Invocation
    code: Sides
    scratch: Scratch
    budget_seconds: float
    tests_in_run: int
    say: Callable[[str], None]
    loaded: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))
    """All that the ref's side and today's have loaded."""
    _pairs: int = 0
    _said_at: float = 0.0

    def run(self, tests: Tests) -> set[str]:
        """Gives the tests that the ref's side did not collect."""
        lacking: set[str] = set()
        while undecided := {key: each for key, each in tests.items() if each.open}:
            start = time.perf_counter()
            # Those that need the whole pair to themselves wait until they are the only ones left.
            sharing = {k: t for k, t in undecided.items() if t.apart < Apart.BY_PROCESSES}
            with self._pair(chosen := sharing or undecided) as (pair, collected):
                lacking |= self._drop_uncollected(chosen, *collected)
                if not (chosen := {key: each for key, each in chosen.items() if each.open}):
                    continue
                self._pairs += 1
                self._tell(f"{len(undecided)} of {counted(len(tests), 'test')} undecided")
                measure = self._in_turns if sharing else self._by_processes
                seen = measure(pair, chosen, (time.perf_counter() - start) / len(chosen))
            doubts = self._doubts(pair)
            results = max(self.tests_in_run, sum(len(each.evidence) for each in tests.values()))
            for each in seen:
                each.doubts = list(dict.fromkeys([*each.doubts, *doubts]))
                each.judge(results, self.budget_seconds)
        if len(tests) > 1:
            self._narrow_doubts(tests)
        return lacking

    def explain(self, tests: Tests, always: bool) -> None:
        """Profile those that regressed. One side ends before the other begins, for any fixture."""
        inquiries = [
            Inquiry(key, each.conclude().checks, always, each.min_time / 2)
            for key, each in tests.items()
        ]
        if not (inquiries := [each for each in inquiries if each.is_needed]):
            return
        start = time.perf_counter()
        with self._pair({each.key: tests[each.key] for each in inquiries}) as (pair, _):
            for side, worker in enumerate(pair.workers):
                for each in inquiries:
                    each.ask(side, worker)
                if side == OLD:
                    worker.end()
        functions = Functions(self.code.old, self.code.new)
        for each in inquiries:
            each.conclude(self.code.old, functions)
            finding = tests[each.key].finding
            finding.blame = each.blame
            for name, figures in finding.figures.items():
                others = figures.others | each.profiles.get(name, {})
                finding.figures[name] = replace(figures, others=others)
        self.say(
            f"profiled {counted(len(inquiries), 'test')} in {time.perf_counter() - start:.1f} s"
        )

    def _tell(self, text: str) -> None:
        self.say(f"pair {self._pairs}, {text}")
        self._said_at = time.perf_counter()

    @contextlib.contextmanager
    def _pair(self, tests: Tests) -> Iterator[tuple[Pair, tuple[Collected, Collected]]]:
        files = sorted({each.test.file for each in tests.values()})
        # Equal hash seeds spare the pair one source of chance; each pair draws its own.
        seed = random.SystemRandom().randrange(1, 2**32)
        with contextlib.ExitStack() as stack:
            old, new = (
                stack.enter_context(Worker(self.invocation, side, self.scratch, files, seed))
                for side in (self.code.old, self.code.new)
            )
            # First, and for both: one may be waiting for the other's fixtures to end.
            stack.callback(old.dismiss)
            stack.callback(new.dismiss)
            pair, collected = Pair(old, new), (old.collected(), new.collected())
            self._doubts(pair)
            yield pair, collected

    def _doubts(self, pair: Pair) -> list[Obstacle]:
        for index, side in ((OLD, self.code.old), (NEW, self.code.new)):
            self.code.check_own(side, pair.workers[index].loaded)
            self.loaded[index].update(pair.workers[index].loaded)
        return self.code.doubts(*(worker.loaded for worker in pair.workers))

    def _drop_uncollected(self, tests: Tests, old: Collected, new: Collected) -> set[str]:
        if not new.tests and new.errors:
            cause = next(iter(new.errors.values()))
            raise EnergyError(f"the tests do not start a second time: {cause}")
        for key, each in tests.items():
            if key not in new.tests:
                each.give_up(Check("inconclusive", note="a second process did not collect it"))
            elif key in old.tests:
                each.finding.source_changed = (
                    old.tests[key].source_digest != each.test.source_digest
                )
            else:
                causes = (error for where, error in old.errors.items() if key.startswith(where))
                each.give_up(self._broken(next(causes, "it is not collected there")))
        return tests.keys() & new.tests.keys() - old.tests.keys()

    def _broken(self, cause: str) -> Check:
        if cause.startswith("FileNotFoundError"):
            cause += "; what git ignores is not copied, but --energy-build can make or link it"
        return Check("new", note=f"broken on {self.code.ref}: {cause}")

    def _in_turns(self, pair: Pair, tests: Tests, startup_seconds: float) -> list[Progress]:
        """Gives the tests about which something was learned."""
        seen = []
        # Those that end all fixtures go last, so that the others set up the wider ones only once.
        for number, key in enumerate(sorted(tests, key=lambda key: tests[key].apart)):
            each, start = tests[key], time.perf_counter()
            if not all(worker.alive for worker in pair.workers):
                break  # an earlier test crashed it; the next pair goes on from here
            if start - self._said_at > _QUIET_SECONDS:
                self._tell(f"{number} of {len(tests)} tests measured")
            visit = each.next_visit(key, startup_seconds)
            try:
                result = pair.by_runs(visit) if each.apart else pair.together(visit)
            except Blocked:
                for other in _with_the_same_fixtures(each, tests):
                    other.keep_further_apart()
                break
            spent = time.perf_counter() - start
            if self._learn(each, result, spent + startup_seconds):
                seen.append(each)
                if (
                    each.apart
                    and spent > _SLOW_FIXTURE_SECONDS + 4 * visit.seconds
                    and len(tests) > 1
                ):
                    for other in _with_the_same_fixtures(each, tests):
                        other.keep_further_apart()  # where several tests share one set-up
        return seen

    def _by_processes(self, pair: Pair, tests: Tests, startup_seconds: float) -> list[Progress]:
        start = time.perf_counter()
        results = pair.by_processes(
            [t.next_visit(key, startup_seconds) for key, t in tests.items()]
        )
        share = startup_seconds + (time.perf_counter() - start) / len(tests)
        return [
            tests[key] for key, result in results.items() if self._learn(tests[key], result, share)
        ]

    def _learn(self, each: Progress, result: PairResult, seconds: float) -> bool:
        each.seconds += seconds
        if not result.failed:
            each.learn(result)
        elif result.twin_may_be_to_blame and each.apart < Apart.BY_PROCESSES:
            each.keep_further_apart()
        elif result.new.problem:
            note = f"it does not pass by itself in a second process: {result.new.problem}"
            each.give_up(Check("inconclusive", note=note))
        else:
            each.give_up(self._broken(result.old.problem or ""))
        return not result.failed

    def _narrow_doubts(self, tests: Tests) -> None:
        """A process holds what all its tests loaded, so run each doubted file by itself, once."""
        doubted = {key: each for key, each in tests.items() if each.doubts and each.finding.checks}
        for file in sorted({each.test.file for each in doubted.values()}):
            of_file = {key: each for key, each in doubted.items() if each.test.file == file}
            with self._pair(of_file) as (pair, _):
                old, new = (_loaded_by_each(pair, side, list(of_file)) for side in (OLD, NEW))
            for key in old.keys() & new.keys():
                of_file[key].doubts = self.code.doubts(old[key], new[key])


def _with_the_same_fixtures(clashing: Progress, tests: Tests) -> list[Progress]:
    """Finding out for each of them would take a new pair every time."""
    fixtures = clashing.test.fixtures
    kin = [each for each in tests.values() if fixtures and fixtures <= each.test.fixtures]
    return [each for each in kin if each.apart == clashing.apart] or [clashing]


def _loaded_by_each(pair: Pair, side: int, keys: Sequence[str]) -> dict[str, dict[str, str]]:
    worker, found = pair.workers[side], {}
    for key in keys:
        if not pair.alone(side, Visit(key)).problem:
            found[key] = dict(worker.loaded)
    worker.end()
    return found
