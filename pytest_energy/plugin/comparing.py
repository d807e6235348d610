"""Gathering samples of a ref or a baseline. That comes before the tests, while no fixture is
alive, so that each test can then fail in its own call phase."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial

import pytest

from ..errors import EnergyError
from ..measuring.ledger import Ledger
from ..probes.identity import Tests, gated_tests
from ..probes.verdicts import Verdicts
from ..refs.against_baseline import compare_with_baseline
from ..refs.against_ref import compare_with_ref
from ..refs.history import accepted_since
from ..refs.job import Job
from ..refs.reach import find_reach
from ..refs.ref import Ref, working_tree
from ..results.changed import combined
from ..results.shard import share_of
from ..runtime.system import time
from ..text.tables import printable
from ..text.units import counted, format_seconds
from ..workers.invocation import Invocation
from ..workers.scratch import Scratch
from ..workers.side import Side
from .accounts import COMPARING


class Gatherer:
    """Fills in a run's findings, beside a git ref or, without one, against the baseline."""

    def __init__(
        self, verdicts: Verdicts, invocation: Invocation, ref: Ref | None, machine_key: str = ""
    ) -> None:
        self.verdicts, self.ref, self.notes = verdicts, ref, list[str]()
        self._invocation, self._machine_key = invocation, machine_key

    def gather(
        self,
        tests: Tests | None,
        say: Callable[[str], None],
        lanes: int = 1,
        core: int | None = None,
    ) -> None:
        """Without `tests`, a worker lists them. `lanes` such calls go on at once."""
        options = self.verdicts.options
        with Scratch() as scratch:
            job = Job(options, self._invocation, scratch, say, core=core)
            job.findings, job.notes = self.verdicts.findings, self.notes
            job.parts = lanes * (options.shard[1] if options.shard else 1)
            self._compare(job, tests)

    def _compare(self, job: Job, tests: Tests | None) -> None:
        code, rootdir = self.ref and job.prepare(self.ref), job.invocation.rootdir
        if tests is None:
            with job.worker(code.new if code else Side(rootdir, rootdir), {}) as worker:
                tests = worker.collected({}).tests
            own = share_of([test.id for test in tests.values()], *job.options.shard or (1, 1))
            tests = {key: test for key, test in tests.items() if test.id in own}
        job.tests = tests
        for key in tests:
            job.finding(key)  # so that it is known to be missing if the run is cut short
        if code:
            changed = find_reach(job, code)
            self.verdicts.changed = combined([*changed, *(self.verdicts.changed or ())])
            job.follows_the_change = not job.options.in_full
            compare_with_ref(job, code, tests.keys())
        else:
            baseline, path = self.verdicts.baseline, job.options.baseline
            assert baseline and path
            compare_with_baseline(job, baseline, path, self._machine_key)


def find_ref(verdicts: Verdicts, invocation: Invocation, notes: list[str]) -> Ref | None:
    """That of ``--energy-against``. The trailers since then are added to the `verdicts`."""
    if not (name := verdicts.options.against):
        return None
    try:
        ref = Ref.find(name, working_tree(invocation.rootdir, invocation.folder))
        verdicts.accepted = accepted_since(ref) | {**verdicts.accepted}
    except EnergyError as error:
        raise EnergyError(f"--energy-against: {error}") from None
    notes += filter(None, [ref.divergence()])
    return ref


def say(config: pytest.Config, old_side: str | None, text: str) -> None:
    """Show a line of progress."""
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.write_line(printable(f"energy: against {old_side}: {text}"))
        terminal.flush()


class Comparing:
    """The hooks that have the findings gathered, in the process that the user started."""

    def __init__(self, config: pytest.Config, gatherer: Gatherer, ledger: Ledger) -> None:
        self._config, self._gatherer, self._ledger = config, gatherer, ledger
        self._was_interrupted = False
        self._say = partial(say, config, gatherer.verdicts.options.compared_with)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        if self._was_interrupted:
            raise KeyboardInterrupt
        stopping = session.testsfailed and not self._config.option.continue_on_collection_errors
        if not stopping and (tests := gated_tests(session.items, self._gatherer.verdicts.options)):
            with self._accounted():
                self._gatherer.gather(tests, self._say)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        # The controller collects nothing, and its workers must not run beside ours.
        try:
            with self._accounted():
                self._gatherer.gather(None, self._say)
        except KeyboardInterrupt:  # pytest would not finish a session that has not started
            self._was_interrupted = True

    @contextlib.contextmanager
    def _accounted(self) -> Iterator[None]:
        start, ref = time.perf_counter(), self._gatherer.ref
        self._ledger.enter(COMPARING)
        try:
            yield
        except (EnergyError, OSError) as error:
            option = "--energy-against" if ref else "--energy-baseline"
            raise pytest.UsageError(f"{option}: {error}") from None
        finally:
            self._ledger.leave(COMPARING)
        count = counted(len(self._gatherer.verdicts.findings), "test")
        commit = f" with {ref.commit[:10]}" if ref else ""
        if self._gatherer.verdicts.findings:
            self._say(f"compared {count}{commit} in {format_seconds(time.perf_counter() - start)}")
