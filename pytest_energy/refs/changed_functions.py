"""``--energy-changed``: the functions that a change touched, compared through ordinary tests.

Today's tests run once, to find those that run each function. Then the most telling of them run on
both sides by turns, in one pair of processes after another, until each verdict is clear.
"""

import contextlib
import random
from collections.abc import Collection, Sequence
from pathlib import Path

from ..gate.incidental import TOLERANCE
from ..gate.judge import judge
from ..gate.paired import FEWEST_PAIRS, NEW, OLD
from ..results.checks import Obstacle
from ..results.rules import Rules
from ..runtime.system import time
from ..text.units import counted
from ..workers.messages import Collected, TearDown, Timed
from ..workers.process import Blocked, Worker
from .change import Change
from .comparison import QUIET_SECONDS
from .function_costs import FunctionCosts, MakeRecord
from .job import Job
from .loaded import COMPILED, LoadedCode
from .overlay import lay_over
from .timed_sides import TimedSides, file_of, run_test

_MOST_PAIRS = 16
_PAIR_SECONDS, _SHARE_OF_THE_SUITE = 1.5, 0.1
"""How long the tests of one pair may take, on both sides together."""
_SHARE_OF_THE_BUDGET = 0.75
"""The rest of ``--energy-time-budget`` is for preparing the ref, and for pytest's own run."""
_RUNS = ((0.01, 5), (0.1, 3), (0.5, 2))
"""A test that takes up to so many seconds runs so many times in each process."""
_GRACE_SECONDS = 3
_HANG_SECONDS, _HANG_FACTOR = 8, 10
"""A test hangs after that long, and that many times what it took today.

One that comes with the fix of an endless loop never ends on the ref.
"""
_COMPILERS = {"jit", "njit", "vectorize", "guvectorize", "cfunc", "script", "kernel"}
"""Decorators that would fail on a stopwatch."""

_Runs = dict[str, tuple[list[Timed], list[Timed]]]


class ChangedFunctions:
    """Finds and compares the cost of each of the `functions`."""

    def __init__(self, job: Job, code: LoadedCode, change: Change, make_record: MakeRecord) -> None:
        self._job, self._code, self._make_record = job, code, make_record
        self._sides = sides = TimedSides(job, code, change)
        known = sides.known
        self.functions = [
            FunctionCosts(
                place,
                known.versions(place)[0].line,
                sides.number_of(place),
                place in known.added,
                known.is_cached(place),
            )
            for place in known.changed
        ]
        self._have_tests_changed = bool(change.data or sides.changed_tests)
        self._seconds_of: dict[str, float] = {}
        """By the key of each test, in their order."""
        self._mixed: set[Path] = set()
        self._clashing: set[str] = set()
        """The tests that failed beside their twins. While one runs, the sides keep apart."""
        self._said_at = time.perf_counter()
        self._deadline = self._said_at + _SHARE_OF_THE_BUDGET * job.options.time_budget
        """It moves by twice the time that each test takes."""

    def find_tests(self) -> dict[str, str]:
        """Run today's tests once. Gives all that they loaded."""
        timed = {each.number: each for each in self.functions if self._can_be_timed(each)}
        waiting, loaded = list[str](), dict[str, str]()
        while True:  # a crash takes another process
            with self._sides.worker(NEW, timed, waiting) as worker:
                found = worker.collected({})
                self._note_errors(found)
                keys = (key for key in found.ordinary if timed and key not in self._seconds_of)
                waiting = list(keys)[::-1]
                while waiting and worker.alive:
                    self._learn_from(key := waiting.pop(), run_test(worker, found, key), timed)
                    self._say(f"finding the tests that run the change: {len(waiting):,} to go")
                worker.ask(TearDown())
                loaded |= worker.loaded
            if not waiting:
                break
        for each in timed.values():
            each.give_up_if_brief(each.alone.seconds)
        return loaded

    def _can_be_timed(self, each: FunctionCosts) -> bool:
        file = self._code.layout.work / each.place.file
        is_built = any(built.suffix in COMPILED for built in file.parent.glob(f"{file.stem}.*"))
        versions = self._sides.known.versions(each.place)
        if is_built or any(version.decorators & _COMPILERS for version in versions):
            each.why_not = "it is compiled, and so needs a benchmark"
            return False
        return True

    def _note_errors(self, found: Collected) -> None:
        """Those of pytest's own run end it before we begin, so these are ours."""
        for problem in (each for each in found.errors.values() if not each.is_skip):
            cause = f"the tests are not collected in a second process: {problem.text}"
            for each in self.functions:
                each.obstacle = Obstacle(cause, "give the function a benchmark instead")

    def _learn_from(self, key: str, run: Timed, functions: dict[int, FunctionCosts]) -> None:
        self._seconds_of[key] = run.seconds
        self._deadline += 2 * (run.seconds - run.lost_seconds)
        for number, inside in run.inside.items():
            places = filter(None, (self._sides.known.at(*caller) for caller in inside.callers))
            callers = set(map(self._sides.number_of, places))
            functions[number].meet(key, inside, callers, passed=not run.problem)

    def compare(self, results_in_run: int) -> None:
        """It lays today's tests over the ref."""
        job, pairs, took = self._job, 0, 0.0
        files = {file_of(key) for each in self.functions for key in each.seconds_in}
        self._mixed = lay_over(self._code.layout, files, job.invocation.inifile)
        seconds = _PAIR_SECONDS + _SHARE_OF_THE_SUITE * sum(self._seconds_of.values())
        for each in self.functions:
            each.samples.results_in_run = results_in_run
        while pairs < _MOST_PAIRS and (undecided := self._undecided(took)):
            pairs, start = pairs + 1, time.perf_counter()
            self._say(f"pair {pairs}, {counted(len(undecided), 'changed function')} undecided")
            runs = self._run_pair(undecided, self._choose(undecided, seconds))
            for each in undecided:
                each.learn(runs, self._make_record)
            took = time.perf_counter() - start

    def _undecided(self, pair_seconds: float) -> list[FunctionCosts]:
        """One that seems to have grown grossly is worth a whole ``--energy-time-budget`` more."""

        def wants_more(each: FunctionCosts) -> bool:
            if len(pairs := each.samples.pairs) < FEWEST_PAIRS:
                return True
            judgement = judge(Rules(TOLERANCE), each.samples, pairs[-1].new)
            more = self._job.options.time_budget if judgement.is_suspect and each.seems_gross else 0
            has_time = time.perf_counter() + pair_seconds < self._deadline + more
            return bool(judgement.wants_pairs) and has_time

        return [each for each in self.functions if each.seconds_in and wants_more(each)]

    def _choose(self, functions: Sequence[FunctionCosts], seconds: float) -> list[str]:
        """The tests that spend most in each function for what they cost, in their usual order."""
        rankings = [each.tests_by_worth(self._price) for each in functions]
        chosen = {ranking[0] for ranking in rankings}
        seconds -= sum(map(self._price, chosen))
        for rank in range(1, max(map(len, rankings))):
            for key in (key for ranking in rankings for key in ranking[rank : rank + 1]):
                if key not in chosen and self._price(key) <= seconds:
                    chosen.add(key)
                    seconds -= self._price(key)
        return [key for key in self._seconds_of if key in chosen]

    def _runs_of(self, key: str) -> int:
        return next((runs for most, runs in _RUNS if self._seconds_of[key] <= most), 1)

    def _price(self, key: str) -> float:
        return 2 * self._runs_of(key) * self._seconds_of[key]

    def _run_pair(self, functions: Sequence[FunctionCosts], keys: Sequence[str]) -> _Runs:
        """Gives the runs of the tests that passed on both sides. The others are dropped."""
        numbers = {each.number for each in functions}
        numbers |= {n for each in functions for key in keys for n in each.callers.get(key, ())}
        seed, apart = random.SystemRandom().randrange(1, 2**32), bool(self._clashing & {*keys})
        runs: _Runs = {key: ([], []) for key in keys}
        with contextlib.ExitStack() as stack:
            workers = [
                stack.enter_context(self._sides.worker(side, numbers, keys, seed))
                for side in (OLD, NEW)
            ]
            for worker in workers:  # first: one may be waiting for the other's fixtures to end
                stack.callback(worker.dismiss)
            found = [worker.collected({}) for worker in workers]
            order = random.Random().sample([OLD, NEW], 2)
            try:
                for sides in [[side] for side in order] if apart else [order]:
                    self._take_turns({side: (workers[side], found[side]) for side in sides}, runs)
            except Blocked:
                self._clashing |= {*keys}
                return {}
        loaded = [worker.loaded for worker in workers]
        for side, modules in zip(self._sides.sides, loaded, strict=True):
            self._code.check_own(side, modules)
        doubts = self._code.doubts(*loaded)
        for each in functions:
            each.samples.obstacles = list(dict.fromkeys([*each.samples.obstacles, *doubts]))
        runs = {key: sides for key, sides in runs.items() if all(sides)}
        return self._comparable(functions, runs, found[OLD], apart)

    def _take_turns(self, workers: dict[int, tuple[Worker, Collected]], runs: _Runs) -> None:
        """The workers end with it."""
        sides, slowest = list(workers), max(self._seconds_of.values())
        for key, of_test in runs.items():
            due = _GRACE_SECONDS + 3 * self._seconds_of[key] if len(sides) > 1 else None
            # Here it may be the first to need a wide fixture, which another test paid for before.
            patience = _HANG_SECONDS + _HANG_FACTOR * self._seconds_of[key] + 3 * slowest
            for _ in range(self._runs_of(key)):
                for side in sides:
                    of_test[side].append(run_test(*workers[side], key, due, patience))
                sides.reverse()
                if any(of_test[side][-1].problem for side in sides):
                    break  # a test need not be able to run twice in one process
            if not all(worker.alive for worker, _ in workers.values()):
                break  # the next pair goes on without the test that crashed
        for worker, _ in workers.values():
            worker.ask(TearDown())
            worker.dismiss()
        for worker, _ in workers.values():
            worker.end()

    def _comparable(
        self, functions: Sequence[FunctionCosts], runs: _Runs, ref: Collected, apart: bool
    ) -> _Runs:
        problems = {key: (old[0].problem, new[0].problem) for key, (old, new) in runs.items()}
        failed = {key for key, sides in problems.items() if any(sides)}
        hung = {key for key, (old, _) in problems.items() if old and old.is_hang}
        # Only where a function would be left with none is it worth a pair to rule out a clash.
        needs = [each.seconds_in.keys() & runs.keys() for each in functions if not apart]
        doubted = {key for keys in needs if keys <= failed for key in keys if key in ref.ordinary}
        doubted -= hung  # one that waits for its twin is `Blocked` long before
        self._clashing |= doubted
        for key, (old, new) in list(runs.items()):
            is_unlike = file_of(key) in self._mixed and old[0].source != new[0].source
            if key in failed or is_unlike:
                del runs[key]
                for each in functions if key not in doubted else ():
                    each.drop(key, *self._why_dropped(old[0], new[0], ref.ordinary))
        return {
            key: ([run for run in old if not run.problem], [run for run in new if not run.problem])
            for key, (old, new) in runs.items()
        }

    def _why_dropped(
        self, old: Timed, new: Timed, on_the_ref: Collection[str]
    ) -> tuple[str, Obstacle | None]:
        """Tests that came with the change may well fail on the ref. If others do, it is unfit."""
        if new.problem:
            return "its tests do not pass without the others", None
        if old.problem and old.problem.is_hang:  # which shows that today's code is no slower
            return f"its tests take far longer on {self._code.ref}, or never end", None
        why = f"its tests do not pass on {self._code.ref}"
        if not old.problem or (self._have_tests_changed and on_the_ref):
            return why, None
        remedy = "if this change mends that, name the function in --energy-accept"
        if old.problem.missing and not self._job.options.install:
            remedy = "add --energy-install, which builds the ref with its own dependencies"
        return why, Obstacle(f"{why}: {old.problem.text}", remedy)

    def _say(self, text: str) -> None:
        if (now := time.perf_counter()) - self._said_at > QUIET_SECONDS:
            self._said_at = now
            self._job.say(text)
