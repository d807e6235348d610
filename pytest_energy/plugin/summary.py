"""The hooks that print the end of a run, and see that each thing is told once."""

from collections.abc import Generator

import pytest

from ..reports.sentences import shared_causes, was_compared
from ..reports.terminal import summary
from ..results.file import Results
from ..text.console import for_console
from .measurer import GATED_ID


class Summary:
    """The run's `results`, the files that were `written`, and `errors` in writing them."""

    def __init__(self, grid_intensity: float | None) -> None:
        self._grid_intensity = grid_intensity
        self.results = Results()
        self.written: list[str] = []
        self.errors: list[str] = []
        self._failed: list[pytest.TestReport] = []

    def _told_together(self) -> set[str]:
        """The tests that fail only for a cause that others share."""
        failing = [record for record in self.results.records if record.fails]
        ids = [{record.id for record in cause.records} for cause in shared_causes(failing)]
        alone = {r.id for r in failing for c in r.checks.values() if c.fails and was_compared(c)}
        alone = alone.union(*(each for each in ids if len(each) == 1))
        return set().union(*ids) - alone

    # Around pytest's own, which lists the failures first and gives its short summary last.
    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_terminal_summary")
    def pytest_leave_out_repeats(
        self, terminalreporter: "pytest.TerminalReporter"
    ) -> Generator[None, object, object]:
        self._failed, together = terminalreporter.stats.get("failed", []), self._told_together()
        if self._failed:
            own = [each for each in self._failed if vars(each).get(GATED_ID) not in together]
            terminalreporter.stats["failed"] = own
        try:
            return (yield)
        finally:
            if self._failed:
                terminalreporter.stats["failed"] = self._failed

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        shown = self._shorten_failures(terminalreporter)
        lines = list(summary(self.results, grid_intensity=self._grid_intensity, shown=shown))
        lines += [(line, None) for line in self.written]
        lines += [(f"ERROR: {error}", "red") for error in self.errors]
        if lines:
            terminalreporter.section("energy")
        for text, markup in lines:
            terminalreporter.write_line(for_console(text), **({markup: True} if markup else {}))

    def _shorten_failures(self, terminal: "pytest.TerminalReporter") -> set[str]:
        """Gives those that were printed in full. The short summary gets a word in place of each."""
        printed = {vars(each).get(GATED_ID) for each in terminal.stats.get("failed", ())}
        if self._failed:
            terminal.stats["failed"] = self._failed
        failing = {record.id: record for record in self.results.records if record.fails}
        for report in self._failed:
            record = failing.get(vars(report).get(GATED_ID, ""))
            if record and (crash := getattr(report.longrepr, "reprcrash", None)):
                crash.message = f"verdict: {record.verdict}"
        return set() if terminal.config.option.tbstyle == "no" else failing.keys() & printed
