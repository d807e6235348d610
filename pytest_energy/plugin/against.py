"""``--energy-against``: it runs before the tests, so that each can fail in its call phase."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from ..errors import EnergyError
from ..results.values import shorten
from ..tables import printable
from ..units import format_seconds
from ..workers.checkout import Ref
from ..workers.comparison import Finding, RefComparison
from ..workers.invocation import Invocation
from .marker import is_gated
from .options import Options


class Against:
    def __init__(
        self, config: pytest.Config, options: Options, invocation: Invocation, notes: list[str]
    ) -> None:
        assert options.against
        self._ref = Ref.find(options.against, config.rootpath)
        self._config, self._options, self._invocation = config, options, invocation
        self._notes = notes
        self.findings: dict[str, Finding] = {}

    def _say(self, text: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(f"energy: against {self._ref.name}: {text}")
            terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        stopping = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not stopping and (gated := [item for item in session.items if is_gated(item)]):
            self._run(gated)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        # The controller collects nothing, and its workers must not run beside ours.
        self._run([])

    def _run(self, items: Sequence[pytest.Item]) -> None:
        ref, options = self._ref, self._options
        scratch = tempfile.TemporaryDirectory(prefix="pytest-energy-", ignore_cleanup_errors=True)
        try:
            with scratch:
                tree = Path(scratch.name).resolve() / "ref" / ref.root.name
                ref.export(tree)
                if changed := ref.changed_dependency_files(tree):
                    self._notes.append(
                        f"dependency files differ from {ref.name} ({', '.join(changed[:5])}), but "
                        "both sides ran in this environment, so that change is not measured"
                    )
                invocation = replace(self._invocation, packages=ref.own_packages())
                comparison = RefComparison(
                    invocation, ref, tree, options.tolerance, options.time_budget, self._say
                )
                comparison.run(
                    {shorten(item.nodeid) for item in items} or None,
                    sorted({str(item.path.resolve()) for item in items}) or None,
                )
        except EnergyError as error:
            raise pytest.UsageError(str(error)) from None
        for name, test in comparison.tests.items():
            self.findings[name] = test.finding
            if self._config.option.verbose > 0:
                self._say(f"{test.pairs} pairs in {test.seconds:.2f} s for {printable(name)}")
        total = sum(test.seconds for test in comparison.tests.values())
        self._say(f"{ref.commit[:10]}, measured for {format_seconds(total)}")
