"""pytest under ``pytest-energy bisect``: it collects today's tests, and tries them on commits."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass

import pytest

from ..errors import EnergyError
from ..instruments.registry import declared_metrics
from ..results.checks import Check
from ..results.commits import describe_commit
from ..results.metrics import Metric
from ..tables import printable
from ..units import counted
from ..workers.between_refs import AgainstOneRef
from ..workers.bisection import Culprit, State, search
from ..workers.invocation import Invocation
from ..workers.messages import GatedTest
from ..workers.progress import Finding
from ..workers.scratch import Scratch
from ..workers.trees.git import answer
from ..workers.trees.history import commit_at
from ..workers.trees.ref import Ref, how_to_fetch, is_shallow, working_tree
from . import BISECT
from .against import request_for
from .identity import gated_tests
from .options import Options
from .serving import disarm

Suspect = tuple[str, str, str]
"""A test's key, a result's name and a metric."""
_NO_TEST = (
    "these arguments select no gated test; tests that use the `benchmark` fixture need "
    "--energy-benchmarks"
)


@dataclass(frozen=True)
class Found:
    culprit: Culprit | None
    """None if the bad commit did not regress."""
    lines: list[str]
    """What to tell the user."""


class Bisecting:
    __name__ = BISECT

    def __init__(self, good: str, bad: str) -> None:
        self._names = good, bad
        self.found: Found | None = None
        self._suspects: dict[Suspect, Check] = {}
        """What regressed on the earliest bad commit. The first regression is among these."""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        disarm(config)
        self._is_verbose, config.option.verbose = config.option.verbose > 0, -2
        return (yield)

    def attach(self, config: pytest.Config, options: Options, invocation: Invocation) -> None:
        """Called in place of the plugin's usual start."""
        work = working_tree(invocation.rootdir, invocation.folder)
        self._good, self._bad = good, bad = [Ref.find(name, work) for name in self._names]
        if good.commit == bad.commit:
            raise EnergyError(f"{good.name} and {bad.name} are the same commit")
        if answer(work, "merge-base", "--is-ancestor", good.commit, bad.commit) is None:
            advice = how_to_fetch(work) if is_shallow(work) else "the good commit comes first"
            raise EnergyError(f"{good.name} is no ancestor of {bad.name}: {advice}")
        self._config, self._options, self._invocation = config, options, invocation

    def _say(self, text: str) -> None:
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            terminal.write_line(printable(text))
            terminal.flush()

    def _detail(self, text: str) -> None:
        if self._is_verbose or (len(self._tests) > 10 and not self._suspects):
            self._say(f"  {text}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        if session.testsfailed:
            raise session.Interrupted("the working tree's tests cannot be collected")
        self._tests = gated_tests(session.items)
        if not self._tests:
            raise pytest.UsageError(_NO_TEST)
        request = request_for(self._good, self._options)
        try:
            with Scratch() as scratch:
                self._sides = AgainstOneRef(
                    request, self._invocation, self._tests, scratch, self._detail
                )
                self.found = self._search()
        except (EnergyError, OSError) as error:
            raise pytest.UsageError(str(error)) from None
        return True

    def _search(self) -> Found:
        good, bad, work = self._good, self._bad, self._good.work
        self._say(f"comparing {bad.name} with {good.name}, on {counted(len(self._tests), 'test')}")
        checks = self._measure(bad.commit, self._tests)
        self._suspects = _with_verdict(checks, "regressed")
        if not self._suspects:
            open_ = _with_verdict(checks, "inconclusive", "new")
            lines = [f"found no regression from {good.name} to {bad.name}", *self._explain(open_)]
            return Found(None, [*lines, *(f"note: {note}" for note in self._sides.caveats)])
        for line in self._explain(self._suspects):
            self._say(line)
        culprit = search(work, good.commit, bad.commit, self._state_of)
        named = [
            f"{c} {commit_at(work, c)['subject']}" for c in (culprit.commit, *culprit.unjudged)
        ]
        lines = [f"the first commit that regressed: {named[0]}"]
        if culprit.unjudged:
            lines = ["some commits could not be judged, so it is one of these:", *named]
        return Found(culprit, [*lines, *self._explain(self._suspects)])

    def _state_of(self, commit: str, left: int) -> State:
        name = describe_commit(commit_at(self._good.work, commit))
        self._say(f"trying {name} ({counted(left, 'commit')} in question)")
        tests = {key: self._tests[key] for key, _, _ in self._suspects}
        try:
            checks = self._measure(commit, tests)
        except EnergyError as error:
            self._say(f"  skipped: {str(error).splitlines()[0]}")
            return "skipped"
        # A test that broke has one check, which says why.
        lost = Check("new", note="it did not give this figure")
        checks = {
            s: checks.get(s) or checks.get((s[0], "", "joules"), lost) for s in self._suspects
        }
        if regressed := _with_verdict(checks, "regressed"):
            self._suspects = regressed
            self._say("  bad")
            return "bad"
        if unsure := _with_verdict(checks, "inconclusive", "new"):
            self._say(f"  skipped: {self._explain(unsure)[0].strip()}")
            return "skipped"
        self._say("  good")
        return "good"

    def _measure(self, commit: str, tests: Mapping[str, GatedTest]) -> dict[Suspect, Check]:
        """A close call is measured again, in fresh processes and for twice as long."""
        ref, budget = Ref(commit[:8], commit, self._good.work), self._options.time_budget
        checks = _checks(self._sides.compare(ref, tests, budget))
        relevant = {s: c for s, c in checks.items() if not self._suspects or s in self._suspects}
        close = {
            s[0] for s, check in _with_verdict(relevant, "inconclusive").items() if check.judged
        }
        if close and not _with_verdict(relevant, "regressed"):
            self._say("  a close call: measuring it again")
            checks |= _checks(self._sides.compare(ref, {k: tests[k] for k in close}, 2 * budget))
        return checks

    def _explain(self, checks: Mapping[Suspect, Check]) -> list[str]:
        metrics = declared_metrics()
        return [
            f"  {self._tests[key].id}{name and f' ({name})'}: "
            + check.explain(metrics.get(metric) or Metric(metric, metric), is_budget=False)
            for (key, name, metric), check in checks.items()
        ]


def _checks(findings: Mapping[str, Finding]) -> dict[Suspect, Check]:
    return {
        (key, name, metric): check
        for key, finding in findings.items()
        for name, checks in (finding.checks or {"": {"joules": finding.otherwise}}).items()
        for metric, check in checks.items()
    }


def _with_verdict(checks: Mapping[Suspect, Check], *verdicts: str) -> dict[Suspect, Check]:
    return {suspect: check for suspect, check in checks.items() if check.verdict in verdicts}
