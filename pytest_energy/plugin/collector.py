"""The hooks that gather results, write the files and set the exit code."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

import pytest

from ..errors import EnergyError
from ..probes.identity import id_of
from ..probes.marker import is_gated
from ..probes.measured import Measured
from ..probes.names import BENCHMARKS
from ..probes.options import Options
from ..probes.tally import Tally
from ..reports.formats import write_report
from ..results.session import SessionCost
from ..results.values import shorten
from ..text.console import for_console
from .distributed import received_with
from .measurer import GATED_ID, IS_BENCHMARK
from .resume import Resume
from .saving import Saver
from .summary import Summary

_RAN_TO_ITS_END = (
    pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED,
)  # fmt: skip


class Collector:
    """Takes every test's results, from this process or from xdist's workers."""

    def __init__(
        self,
        options: Options,
        tally: Tally,
        notes: list[str],
        resume: Resume | None,
        session_cost: Callable[[], SessionCost | None],
    ) -> None:
        self._options, self._tally, self._notes = options, tally, notes
        self._resume, self._session_cost = resume, session_cost
        # By report, since a plugin that reruns tests logs its reports late, and not all of them.
        self._measured: dict[pytest.TestReport, Measured] = {}
        self._outcomes: dict[object, str] = {}
        self._tracebacks: list[str] = []
        self._saver = Saver(options.save) if options.save else None
        self.summary = Summary(options.grid_intensity)
        if resume:
            for test, records in resume.done.items():
                self._add(test, "passed", Measured(records, resume.machine))

    def add(self, report: pytest.TestReport, measured: Measured) -> None:
        self._measured[report] = measured

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._stands_in = session.config.pluginmanager.has_plugin(BENCHMARKS)
        # Not in the header, which -q hides.
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            for note in self._notes:
                terminal.write_line(for_console(f"energy: {note}"), yellow=True)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._tally.miss(report.nodeid, "it could not be collected")
        elif report.skipped:
            self._tally.skipped_files.append(report.nodeid)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        # A worker of ours listed the tests, and it knows nothing of options such as --lf.
        plain = (each.rpartition("@")[0] for each in ids)
        self._tally.selected = {shorten(each) for each in (*ids, *plain)}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._tally.expected |= dict.fromkeys(map(id_of, filter(is_gated, session.items)))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker, gated_id = getattr(report, "node", None), vars(report).get(GATED_ID)
        self._tally.other_benchmarks += IS_BENCHMARK in vars(report) and not self._stands_in
        if gated_id:
            self._tally.expected[gated_id] = None
        skipped = report.skipped and not hasattr(report, "context")  # not just a subtest
        if report.when == "setup" or report.failed or skipped:
            self._outcomes[worker] = report.outcome
        if report.when != "teardown":
            return
        measured = received_with(report) or self._measured.pop(report, Measured())
        self._tracebacks += filter(None, [measured.traceback])
        passed = self._add(gated_id, self._outcomes[worker], measured)
        if self._resume and passed:
            try:
                self._resume.note(measured.records)
            except OSError as error:
                self._notes.append(f"--energy-resume: the journal was given up: {error}")
                self._resume = None

    def _add(self, gated_id: str | None, outcome: str, measured: Measured) -> bool:
        """Tells whether these are the results of a gated test that passed."""
        records = self._tally.add(gated_id, outcome, measured)
        passed = bool(gated_id and records and outcome == "passed")
        if passed and self._saver:
            self._saver.add(records, measured.machine)
        return passed

    # After xdist's workers have ended, and even if another plugin fails to write its own file.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._finish(session)

    def _finish(self, session: pytest.Session) -> None:
        self._tally.has_failures = bool(session.testsfailed)
        results = self._tally.results(self._notes, session.exitstatus not in _RAN_TO_ITS_END)
        summary = self.summary
        summary.results = results = replace(results, session=self._session_cost())
        for path in self._options.reports:
            try:
                write_report(results, path, grid_intensity=self._options.grid_intensity)
                summary.written.append(f"wrote {path}")
            except EnergyError as error:
                summary.errors.append(str(error))
        if self._saver:
            try:
                summary.written.append(self._saver.finish(results))
            except EnergyError as error:
                summary.errors.append(str(error))
        has_tests = (
            any(not each.incidental for each in results.records) or self._tally.of_all_shards
        )
        if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and has_tests:
            session.exitstatus = pytest.ExitCode.OK  # they were resumed, or went to other shards
        if self._tracebacks:
            summary.errors.append(f"an internal error of pytest-energy:\n{self._tracebacks[0]}")
            session.exitstatus = pytest.ExitCode.INTERNAL_ERROR
        elif session.exitstatus == pytest.ExitCode.OK and (results.fails or summary.errors):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._resume and session.exitstatus == pytest.ExitCode.OK:
            self._resume.finish()
