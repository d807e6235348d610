"""After the verdicts: profiling the tests that regressed, in one more pair of processes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..gate.paired import NEW, OLD
from ..results.blame import Blame
from ..results.checks import Check
from ..results.measurement import Measurement
from ..results.profile import Frame, Profile, Stack
from ..runtime.system import time
from ..workers.messages import Done, RunTest
from ..workers.process import Worker
from ..workers.side import Side
from .blame import blame_functions, blame_lines
from .functions import Functions

_MOST_RUNS, _ENOUGH_SAMPLES = 50, 200
_KEPT_STACKS = 300
_ENERGY = ("joules", "first_call.joules")
_SITES = {
    "peak_allocated": ("sites", "peak"), "peak_memory": ("sites", "peak"),
    "leaked_bytes": ("sites", "leak"), "first_call.peak_memory": ("first_sites", "peak"),
}  # fmt: skip

_MOSTLY_WAITING = 1.25
"""If time grew by this factor more than energy did, other code may be to blame for it."""

Run = Mapping[str, Measurement]
"""One run of a test, by its results' names."""


def _suspects(checks: Mapping[str, Check]) -> list[str]:
    """The metrics that regressed. Of those that would blame the same code, only the best."""
    regressed = [m for m in (*_ENERGY, "seconds", *_SITES) if m in checks]
    regressed = [m for m in regressed if checks[m].verdict == "regressed"]
    energy = [metric for metric in regressed if metric in _ENERGY]
    peaks = [metric for metric in regressed if "peak" in metric]
    return [*energy[:1], *peaks[:1], *(m for m in regressed if m in ("seconds", "leaked_bytes"))]


@dataclass
class Inquiry:
    """The search for the code behind one test's regressions.

    With `always`, today's side is profiled whatever the verdict.
    """

    key: str
    checks: Mapping[str, Mapping[str, Check]]
    """By the result's name, and then by metric."""
    always: bool
    seconds: float
    """For which a test that is measured once is run again and again."""
    blame: dict[str, list[Blame]] = field(default_factory=dict)
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the result's name, its `profile` and `ref_profile`."""
    _runs: tuple[list[Run], list[Run]] = field(default_factory=lambda: ([], []))

    @property
    def _metrics(self) -> set[str]:
        return {metric for checks in self.checks.values() for metric in _suspects(checks)}

    @property
    def is_needed(self) -> bool:
        return bool(self._metrics or (self.always and self.checks))

    def ask(self, side: int, worker: Worker) -> None:
        """Have one side's worker take the profiles that are needed."""
        if self._metrics - _SITES.keys() or (self.always and side == NEW):
            deadline, samples = time.perf_counter() + self.seconds, 0
            for _ in range(_MOST_RUNS):  # a test that is measured once may be over too soon
                run = self._run(side, worker, {"energy"})
                samples += min((f.figure("profile.samples") or 0 for f in run.values()), default=0)
                if not run or samples >= _ENOUGH_SAMPLES or time.perf_counter() > deadline:
                    break
        places = [_SITES[metric] for metric in self._metrics & _SITES.keys()]
        if sites := {"first call" if what == "first_sites" else kind for what, kind in places}:
            self._run(side, worker, sites)

    def _run(self, side: int, worker: Worker, what: set[str]) -> Run:
        done = worker.ask(RunTest(self.key, explain=frozenset(what)))
        assert isinstance(done, Done)
        self._runs[side].append(run := {name: r.figures for name, r in done.records.items()})
        return run

    def _results(self, side: int, name: str) -> list[Measurement]:
        return [run[name] for run in self._runs[side] if name in run]

    def _stored(self, side: int, name: str, field: str) -> list[Profile]:
        found = (each.figure(field) for each in self._results(side, name))
        return [Profile.from_dict(data) for data in found if data]

    def _profile(self, side: int, name: str, metric: str) -> Profile | None:
        if metric == "seconds":
            return _mean(self._stored(side, name, "profile.wall"))
        if metric == "first_call.joules":
            return _mean(self._stored(side, name, "first_profile")[:1])
        # These have a share for the GPU, which no function gets.
        return _mean([each.profile for each in self._results(side, name) if each.profile])

    def conclude(self, old: Side, functions: Functions) -> None:
        """Fill in `blame` and `profiles`."""
        for name, checks in self.checks.items():
            suspects = _suspects(checks)
            kept = {"profile": _mean(self._stored(NEW, name, "profile"))}
            if "joules" in suspects and (then := _mean(self._stored(OLD, name, "profile"))):
                kept["ref_profile"] = _in_working_tree(then, old)
            self.profiles[name] = {what: p.to_dict(_KEPT_STACKS) for what, p in kept.items() if p}
            rows = {metric: self._rows(name, metric, functions) for metric in suspects}
            if rows.get("joules") and "seconds" in rows:
                energy, seconds = checks["joules"].ratio or 1, checks["seconds"].ratio or 1
                if seconds < _MOSTLY_WAITING * energy:
                    del rows["seconds"]
            self.blame[name] = [row for each in rows.values() for row in each]

    def _rows(self, name: str, metric: str, functions: Functions) -> list[Blame]:
        check = self.checks[name][metric]
        if metric not in _SITES:
            before, now = self._profile(OLD, name, metric), self._profile(NEW, name, metric)
            return (
                blame_functions(metric, check, [before, now], functions) if before and now else []
            )
        what, kind = _SITES[metric]
        results = (*self._results(OLD, name), *self._results(NEW, name))
        sites = [found for each in results if (found := each.figure(f"{what}.{kind}")) is not None]
        return blame_lines(metric, check, sites, functions) if len(sites) == 2 else []


def _mean(profiles: Sequence[Profile]) -> Profile | None:
    shares: dict[Stack, float] = {}
    for each in profiles:
        for stack, share in each.shares.items():
            shares[stack] = shares.get(stack, 0) + share / len(profiles)
    return Profile(shares, sum(each.samples for each in profiles)) if profiles else None


def _in_working_tree(profile: Profile, old: Side) -> Profile:
    """The ref's folder will be gone."""

    def moved(frame: Frame) -> Frame:
        return frame._replace(file=frame.file.replace(str(old.tree), str(old.work), 1))

    shares = {tuple(map(moved, stack)): share for stack, share in profile.shares.items()}
    return replace(profile, shares=shares)
