"""After the verdicts: profiling the tests that regressed, in one more pair of processes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..gate.paired import NEW, OLD
from ..results.blame import Blame
from ..results.checks import Check
from ..results.profile import Frame, Profile, Stack
from ..runtime.system import time
from ..workers.messages import Done, RunTest
from ..workers.process import Worker
from ..workers.side import Side
from .blame import blame_functions, blame_lines
from .functions import Functions

_MOST_RUNS, _ENOUGH_SAMPLES = 50, 200
_KEPT_STACKS = 300
_PROFILES = {"joules": "profile", "first_call.joules": "first_profile"}
_SITES = {
    "peak_allocated": ("sites", "peak"), "peak_memory": ("sites", "peak"),
    "leaked_bytes": ("sites", "leak"), "first_call.peak_memory": ("first_sites", "peak"),
}  # fmt: skip

Runs = list[Mapping[str, Mapping[str, Any]]]
"""For each run of a test: by the result's name, the further fields of its figures."""


def _suspects(results: Mapping[str, Mapping[str, Check]]) -> dict[str, list[str]]:
    """By the result's name. Of the metrics that would blame the same code, only the best."""
    found = {}
    for name, checks in results.items():
        regressed = [
            m for m in (*_PROFILES, *_SITES) if m in checks and checks[m].verdict == "regressed"
        ]
        energy = [metric for metric in regressed if metric in _PROFILES]
        peaks = [metric for metric in regressed if "peak" in metric]
        if regressed:
            found[name] = [*energy[:1], *peaks[:1], *(m for m in regressed if m == "leaked_bytes")]
    return found


@dataclass
class Inquiry:
    """About one test. With `always`, today's side is profiled whatever the verdict."""

    key: str
    checks: Mapping[str, Mapping[str, Check]]
    """By the result's name, and then by metric."""
    always: bool
    seconds: float
    """For which a test that is measured once is run again and again."""
    blame: dict[str, list[Blame]] = field(default_factory=dict)
    profiles: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By the result's name, its `profile` and `ref_profile`."""
    _runs: tuple[Runs, Runs] = field(default_factory=lambda: ([], []))

    @property
    def is_needed(self) -> bool:
        return bool(_suspects(self.checks) or (self.always and self.checks))

    def ask(self, side: int, worker: Worker) -> None:
        metrics = {metric for each in _suspects(self.checks).values() for metric in each}
        if metrics & _PROFILES.keys() or (self.always and side == NEW):
            deadline, samples = time.perf_counter() + self.seconds, 0
            for _ in range(_MOST_RUNS):  # a test that is measured once may be over too soon
                run = self._run(side, worker, {"energy"})
                samples += min(
                    (f.get("profile", {}).get("samples", 0) for f in run.values()), default=0
                )
                if not run or samples >= _ENOUGH_SAMPLES or time.perf_counter() > deadline:
                    break
        places = [_SITES[metric] for metric in metrics & _SITES.keys()]
        if sites := {"first call" if what == "first_sites" else kind for what, kind in places}:
            self._run(side, worker, sites)

    def _run(self, side: int, worker: Worker, what: set[str]) -> Mapping[str, Mapping[str, Any]]:
        done = worker.ask(RunTest(self.key, explain=frozenset(what)))
        assert isinstance(done, Done)
        self._runs[side].append(run := {n: r.figures.others for n, r in done.records.items()})
        return run

    def _found(self, side: int, name: str, what: str) -> list[Any]:
        return [run[name][what] for run in self._runs[side] if what in run.get(name, {})]

    def _profile(self, side: int, name: str, what: str) -> Profile | None:
        found = list(map(Profile.from_dict, self._found(side, name, what)))
        found = found[:1] if what == "first_profile" else found
        shares: dict[Stack, float] = {}
        for each in found:
            for stack, share in each.shares.items():
                shares[stack] = shares.get(stack, 0) + share / len(found)
        return Profile(shares, sum(each.samples for each in found)) if found else None

    def conclude(self, old: Side, functions: Functions) -> None:
        """Fill in `blame` and `profiles`."""
        suspects = _suspects(self.checks)
        for name in self.checks:
            kept = {"profile": self._profile(NEW, name, "profile")}
            if "joules" in suspects.get(name, ()) and (then := self._profile(OLD, name, "profile")):
                kept["ref_profile"] = _in_working_tree(then, old)
            more = {what: each.to_dict(_KEPT_STACKS) for what, each in kept.items() if each}
            self.profiles[name] = more
        for name, metrics in suspects.items():
            rows = self.blame.setdefault(name, [])
            for metric in metrics:
                if metric in _PROFILES:
                    before, now = (
                        self._profile(side, name, _PROFILES[metric]) for side in (OLD, NEW)
                    )
                    if before and now:
                        check = self.checks[name][metric]
                        rows += blame_functions(metric, check, [before, now], functions)
                else:
                    what, kind = _SITES[metric]
                    sites = [
                        s[kind]
                        for side in (OLD, NEW)
                        for s in self._found(side, name, what)
                        if kind in s
                    ]
                    rows += blame_lines(metric, sites, functions) if len(sites) == 2 else []


def _in_working_tree(profile: Profile, old: Side) -> Profile:
    """The ref's folder will be gone."""

    def moved(frame: Frame) -> Frame:
        return frame._replace(file=frame.file.replace(str(old.tree), str(old.work), 1))

    shares = {tuple(map(moved, stack)): share for stack, share in profile.shares.items()}
    return replace(profile, shares=shares)
