"""``pytest-energy bisect``: today's tests on commit after commit, to find the first bad one."""

import contextlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from ..errors import EnergyError
from ..gate.finding import Finding
from ..gate.judge import judge
from ..reports.sentences import describe
from ..results.checks import Check
from ..results.commits import describe_commit
from ..results.metrics import Metric
from ..text.units import counted
from .between_refs import AgainstOneRef
from .bisection import Culprit, State, forks, search
from .history import commit_at
from .job import Job
from .ref import Ref

Suspect = tuple[str, str, Metric | None]
"""A test's key, a result's name and a metric. A test that gave no figure has no metric."""
Checks = Mapping[Suspect, Check]


@dataclass(frozen=True)
class Found:
    """The end of a search."""

    culprit: Culprit | None
    """None if the bad commit did not regress."""
    lines: list[str]
    """What to tell the user."""


class Search:
    """`say` shows each step, and the job's own progress only where it may take long."""

    def __init__(self, job: Job, say: Callable[[str], None]) -> None:
        self._job, self._say = job, say
        self.suspects: Checks = {}
        """What regressed on the earliest bad commit. The first regression is among these."""

    def between(self, good: Ref, bad: Ref) -> Found:
        self._work, self._sides = good.work, AgainstOneRef(self._job, good)
        keys = {key for key, _, _ in self.suspects} or set(self._job.tests)
        self._say(f"comparing {bad.name} with {good.name}, on {counted(len(keys), 'test')}")
        checks = self._measure(bad.commit, keys)
        self.suspects = _regressed(checks)
        if not self.suspects:
            lines = self._explain(self._unsure(checks))
            if unseen := ", ".join(self._sides.unseen_changes(bad)[:5]):
                lines.append(f"  {unseen} changed, to no effect without --energy-install")
            outcome = "could not tell whether there is a" if lines else "found no"
            return Found(None, [f"{outcome} regression from {good.name} to {bad.name}", *lines])
        for line in self._explain(self.suspects):
            self._say(line)
        culprit = search(self._work, good.commit, bad.commit, self._state_of)
        commits = culprit.commit, *culprit.unjudged
        named = [f"{commit} {commit_at(self._work, commit)['subject']}" for commit in commits]
        lines = [f"the first commit that regressed: {named[0]}"]
        if culprit.unjudged:
            lines = ["some commits could not be judged, so it is one of these:", *named]
        found = Found(culprit, [*lines, *self._explain(self.suspects)])
        for ends in [] if culprit.unjudged else forks(self._work, good.commit, culprit.commit):
            start, end = (Ref(commit[:8], commit, self._work) for commit in ends)
            with contextlib.suppress(EnergyError):  # the merge is then the best answer
                if (within := self.between(start, end)).culprit:
                    return within
        return found

    def _state_of(self, commit: str, left: int) -> State:
        name = describe_commit(commit_at(self._work, commit))
        self._say(f"trying {name} ({counted(left, 'commit')} in question)")
        try:
            checks = self._measure(commit, {key for key, _, _ in self.suspects})
        except EnergyError as error:
            self._say(f"  skipped: {str(error).splitlines()[0]}")
            return "skipped"
        if regressed := _regressed(checks):
            self.suspects = regressed
            self._say("  bad")
            return "bad"
        if unsure := self._unsure(checks):
            self._say(f"  skipped: {self._explain(unsure)[0].strip()}")
            return "skipped"
        self._say("  good")
        return "good"

    def _measure(self, commit: str, keys: Collection[str]) -> Checks:
        """A close call is measured again, in fresh processes and for twice as long."""
        ref, budget = Ref(commit[:8], commit, self._work), self._job.options.time_budget
        checks = self._checks(self._sides.compare(ref, keys, budget))
        close = {key for (key, _, _), check in self._unsure(checks).items() if check.judged}
        if close and not _regressed(checks):
            self._say("  a close call: measuring it again")
            checks |= self._checks(self._sides.compare(ref, close, 2 * budget))
        return checks

    def _checks(self, findings: Mapping[str, Finding]) -> dict[Suspect, Check]:
        """Those of the suspects, or all as long as there are none. Budgets are not looked for."""
        checks: dict[Suspect, Check] = {}
        for key, finding in findings.items():
            for name, new in finding.today().items():
                record = judge(self._job.tests[key].rules, finding.samples[name], new).record
                found = record.checks.items()
                checks |= {(key, name, new.metrics[n]): c for n, c in found if n in new.metrics}
            lost = Check("inconclusive").hindered_by(finding.obstacle)
            wanted = [suspect for suspect in self.suspects if suspect[0] == key]
            if not (wanted or finding.today()):
                wanted = [(key, "", None)]
            checks |= {suspect: checks.get(suspect, lost) for suspect in wanted}
        return {s: check for s, check in checks.items() if s in self.suspects or not self.suspects}

    def _unsure(self, checks: Checks) -> Checks:
        return {
            suspect: check
            for suspect, check in checks.items()
            if check.verdict == "inconclusive"
            and not _is_clearly_less(check, self.suspects.get(suspect))
        }

    def _explain(self, checks: Checks) -> list[str]:
        return [
            f"  {self._job.tests[key].id}{name and f' ({name})'}: "
            + "; ".join(filter(None, [describe(check, metric) if metric else None, check.note]))
            for (key, name, metric), check in checks.items()
        ]


def _regressed(checks: Checks) -> Checks:
    return {suspect: check for suspect, check in checks.items() if check.verdict == "regressed"}


def _is_clearly_less(check: Check, regression: Check | None) -> bool:
    """Noise need not prove the tolerance, if it seems kept and that regression is ruled out."""
    if not (check.ratio and check.high and regression and regression.ratio):
        return False
    halfway: float = regression.ratio**0.5
    return check.ratio <= 1 + (check.tolerance or 0) and check.high < halfway
