"""The hooks that gather results, write the files and print the summary."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

import pytest

from ..errors import EnergyError
from ..gate.accept import unmatched
from ..gate.load import was_crowded
from ..gate.outcome import NO_GATED_TEST
from ..probes.names import BENCHMARKS
from ..probes.options import Options
from ..reports.formats import write_report
from ..reports.terminal import summary
from ..results.commits import Commit
from ..results.file import Results
from ..results.machine import Machine
from ..results.record import Record
from ..results.session import SessionCost
from ..results.values import shorten
from ..text.console import for_console
from ..text.units import counted
from .distributed import received_with
from .judge import Judge
from .measurer import IS_BENCHMARK
from .resume import Resume
from .saving import Saver


class Collector:
    def __init__(
        self,
        options: Options,
        judge: Judge,
        notes: list[str],
        resume: Resume | None,
        commit: Commit | None,
        session_cost: Callable[[], SessionCost | None],
    ) -> None:
        self._commit, self._session_cost, self._benchmarks = commit, session_cost, 0
        self._options, self._judge, self._notes, self._resume = options, judge, notes, resume
        self._machines: dict[str, Machine] = {}
        self._records: dict[tuple[str, object], tuple[Sequence[Record], Machine, str]] = {}
        # By report, since a plugin that reruns tests logs its reports late, and not all of them.
        self._measured: dict[pytest.TestReport, tuple[Sequence[Record], Machine]] = {}
        self._outcomes: dict[object, str] = {}
        self._results = Results()
        self._written: list[str] = []
        self._errors: list[str] = []
        self._saver = Saver(options.save) if options.save else None
        if resume:
            for test, records in resume.done.items():
                self._save(records, resume.machine)
                self._records[test, None] = records, resume.machine, "passed"

    def add(self, report: pytest.TestReport, records: Sequence[Record], machine: Machine) -> None:
        self._measured[report] = records, machine

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        # Not in the header, which -q hides.
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            for note in self._notes:
                terminal.write_line(for_console(f"energy: {note}"), yellow=True)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        worker = getattr(report, "node", None)
        self._benchmarks += IS_BENCHMARK in vars(report)
        skipped = report.skipped and not hasattr(report, "context")  # not just a subtest
        if report.when == "setup" or report.failed or skipped:
            self._outcomes[worker] = report.outcome
        if report.when != "teardown":
            return
        if found := received_with(report) or self._measured.pop(report, None):
            self._records[report.nodeid, worker] = *found, self._outcomes[worker]
            passed = self._outcomes[worker] == "passed"
            if passed:
                self._save(*found)
            if self._resume and passed and (gated := [r for r in found[0] if r.gated]):
                try:
                    self._resume.note(gated)
                except OSError as error:
                    self._notes.append(f"--energy-resume: the journal was given up: {error}")
                    self._resume = None

    def _gather(self) -> tuple[Record, ...]:
        records = {}
        while self._records:  # emptied on the way, so that memory holds each result once
            found, machine, outcome = self._records.popitem()[1]
            for record in list(found)[::-1]:
                self._machines[record.machine] = machine
                if record.key not in records and (outcome != "skipped" or record.checks):
                    records[record.key] = replace(record, outcome=outcome, commit=self._commit)
        return tuple(reversed(records.values()))

    # After xdist's workers have ended, and even if another plugin fails to write its own file.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._finish(session)

    def _finish(self, session: pytest.Session) -> None:
        records, cost = self._gather(), self._session_cost()
        if self._resume and records and session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED:
            session.exitstatus = pytest.ExitCode.OK
        for machine in self._machines.values():
            if (note := self._judge.notice(machine)) and note not in self._notes:
                self._notes.append(note)
        gated, policy = [record for record in records if record.gated], self._judge.policy
        passed = [record for record in gated if record.outcome == "passed"]
        if session.exitstatus == pytest.ExitCode.OK and (why := policy.run_failure(passed)):
            renamed = passed and self._options.baseline and not self._options.against
            self._errors.append(why + (". If tests were renamed, save again" if renamed else ""))
        elif policy.compares and not gated:
            self._notes.append(NO_GATED_TEST)
        if (
            self._benchmarks
            and not gated
            and not session.config.pluginmanager.has_plugin(BENCHMARKS)
        ):
            self._notes.append(
                f"found {counted(self._benchmarks, 'test')} for pytest-benchmark or CodSpeed: "
                "--energy-benchmarks measures and gates those"
            )
        self._notes += unmatched(self._judge.accepted, gated)
        if self._options.save and (crowded := sum(map(was_crowded, passed))):
            self._notes.append(
                f"other programs crowded the machine during {counted(crowded, 'saved result')}, so "
                "no verdict on energy will rest on those: save again on a quiet machine"
            )
        self._results = Results(self._machines, records, tuple(self._notes), session=cost)
        for path in self._options.reports:
            try:
                write_report(self._results, path, grid_intensity=self._options.grid_intensity)
                self._written.append(f"wrote {path}")
            except EnergyError as error:
                self._errors.append(str(error))
        if self._saver:
            try:
                self._written.append(self._saver.finish())
            except EnergyError as error:
                self._errors.append(str(error))
        if self._errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        if self._resume and session.exitstatus == pytest.ExitCode.OK:
            self._resume.finish()

    def _save(self, records: Sequence[Record], machine: Machine) -> None:
        if self._saver and (gated := [record for record in records if record.gated]):
            self._saver.add(
                [replace(r, outcome="passed", commit=self._commit) for r in gated], machine
            )

    def _shown_as_failures(self, terminal: "pytest.TerminalReporter") -> set[str]:
        """Once is enough, so the short summary, which comes next, gets a word in place of each."""
        shown = set()
        failed = {shorten(report.nodeid): report for report in terminal.stats.get("failed", ())}
        for record in self._results.records if terminal.config.option.tbstyle != "no" else ():
            if record.id in failed and record.fails:
                shown.add(record.id)
                if crash := getattr(failed[record.id].longrepr, "reprcrash", None):
                    crash.message = f"verdict: {record.verdict}"
        return shown

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        shown = self._shown_as_failures(terminalreporter)
        intensity = self._options.grid_intensity
        lines = list(summary(self._results, grid_intensity=intensity, shown=shown))
        lines += [(line, None) for line in self._written]
        lines += [(f"ERROR: {error}", "red") for error in self._errors]
        if lines:
            terminalreporter.section("energy")
        for text, markup in lines:
            terminalreporter.write_line(for_console(text), **({markup: True} if markup else {}))
