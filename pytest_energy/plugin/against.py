"""``--energy-against``: it runs before the tests, so that each can fail in its call phase."""

from collections.abc import Mapping

import pytest

from ..errors import EnergyError
from ..measuring.ledger import Ledger
from ..measuring.schedules import Plan
from ..probes.identity import gated_tests
from ..probes.options import Options
from ..refs.against_ref import Request, compare_with_ref
from ..refs.history import accepted_since
from ..refs.progress import Finding
from ..refs.ref import Ref, working_tree
from ..runtime.system import time
from ..text.tables import printable
from ..text.units import counted, format_seconds
from ..workers.invocation import Invocation
from ..workers.messages import GatedTest
from .accounts import AGAINST


def request_for(ref: Ref, options: Options) -> Request:
    return Request(
        ref,
        options.tolerance,
        Plan(options.min_time).seconds,
        options.time_budget,
        options.current_tests,
        options.build,
        options.install,
        options.profile,
    )


class Against:
    def __init__(
        self,
        config: pytest.Config,
        options: Options,
        invocation: Invocation,
        notes: list[str],
        ledger: Ledger,
    ) -> None:
        assert options.against
        try:
            ref = Ref.find(options.against, working_tree(invocation.rootdir, invocation.folder))
            self.accepted = accepted_since(ref)
        except EnergyError as error:
            raise EnergyError(f"--energy-against: {error}") from None
        notes += filter(None, [ref.divergence()])
        self._request, self._ledger = request_for(ref, options), ledger
        self._config, self._invocation, self._notes = config, invocation, notes
        self.findings: dict[str, Finding] = {}

    def _say(self, text: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(printable(f"energy: against {self._request.ref.name}: {text}"))
            terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        stopping = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not stopping and (tests := gated_tests(session.items)):
            self._run(tests)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        # The controller collects nothing, and its workers must not run beside ours.
        self._run(None)

    def _run(self, tests: Mapping[str, GatedTest] | None) -> None:
        start = time.perf_counter()
        self._ledger.enter(AGAINST)
        try:
            outcome = compare_with_ref(self._request, self._invocation, tests, self._say)
        except (EnergyError, OSError) as error:
            raise pytest.UsageError(f"--energy-against: {error}") from None
        self._ledger.leave(AGAINST)
        self.findings |= outcome.findings
        self._notes += outcome.notes
        if self._config.option.verbose > 0:
            for name, (pairs, seconds) in outcome.efforts.items():
                self._say(f"{pairs} pairs in {seconds:.2f} s for {name}")
        count, took = counted(len(outcome.findings), "test"), time.perf_counter() - start
        commit = self._request.ref.commit[:10]
        self._say(f"compared {count} with {commit} in {format_seconds(took)}")
