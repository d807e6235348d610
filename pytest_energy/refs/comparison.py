"""Tests on both sides, in one pair of fresh processes after another until each verdict is clear."""

import contextlib
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from ..errors import EnergyError
from ..gate.finding import UNSTABLE_ID, Finding
from ..gate.judge import judge
from ..gate.paired import NEW, OLD
from ..probes.identity import shuffled_functions
from ..results.checks import Check, Obstacle
from ..runtime.system import time
from ..text.units import counted
from ..workers.messages import Collected
from ..workers.pair import Pair, PairResult, Visit
from ..workers.problems import Problem
from ..workers.process import Blocked
from ..workers.side import Side
from .functions import Functions
from .inquiry import Inquiry
from .job import Job
from .loaded import Loaded
from .progress import Apart, Progress

QUIET_SECONDS = 5
"""The time between two lines of progress."""
_SLOW_FIXTURE_SECONDS = 2
_MAKE_IGNORED = "what git ignores is not copied, so make or link it with --energy-build"

Tests = Mapping[str, Progress]
"""By their keys."""


def time_left(seconds: float) -> str:
    amount = f"{max(1, round(seconds))} s" if seconds < 120 else f"{round(seconds / 60)} min"
    return f"about {amount} left"


def give_up_on_today(finding: Finding, problem: Problem | None) -> Obstacle:
    """For a test that did not pass on today's side, or was not collected there."""
    if problem is None:
        return UNSTABLE_ID
    if problem.is_crash:
        finding.crash = problem.text
    cause = f"it does not pass by itself in a second process: {problem.text}"
    return Obstacle(cause, "make it pass when it is the only test that runs")


class Sides(Protocol):
    """Two versions of the project, as `LoadedCode` has them."""

    ref: str
    old: Side
    new: Side

    def check_own(self, side: Side, loaded: Loaded) -> None: ...

    def doubts(self, old: Loaded, new: Loaded) -> list[Obstacle]: ...


@dataclass
class RefComparison:
    """Runs tests on two versions of the project, for as long as the judge wants more pairs."""

    job: Job
    code: Sides
    loaded: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))
    """All that the ref's side and today's have loaded."""
    _pairs: int = 0
    _said_at: float = 0.0
    _doubted: tuple[Pair, int, int] | None = None
    _overheads: list[float] = field(default_factory=list)
    """The seconds that each visit took beyond its turns."""

    def run(self, tests: Tests) -> None:
        while undecided := {key: each for key, each in tests.items() if each.open}:
            start = time.perf_counter()
            # Those that need the whole pair to themselves wait until they are the only ones left.
            sharing = {k: t for k, t in undecided.items() if t.apart < Apart.BY_PROCESSES}
            with self._pair(chosen := sharing or undecided) as (pair, collected):
                self._drop_uncollected(chosen, pair, *collected)
                if not (chosen := {key: each for key, each in chosen.items() if each.open}):
                    continue
                self._pairs += 1
                self._startup_seconds = (time.perf_counter() - start) / len(chosen)
                self._tests = tests
                self._tell()
                (self._in_turns if sharing else self._by_processes)(pair, chosen)
        if len(tests) > 1:
            self._narrow_doubts(tests)
        for each in tests.values() if self.job.options.verbose else ():
            self.job.say(f"{each.pairs} pairs in {each.seconds:.2f} s for {each.test.id}")

    def explain(self, tests: Tests) -> None:
        """Profile those that regressed. One side ends before the other begins, for any fixture."""
        always = self.job.options.profile
        inquiries = [
            Inquiry(key, _checks(each), always, each.min_time / 2) for key, each in tests.items()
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
            tests[each.key].finding.blame |= each.blame
            tests[each.key].finding.profiles |= each.profiles
        took = time.perf_counter() - start
        self.job.say(f"profiled {counted(len(inquiries), 'test')} in {took:.1f} s")

    def _tell(self) -> None:
        if self._said_at and time.perf_counter() - self._said_at < QUIET_SECONDS:
            return
        undecided = [each for each in self._tests.values() if each.open]
        overhead = self._startup_seconds + sum(self._overheads) / (len(self._overheads) or 1)
        left = sum(
            overhead + 2 * each.look_seconds(number, self._startup_seconds)
            for each in undecided
            for number in each.pairs_to_come()
        )
        count = f"{len(undecided)} of {counted(len(self._tests), 'test')}"
        self.job.say(f"pair {self._pairs}, {count} undecided, {time_left(left)}")
        self._said_at = time.perf_counter()

    @contextlib.contextmanager
    def _pair(self, tests: Tests) -> Iterator[tuple[Pair, tuple[Collected, Collected]]]:
        wanted = {key: each.test for key, each in tests.items()}
        # Equal hash seeds spare the pair one source of chance; each pair draws its own.
        seed = random.SystemRandom().randrange(1, 2**32)
        with contextlib.ExitStack() as stack:
            old, new = (
                stack.enter_context(self.job.worker(side, wanted, seed))
                for side in (self.code.old, self.code.new)
            )
            # First, and for both: one may be waiting for the other's fixtures to end.
            stack.callback(old.dismiss)
            stack.callback(new.dismiss)
            today = new.collected(self.job.tests)
            then = old.collected(self.job.tests, shuffled_functions(self.job.tests, new.keys))
            self._doubts(pair := Pair(old, new, self.job.core))
            yield pair, (then, today)

    def _doubts(self, pair: Pair) -> list[Obstacle]:
        """About all that its two processes have loaded so far. Most tests load nothing more."""
        old, new = (worker.loaded for worker in pair.workers)
        if self._doubted != (state := (pair, len(old), len(new))):
            for index, side, loaded in ((OLD, self.code.old, old), (NEW, self.code.new, new)):
                self.code.check_own(side, loaded)
                self.loaded[index].update(loaded)
            self._doubted, self._latest_doubts = state, self.code.doubts(old, new)
        return self._latest_doubts

    def _drop_uncollected(self, tests: Tests, pair: Pair, old: Collected, new: Collected) -> None:
        if not new.tests and new.errors:
            cause = next(iter(new.errors.values())).text
            raise EnergyError(f"the tests do not start a second time: {cause}")
        old_keys, new_keys = (worker.keys for worker in pair.workers)
        # A case that the old side has in place of today's is no new case, only another id.
        strays = {old.tests[key].function for key in old.tests.keys() - old_keys.values()}
        for key, each in tests.items():
            if key not in new_keys:
                each.give_up(give_up_on_today(each.finding, new.problem_in(each.test.file)))
            elif key in old_keys:
                digest = old.tests[old_keys[key]].source_digest
                each.finding.source_changed |= digest != each.test.source_digest
            else:
                each.is_collected = False
                if problem := old.problem_in(each.test.file):
                    self._give_up_on_the_ref(each, problem)
                else:
                    each.give_up(UNSTABLE_ID if each.test.function in strays else self._absent())

    def _absent(self) -> Obstacle:
        return Obstacle(f"{self.code.ref} has no such case", _MAKE_IGNORED)

    def _give_up_on_the_ref(self, each: Progress, problem: Problem) -> None:
        options = self.job.options
        if problem.is_missing_file:
            remedy = _MAKE_IGNORED
        elif options.current_tests:
            remedy = "leave --energy-tests=current out, so that the ref runs its own tests"
        elif problem.missing and not options.install:
            remedy = "add --energy-install, which builds the ref with its own dependencies"
        else:
            remedy = "if this change mends that, name the test in --energy-accept"
        each.problem = problem
        each.give_up(Obstacle(f"it does not run on {self.code.ref}: {problem.text}", remedy))

    def _in_turns(self, pair: Pair, tests: Tests) -> None:
        # Those that end all fixtures go last, so that the others set up the wider ones only once.
        for key in sorted(tests, key=lambda key: tests[key].apart):
            each, start = tests[key], time.perf_counter()
            if not all(worker.alive for worker in pair.workers):
                break  # an earlier test crashed it; the next pair goes on from here
            self._tell()
            visit = each.next_visit(key, self._startup_seconds)
            try:
                result = pair.by_runs(visit) if each.apart else pair.together(visit)
            except Blocked:
                for other in _with_the_same_fixtures(each, tests):
                    other.keep_further_apart()
                break
            spent = time.perf_counter() - start
            self._overheads.append(max(0, spent - 2 * visit.seconds))
            self._learn(each, pair, result, spent)
            has_slow_fixtures = each.apart and spent > _SLOW_FIXTURE_SECONDS + 4 * visit.seconds
            if has_slow_fixtures and not result.failed and len(tests) > 1:
                for other in _with_the_same_fixtures(each, tests):
                    other.keep_further_apart()  # where several tests share one set-up

    def _by_processes(self, pair: Pair, tests: Tests) -> None:
        start = time.perf_counter()
        visits = [each.next_visit(key, self._startup_seconds) for key, each in tests.items()]
        results = pair.by_processes(visits)
        share = (time.perf_counter() - start) / len(tests)
        for key, result in results.items():
            self._learn(tests[key], pair, result, share)

    def _learn(self, each: Progress, pair: Pair, result: PairResult, seconds: float) -> None:
        each.seconds += seconds + self._startup_seconds
        may_clash = bool(each.test.fixtures) or not result.both_skipped
        if not result.failed:
            each.learn(result)
            each.doubts = list(dict.fromkeys([*each.doubts, *self._doubts(pair)]))
            results = self.job.count_results(each.test.id, len(each.finding.samples))
            each.go_on_or_end(results, self.job.options.time_budget)
        elif result.twin_may_be_to_blame and each.apart < Apart.BY_PROCESSES and may_clash:
            each.keep_further_apart()
        elif problem := result.new.problem or result.old.problem:
            each.finding.may_have_clashed = not (problem.is_skip or problem.is_crash)
            if result.new.problem:
                each.finding.runs_only_on_the_ref = problem.is_skip and bool(result.old.records)
                each.give_up(give_up_on_today(each.finding, problem))
            else:
                self._give_up_on_the_ref(each, problem)

    def _narrow_doubts(self, tests: Tests) -> None:
        """A process holds what all its tests loaded, so run each doubted file by itself, once."""
        doubted = {key: each for key, each in tests.items() if each.doubts and each.wanted}
        for file in sorted({each.test.file for each in doubted.values()}):
            of_file = {key: each for key, each in doubted.items() if each.test.file == file}
            with self._pair(of_file) as (pair, _):
                old, new = (_loaded_by_each(pair, side, list(of_file)) for side in (OLD, NEW))
            for key in old.keys() & new.keys():
                of_file[key].doubts = self.code.doubts(old[key], new[key])
                of_file[key].note_doubts()


def _checks(each: Progress) -> dict[str, Mapping[str, Check]]:
    """By name, those of the results that had their pairs here."""
    today = each.finding.today()
    return {
        name: judge(each.test.rules, each.finding.samples[name], today[name]).record.checks
        for name in each.wanted
    }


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
