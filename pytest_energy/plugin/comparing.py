"""Gathering samples of a ref or a baseline. That comes before the tests, while no fixture is
alive, so that each test can then fail in its own call phase."""

import pytest

from ..errors import EnergyError
from ..measuring.ledger import Ledger
from ..probes.identity import Tests, gated_tests
from ..probes.verdicts import Verdicts
from ..refs.against_baseline import compare_with_baseline
from ..refs.against_ref import compare_with_ref
from ..refs.history import accepted_since
from ..refs.job import Job
from ..refs.ref import Ref, working_tree
from ..runtime.system import time
from ..text.tables import printable
from ..text.units import counted, format_seconds
from ..workers.invocation import Invocation
from ..workers.scratch import Scratch
from ..workers.side import Side
from .accounts import COMPARING


class Comparing:
    """Fills in the run's findings, beside a git ref or, without one, against the baseline."""

    def __init__(
        self,
        config: pytest.Config,
        verdicts: Verdicts,
        machine_key: str,
        invocation: Invocation,
        notes: list[str],
        ledger: Ledger,
    ) -> None:
        self._config, self._verdicts = config, verdicts
        self._machine_key, self._invocation = machine_key, invocation
        self._notes, self._ledger = notes, ledger
        self._was_interrupted = False
        self._ref = self._find(verdicts.options.against) if verdicts.options.against else None

    def _find(self, name: str) -> Ref:
        try:
            ref = Ref.find(name, working_tree(self._invocation.rootdir, self._invocation.folder))
            self._verdicts.accepted = accepted_since(ref) | {**self._verdicts.accepted}
        except EnergyError as error:
            raise EnergyError(f"--energy-against: {error}") from None
        self._notes += filter(None, [ref.divergence()])
        return ref

    def _say(self, text: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            name = self._verdicts.options.compared_with
            terminal.write_line(printable(f"energy: against {name}: {text}"))
            terminal.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if self._was_interrupted:
            raise KeyboardInterrupt
        stopping = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not stopping and (tests := gated_tests(session.items, self._verdicts.options)):
            self._run(tests)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        # The controller collects nothing, and its workers must not run beside ours.
        try:
            self._run(None)
        except KeyboardInterrupt:  # pytest would not finish a session that has not started
            self._was_interrupted = True

    def _run(self, tests: Tests | None) -> None:
        start, verdicts = time.perf_counter(), self._verdicts
        self._ledger.enter(COMPARING)
        try:
            with Scratch() as scratch:
                job = Job(verdicts.options, self._invocation, scratch, self._say)
                job.findings, job.notes = verdicts.findings, self._notes
                self._compare(job, tests)
        except (EnergyError, OSError) as error:
            option = "--energy-against" if self._ref else "--energy-baseline"
            raise pytest.UsageError(f"{option}: {error}") from None
        finally:
            self._ledger.leave(COMPARING)
        count, took = counted(len(job.tests), "test"), format_seconds(time.perf_counter() - start)
        commit = f" with {self._ref.commit[:10]}" if self._ref else ""
        self._say(f"compared {count}{commit} in {took}")

    def _compare(self, job: Job, tests: Tests | None) -> None:
        code, rootdir = self._ref and job.prepare(self._ref), job.invocation.rootdir
        if tests is None:
            with job.worker(code.new if code else Side(rootdir, rootdir), {}) as worker:
                tests = worker.collected({}).tests
        job.tests = tests
        for key in tests:
            job.finding(key)  # so that it is known to be missing if the run is cut short
        if code:
            compare_with_ref(job, code, tests.keys())
        else:
            baseline, path = self._verdicts.baseline, job.options.baseline
            assert baseline and path
            compare_with_baseline(job, baseline, path, self._machine_key)
