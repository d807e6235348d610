"""pytest under ``pytest-energy bisect``: it collects today's tests, and tries them on commits."""

import contextlib
from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace

import pytest

from ..errors import EnergyError
from ..instruments.registry import declared_metrics
from ..probes.identity import gated_tests
from ..probes.names import BISECT
from ..probes.options import Options
from ..refs.between_refs import AgainstOneRef
from ..refs.bisection import Culprit, State, forks, search
from ..refs.git import answer
from ..refs.history import commit_at
from ..refs.ref import Ref, how_to_fetch, is_shallow, working_tree
from ..reports.sentences import describe
from ..results.checks import Check
from ..results.commits import describe_commit
from ..results.metrics import Metric
from ..text.tables import printable
from ..text.units import counted
from ..workers.invocation import Invocation
from ..workers.messages import GatedTest
from ..workers.scratch import Scratch
from ..workers.serving import disarm
from .against import request_for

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
        try:
            with Scratch() as scratch:
                self.found = self._search(self._good, self._bad, scratch)
        except (EnergyError, OSError) as error:
            raise pytest.UsageError(str(error)) from None
        return True

    def _search(self, good: Ref, bad: Ref, scratch: Scratch) -> Found:
        work, request = good.work, request_for(good, self._options)
        self._sides = AgainstOneRef(request, self._invocation, self._tests, scratch, self._detail)
        tests = {key: self._tests[key] for key, _, _ in self._suspects} or self._tests
        self._say(f"comparing {bad.name} with {good.name}, on {counted(len(tests), 'test')}")
        checks = self._measure(bad.commit, tests)
        self._suspects = _with_verdict(checks, "regressed")
        if not self._suspects:
            lines = self._explain(_with_verdict(checks, "inconclusive", "new"))
            if unseen := self._sides.unseen_changes(bad):
                lines.append(
                    f"  {', '.join(unseen[:5])} changed, to no effect without --energy-install"
                )
            outcome = "could not tell whether there is a" if lines else "found no"
            return Found(None, [f"{outcome} regression from {good.name} to {bad.name}", *lines])
        for line in self._explain(self._suspects):
            self._say(line)
        culprit = search(work, good.commit, bad.commit, self._state_of)
        named = [
            f"{c} {commit_at(work, c)['subject']}" for c in (culprit.commit, *culprit.unjudged)
        ]
        lines = [f"the first commit that regressed: {named[0]}"]
        if culprit.unjudged:
            lines = ["some commits could not be judged, so it is one of these:", *named]
        found = Found(culprit, [*lines, *self._explain(self._suspects)])
        for ends in [] if culprit.unjudged else forks(work, good.commit, culprit.commit):
            start, end = (Ref(commit[:8], commit, work) for commit in ends)
            with contextlib.suppress(EnergyError):  # the merge is then the best answer
                if (within := self._search(start, end, scratch)).culprit:
                    return within
        return found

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
        checks = self._checks(ref, tests, budget)
        relevant = {s: c for s, c in checks.items() if not self._suspects or s in self._suspects}
        close = {
            s[0] for s, check in _with_verdict(relevant, "inconclusive").items() if check.judged
        }
        if close and not _with_verdict(relevant, "regressed"):
            self._say("  a close call: measuring it again")
            checks |= self._checks(ref, {key: tests[key] for key in close}, 2 * budget)
        return checks

    def _checks(
        self, ref: Ref, tests: Mapping[str, GatedTest], budget: float
    ) -> dict[Suspect, Check]:
        checks = {
            (key, name, metric): check
            for key, finding in self._sides.compare(ref, tests, budget).items()
            for name, found in (finding.checks or {"": {"joules": finding.otherwise}}).items()
            for metric, check in found.items()
        }
        for suspect, known in self._suspects.items():
            if (check := checks.get(suspect)) and _is_clearly_less(check, known):
                checks[suspect] = replace(check, verdict="pass")
        return checks

    def _explain(self, checks: Mapping[Suspect, Check]) -> list[str]:
        metrics = declared_metrics()
        return [
            f"  {self._tests[key].id}{name and f' ({name})'}: "
            + describe(check, metrics.get(metric) or Metric(metric, metric))
            + (f"; {check.note}" if check.note else "")
            for (key, name, metric), check in checks.items()
        ]


def _is_clearly_less(check: Check, regression: Check) -> bool:
    """Noise need not prove the tolerance, if it seems kept and that regression is ruled out."""
    if check.verdict != "inconclusive" or not (check.ratio and check.high and regression.ratio):
        return False
    halfway = regression.ratio**0.5
    return check.ratio <= 1 + (check.tolerance or 0) and check.high < halfway


def _with_verdict(checks: Mapping[Suspect, Check], *verdicts: str) -> dict[Suspect, Check]:
    return {suspect: check for suspect, check in checks.items() if check.verdict in verdicts}
