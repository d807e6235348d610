"""The hooks that gather results, write the files and print the summary."""

from collections.abc import Sequence
from dataclasses import replace

import pytest

from ..errors import EnergyError
from ..reports.formats import write_report
from ..reports.terminal import summary
from ..results.checks import BUDGETS
from ..results.file import Results, merge_into
from ..results.machine import Machine
from ..results.record import Record
from .judge import Judge
from .options import Options


class Collector:
    def __init__(self, options: Options, judge: Judge, notes: Sequence[str]) -> None:
        self.notes = list(notes)
        self._options = options
        self._judge = judge
        self._machines: dict[str, Machine] = {}
        self._records: dict[tuple[str, str], Sequence[Record]] = {}
        self._outcomes: dict[str, str] = {}
        self._results = Results()
        self._written: list[str] = []
        self._errors: list[str] = []

    def add(self, report: pytest.TestReport, records: Sequence[Record], machine: Machine) -> None:
        if records:
            self._machines[records[0].machine] = machine
            self._records[report.nodeid, records[0].machine] = records

    def pytest_report_collectionfinish(self) -> list[str]:
        # Unlike the header, this is shown under -q too.
        return [f"energy: {note}" for note in self.notes]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        is_subtest = hasattr(report, "context")
        if report.when == "setup":
            self._outcomes.pop(report.nodeid, None)
        if report.failed or (report.skipped and not is_subtest):
            self._outcomes[report.nodeid] = report.outcome

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        records = tuple(
            replace(record, outcome=outcome)
            for (test, _), found in self._records.items()
            for record in found
            if (outcome := self._outcomes.get(test, "passed")) != "skipped" or record.checks
        )
        self._results = Results(self._machines, records, tuple(self.notes))
        passed = [record for record in records if record.gated and record.outcome == "passed"]
        if session.exitstatus == pytest.ExitCode.OK and (why := self._nothing_judged(passed)):
            self._errors.append(f"gated tests ran, but nothing could be judged: {why}")
        for path in self._options.reports:
            try:
                write_report(self._results, path)
                self._written.append(f"wrote {path}")
            except EnergyError as error:
                self._errors.append(str(error))
        if self._options.save:
            self._save(passed)
        if self._errors and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _save(self, passed: Sequence[Record]) -> None:
        assert self._options.save
        # An unknown figure must not replace a known one.
        records = tuple(record for record in passed if record.figures.joules is not None)
        try:
            if records:
                merge_into(self._options.save, Results(self._machines, records))
            self._written.append(f"saved {len(records)} gated results to {self._options.save}")
        except EnergyError as error:
            self._errors.append(str(error))

    def _nothing_judged(self, records: Sequence[Record]) -> str | None:
        comparing = self._options.baseline is not None
        checks = [
            check
            for record in records
            if not self._judge.is_first_save(record.machine)
            for name, check in record.checks.items()
            if not (comparing and name in BUDGETS)
        ]
        if not checks or any(check.judged for check in checks):
            return None
        causes = "; ".join(dict.fromkeys(check.note or check.verdict for check in checks))
        return causes + (". If tests were renamed, save the baseline again" if comparing else "")

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        lines = [*summary(self._results), *((line, None) for line in self._written)]
        lines += [(f"ERROR: {error}", "red") for error in self._errors]
        if lines:
            terminalreporter.section("energy")
        for text, markup in lines:
            terminalreporter.write_line(text, **({markup: True} if markup else {}))
