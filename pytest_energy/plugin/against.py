"""``--energy-against``: the duel runs before the tests, so that each can fail in its call phase."""

import contextlib
import signal
import tempfile
import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from ..errors import EnergyError
from ..results.values import shorten
from ..sides.checkout import Ref
from ..sides.duel import Duel, Finding
from ..sides.process import Invocation
from ..tables import printable
from ..units import format_seconds
from .options import Options
from .recorder import is_gated


@contextlib.contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """CI cancels a job with SIGTERM, which would otherwise skip the cleaning up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


class Against:
    def __init__(
        self, config: pytest.Config, options: Options, invocation: Invocation, notes: list[str]
    ) -> None:
        assert options.against
        self._ref = Ref.find(options.against, config.rootpath)
        self._config = config
        self._options = options
        self._invocation = invocation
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
        # The controller collects nothing, and its workers must not run beside the duel.
        self._run(None)

    def _run(self, items: Sequence[pytest.Item] | None) -> None:
        ref, options = self._ref, self._options
        scratch = tempfile.TemporaryDirectory(prefix="pytest-energy-", ignore_cleanup_errors=True)
        try:
            with _terminate_as_interrupt(), scratch:
                tree = Path(scratch.name).resolve() / "ref" / ref.root.name
                ref.export(tree)
                if changed := ref.changed_dependency_files(tree):
                    self._notes.append(
                        f"dependency files differ from {ref.name} ({', '.join(changed[:5])}), but "
                        "both sides ran in this environment, so that change is not measured"
                    )
                invocation = replace(self._invocation, packages=ref.own_packages())
                duel = Duel(
                    invocation, ref, tree, options.tolerance, options.time_budget, self._say
                )
                duel.run(
                    {shorten(item.nodeid) for item in items} if items else None,
                    sorted({str(item.path.resolve()) for item in items}) if items else None,
                )
        except EnergyError as error:
            raise pytest.UsageError(str(error)) from None
        self.findings.update(duel.findings())
        efforts = duel.efforts()
        if self._config.option.verbose > 0:
            for name, (pairs, seconds) in efforts.items():
                self._say(f"{pairs} pairs in {seconds:.2f} s for {printable(name)}")
        total = sum(seconds for _, seconds in efforts.values())
        self._say(f"{ref.commit[:10]}, measured for {format_seconds(total)}")
