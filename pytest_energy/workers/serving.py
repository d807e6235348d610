"""pytest inside a worker's process: it runs the tests that it is told to, when it is told to."""

import contextlib
import gc
import os
import sys
import tracemalloc
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pickle import dumps, load
from typing import Any, BinaryIO, Protocol

import pytest

from ..instruments.memory import set_aside_for_good
from ..instruments.protocol import Turn
from ..measuring.driver import Driver, Schedule
from ..measuring.schedules import Plan, fit_turns, standard
from ..probes.identity import gated_tests, key_of_test
from ..probes.marker import is_gated
from ..probes.measured import Measured
from ..probes.names import WORKER
from ..probes.options import Options
from ..probes.private import tear_down
from ..probes.probe import MakeSchedule
from ..results.machine import is_traced
from ..runtime import system
from . import messages
from .imports import Imports
from .problems import Problem, problem_of
from .scouting import Scout
from .timeouts import Timeouts
from .timing import Timer

# Options that would make a worker write the user's files, wait for input or start more processes.
_DISARMED = {
    "numprocesses": 0, "dist": "no", "tx": [], "distload": False, "looponfail": False,
    "xmlpath": None, "htmlpath": None, "report_log": None, "json_report": False, "pastebin": None,
    "allure_report_dir": None, "log_file": os.devnull, "usepdb": False, "trace": False,
    "lf": False, "failedfirst": False, "stepwise": False, "maxfail": 0, "reruns": 0,
    "session_timeout": 1e9, "testmon": False, "collectonly": False, "no_energy": False,
}  # fmt: skip
_SLOW_CALL_SECONDS = 0.02
_WARM_UP, _BRIEF_WARM_UP = Turn("warm-up", seconds=0.005), Turn("warm-up", seconds=0.001)
"""Short, since a median of turns forgives the first few."""


def _only_passes(drivers: Sequence[Driver], plan: Plan) -> Schedule:
    for driver in drivers:
        yield from ((driver, turn) for turn in (_WARM_UP, Turn("timed"), Turn("own passes")))


def disarm(config: pytest.Config) -> None:
    vars(config.option).update({k: v for k, v in _DISARMED.items() if k in config.option})


def _move_to(core: int) -> None:
    """Cores slow down independently, so both sides start a turn on the same one.

    The thread is let go again at once: pinning would also confine the threads that it starts.
    """
    if sys.platform == "linux":
        allowed = sorted(system.os.sched_getaffinity(0))
        with contextlib.suppress(OSError):
            system.os.sched_setaffinity(0, [allowed[core % len(allowed)]])
            system.os.sched_setaffinity(0, allowed)


class Measuring(Protocol):
    """The hooks that measure tests, as far as a worker steers them."""

    changes: dict[str, Any]
    schedule: MakeSchedule
    profile_seconds: float


class WorkerSession:
    """The plugin that takes the place of pytest's own loop over the tests."""

    __name__ = WORKER

    def __init__(self, orders: BinaryIO, answers: BinaryIO) -> None:
        self._orders, self._answers = orders, answers
        self.start: messages.Start = load(orders)
        self.timeouts, self._imports = Timeouts(), Imports()
        self.scout = self.start.watch and Scout(self.start.watch)
        self.timer = self.start.timing and Timer(self.start.timing)
        self._errors: dict[str, Problem] = {}
        self._problem: Problem | None = None
        self._error: BaseException | None = None
        self._has_started = False
        self._measured = Measured()
        self._took_turns: set[str] = set()

    def _reply(self, answer: messages.Answer) -> messages.Order:
        """Answer, and wait for the next order."""
        try:
            with self.timeouts.paused():
                self._answers.write(dumps(answer))
                self._answers.flush()
                order: messages.Order = load(self._orders)
        except (OSError, EOFError):
            pytest.exit("no more orders", 0)
        return order

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        parser.addini("cache_dir", "")  # `serve` sets it, even where the cache is turned off

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        disarm(config)
        config.option.basetemp = os.path.join(self.start.scratch, "tmp")
        if self.start.tree != self.start.work:
            # A file or a test that the ref lacks would be a usage error.
            paths = dict.fromkeys(argument.partition("::")[0] for argument in config.args)
            config.args = [p for p in paths if config.option.pyargs or os.path.exists(p)]
        # pytest collects a file that is named, whatever `pytest_ignore_collect` says.
        config.args = [a for a in config.args if not self._is_unwanted(Path(a.partition("::")[0]))]
        with self._telling_errors():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_parse(self) -> Generator[None, object, object]:
        with self._telling_errors():
            return (yield)

    @contextlib.contextmanager
    def _telling_errors(self) -> Iterator[None]:
        """Those that keep pytest from starting, as of a ``conftest.py`` that cannot be imported."""
        try:
            yield
        except Exception as error:
            if not self._has_started:
                self._reply(messages.Collected({}, {"": problem_of(error)}))
            raise

    def attach(self, options: Options, measurer: Measuring) -> None:
        self._options, self._measurer = options, measurer

    def keep(self, report: pytest.TestReport, measured: Measured) -> None:
        self._measured = measured
        if measured.problem and not self._problem:
            self._problem = Problem(measured.problem)

    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        return True if self._is_unwanted(collection_path) else None

    def _is_unwanted(self, path: Path) -> bool:
        if not (files := self.start.files):
            return False
        if self.scout and os.path.isdir(path):  # its conftest.py might meet the change
            return not any(file.startswith(str(path.resolve())) for file in files)
        return os.path.isfile(path) and str(path.resolve()) not in files

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if not report.passed:
            self._note_error(collector, problem_of(None, report))
        return report

    def pytest_exception_interact(
        self, node: object, call: pytest.CallInfo[object], report: pytest.CollectReport
    ) -> None:
        if isinstance(node, pytest.Collector) and call.excinfo:
            self._note_error(node, problem_of(call.excinfo.value, report))

    def _note_error(self, collector: pytest.Collector, problem: Problem) -> None:
        where = str(collector.path.resolve()).replace(self.start.tree, self.start.work)
        self._errors["" if collector.parent is None else where] = problem

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._error = call.excinfo.value if call.excinfo else None
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        skipped_subtest = report.skipped and hasattr(report, "context")
        if not report.passed and not skipped_subtest:
            self._problem = self._problem or problem_of(self._error, report)
        self._error = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        trees = self.start.tree, self.start.work
        items = {key_of_test(item, *trees): item for item in session.items if is_gated(item)}
        tests = gated_tests(items.values(), self._options, *trees)
        self._has_started = True
        events = self.scout.at_import if self.scout else {}
        others = (item for item in session.items if self.timer and not is_gated(item))
        ordinary = {key_of_test(item, *trees): item for item in others}
        order = self._reply(
            messages.Collected(
                tests, self._errors, self._imports.news(), events, dict.fromkeys(ordinary)
            )
        )
        is_alone = isinstance(order, messages.RunTest) and order.core is None and not order.explain
        if self.scout or not is_alone:
            set_aside_for_good()
        while True:
            if self.timer and isinstance(order, messages.TimeTest) and order.key in ordinary:
                order = self._reply(self.timer.run(ordinary[order.key], self._run))
                continue
            if isinstance(order, messages.RunTest) and order.key in items:
                self._prepare_for(order)
                done = self._run(items[order.key])
                done = self.scout.report(items[order.key], done) if self.scout else done
            elif isinstance(order, messages.TearDown):
                with contextlib.suppress(Exception, pytest.fail.Exception):  # pytest will report it
                    tear_down(session)
                gc.collect()  # a fixture may leave that to close its socket
                done = messages.Done(None)
            else:
                done = messages.Done(Problem("it was not collected"))
            order = self._reply(replace(done, loaded=self._imports.news()))

    def _prepare_for(self, order: messages.RunTest) -> None:
        measurer = self._measurer
        if self.scout:
            measurer.changes, measurer.schedule = {"allocations": False}, self.scout.schedule
            self.scout.begin(not order.is_brief)
        elif order.explain:
            measurer.changes = {"allocations": False, "ops": False, "sites": order.explain}
            if "energy" in order.explain:
                profiling = {"profile": measurer.profile_seconds, "profile_windows": True}
                measurer.changes |= {**profiling, "sites": frozenset()}
            measurer.schedule = _only_passes
        elif order.core is None:
            measurer.changes, measurer.schedule = {"paced": True}, standard
        else:  # the other side is the yardstick
            measurer.changes, measurer.schedule = {"brief": order.is_brief}, self._on_order
            _move_to(order.core)

    def _run(self, item: pytest.Item) -> messages.Done:
        self._problem, self._took_turns = None, set()
        self._measured = Measured()
        was_traced = is_traced()
        # The next test is not known yet. Naming the parent in its place keeps the wider
        # fixtures alive, and those that this test doesn't need are torn down here.
        tear_down(item.session, but_for=item)
        item.ihook.pytest_runtest_protocol(item=item, nextitem=item.parent)
        if not was_traced and is_traced():  # it would slow this side's later tests
            tracemalloc.stop()
            sys.settrace(None)
            sys.setprofile(None)
        if self._problem:
            return messages.Done(self._problem)
        records = {record.key[1]: record for record in self._measured.records}
        return messages.Done(None, records, self._measured.machine, frozenset(self._took_turns))

    def _on_order(self, drivers: Sequence[Driver], plan: Plan) -> Schedule:
        """The schedule of a benchmark that takes turns with its twin in another process."""
        for driver in drivers:
            yield driver, _BRIEF_WARM_UP if driver.setting.brief else _WARM_UP
            lengths = driver.call_seconds, (yield from fit_turns(driver))
            order = self._reply(messages.AtBenchmark(driver.name or "", *lengths))
            while isinstance(order, messages.TakeTurn):
                _move_to(order.core)
                yield driver, Turn("timed", order.calls)
                figures = driver.panel.summarize(driver.turns[-1][1]).values
                numbers = {n: v for n, v in figures.items() if not isinstance(v, dict | list)}
                rounds = driver.turns[-1][1]
                numbers["seconds"] = sum(r.seconds for r in rounds) / sum(r.calls for r in rounds)
                order = self._reply(messages.TurnTaken(numbers))
            assert isinstance(order, messages.FinishBenchmark)
            if not driver.turns:
                yield driver, Turn("timed")
            # Other pairs repeat the pass, so a slow call makes it once.
            passes = order.passes if driver.call_seconds < _SLOW_CALL_SECONDS else 1
            yield driver, Turn("own passes", passes, settled=order.settled)
            self._took_turns.add(driver.name or "")


def serve(protocol: int, orders: BinaryIO, answers: BinaryIO) -> None:
    if protocol != messages.PROTOCOL:
        raise SystemExit("error: the two sides have incompatible versions of pytest-energy")
    session = WorkerSession(orders, answers)
    cache = f"cache_dir={os.path.join(session.start.scratch, 'cache')}"
    arguments = ["--energy", "-o", cache, *session.start.arguments]
    plugins = filter(None, [session, session.timeouts, session.scout, session.timer])
    pytest.main(arguments, plugins=list(plugins))
