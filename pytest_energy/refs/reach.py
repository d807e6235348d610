"""Which tests a change can reach, found by running them once in a process that is watched.

What changed code leaves behind, as in a cache or a module, may serve a later test that never runs
it. So a test is ruled out only in a process in which nothing has met the change yet. The others
are tried again in a fresh one, without those that did meet it.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

from ..results.changed import ChangedFunction
from ..runtime.system import time
from ..text.units import counted
from ..workers.environment import with_tripwire
from ..workers.messages import Done, Event, RunTest, Watch
from ..workers.process import Worker
from ..workers.side import Side
from ..workers.tripwire import LOADS, NAMES, RUNS
from .change import Change, change_of
from .comparison import QUIET_SECONDS
from .job import Job
from .loaded import LoadedCode

_FEWEST_PROCESSES = 5
_WORTH_TRYING = 0.2
"""For each test that is still in doubt, as a share of ``--energy-min-time``."""


def find_reach(job: Job, code: LoadedCode) -> list[ChangedFunction]:
    """Fill in each finding's `reached`. Gives the project's functions that changed."""
    change = change_of(code.layout, job.invocation.inifile, job.options.outputs)
    search = _Search(job, code, change)
    search.run()
    for key in job.tests:
        job.finding(key).reached = search.reached.get(key)
    return [
        ChangedFunction(each.name, each.file, each.line, place not in search.unmeasured)
        for place, each in change.functions.items()
        if each.is_product
    ]


class _Search:
    def __init__(self, job: Job, code: LoadedCode, change: Change) -> None:
        self._job, self._code, self._change = job, code, change
        self.reached = dict.fromkeys(job.tests, change.reaches_all) if change.reaches_all else {}
        """Why, by the test's key."""
        self.unmeasured = {place for place, each in change.functions.items() if each.is_product}
        self._unread, self._has_run = list(change.data), set[str]()
        self._said_at = time.perf_counter()

    def run(self) -> None:
        change, job, work = self._change, self._job, self._code.new.work
        waiting = list(filter(self._is_worth_running, job.tests))
        if not (change.names and waiting):
            return
        lines: dict[str, list[int]] = {}
        for file, line in change.functions:
            lines.setdefault(file, []).append(line)
        (journal := job.scratch.path / "events").touch()
        watch = Watch(
            str(journal), list(change.names), lines, change.modules, change.ways, str(work)
        )
        # Even an installed copy that is up to date must give way: its files have other paths.
        side = with_tripwire(Side(work, work, self._code.old.packages), job.scratch.path, watch)
        processes, deadline = 0, None
        while waiting:
            with job.worker(side, {key: job.tests[key] for key in waiting}, watch=watch) as worker:
                waiting, cause = self._in_one_process(worker, waiting)
            processes, now = processes + 1, time.perf_counter()
            allowed = _WORTH_TRYING * job.options.benchmark_seconds * len(waiting)
            deadline = deadline or now + allowed
            if processes >= _FEWEST_PROCESSES and now > deadline:
                self._reach(
                    waiting, f"it could not be ruled out in time, since another test {cause}"
                )
                break
        for file in self._unread[:1]:
            self._reach(job.tests, f"{change.names[file]} changed, and a test may read it unseen")

    def _is_worth_running(self, key: str) -> bool:
        return key not in self.reached or bool(self.unmeasured and key not in self._has_run)

    def _reach(self, keys: Collection[str], why: str) -> None:
        for key in keys:
            self.reached.setdefault(key, why)

    def _in_one_process(self, worker: Worker, keys: list[str]) -> tuple[list[str], str | None]:
        """Gives the tests that are left in doubt, and what the process did that leaves them so."""
        tests, cause, doubtful = self._job.tests, None, []
        collected = worker.collected(tests)
        self._reach([key for key in keys if key not in worker.keys], "it could not be watched")
        for place, events in collected.events.items():
            if met := self._met(events, {}):
                inside = [k for k in keys if not place or Path(tests[k].file).is_relative_to(place)]
                self._reach(inside, f"collecting it {met}")
                cause = cause or met
        if met := self._met((), collected.loaded):
            self._reach(keys, f"collecting it {met}")
        for key in filter(self._is_worth_running, keys):
            if worker.alive and not (cause and key in self._has_run):
                met = self._watch(worker, key)
                cause = cause or met
            if cause and self._is_worth_running(key):
                doubtful.append(key)
        return doubtful, cause

    def _watch(self, worker: Worker, key: str) -> str | None:
        """Run one test. Gives what it did that leaves later ones in doubt, if anything."""
        done = worker.ask(RunTest(key, is_brief=key in self._has_run or self._change.is_inert))
        assert isinstance(done, Done)
        self._has_run.add(key)
        self.unmeasured -= {(each.file, each.line) for each in done.measured_events}
        if met := self._met(done.events, done.loaded):
            self._reach([key], f"it {met}")
        elif done.problem:
            self._reach([key], f"it could not be watched: {done.problem.text}")
        if (now := time.perf_counter()) - self._said_at > QUIET_SECONDS:
            self._said_at, count = now, counted(len(self._job.tests), "test")
            self._job.say(f"finding what the change reaches: {len(self._has_run)} of {count} run")
        if done.events and all(each.kind == NAMES for each in done.events):
            return None  # so far it has run nothing that changed
        return met or (None if worker.alive else "crashed")

    def _met(self, events: Collection[Event], loaded: Mapping[str, str]) -> str | None:
        """The most telling of the events, in words."""
        change = self._change
        self._unread = [file for file in self._unread if all(file != e.file for e in events)]
        if not events:
            is_unseen = not change.is_inert and self._code.children.unwatched(loaded)
            return "starts a program that cannot be watched" if is_unseen else None
        kind, file, line = min(events, key=lambda event: (event.kind != RUNS, event))
        if kind in (RUNS, NAMES):
            function = change.functions[file, line]
            verb = "runs" if kind == RUNS else "may run"
            return f"{verb} {function.name} ({function.file}:{function.line})"
        how = ", which changed outside its functions" if kind == LOADS else ""
        return f"{kind} {change.names[file]}{how}"
