"""Verdicts against a stored baseline."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from ..results.checks import Check
from ..results.file import Results
from ..results.machine import Machine, nearest
from ..results.metrics import COUNTS, GPU_MEMORY, JOULES, MEMORY, Metric
from ..results.record import Record
from .drift import typical_step
from .exact import judge_exact
from .floor import judge_floor, sensor_step
from .load import doubt, judge_stored
from .pace import slowdown
from .paired import UNUSABLE
from .unseen import unless_unseen
from .wall_time import ON_ANOTHER_DAY, rests_on_cpu_time, unless_contradicted

# A single window's peak depends on how the heap happens to reuse its blocks.
_HEAP_CHANCE_SHARE = 0.35
_HEAP_CHANCE_BYTES = 8e6
_ONE_WAIT_SECONDS = 0.05


class Baseline:
    def __init__(self, results: Results) -> None:
        self.results = results
        self._keys = {record.machine for record in results.records}
        self._by_test: dict[tuple[str, str], list[Record]] = {}
        for record in results.records:
            self._by_test.setdefault(record.key[:2], []).append(record)

    def has_machine(self, key: str) -> bool:
        return key in self._keys

    def nearest_machine(self, machine: Machine) -> str:
        return nearest(machine, (self.results.machines.get(key, {}) for key in sorted(self._keys)))

    def judge(self, runs: Sequence[Record], machine: Machine, tolerance: float) -> Record:
        """Judge one or more runs of a test. Gives the typical one, with the checks."""
        saved = self._by_test.get(runs[0].key[:2], [])
        metrics = runs[0].metrics.values()
        checks, typical = self._checks(metrics, saved, runs, machine, tolerance)
        return typical.judged_by(checks)

    def judge_counts_alone(self, new: Record) -> dict[str, Check]:
        """A parameter that the saved test lacks, such as a thread count, changes no count."""
        test, name, _ = new.key
        saved = self._by_test.get((test, name)) or [
            old
            for old in self.results.records
            if (old.id.partition("[")[0], old.key[1]) == (test.partition("[")[0], name)
            and old.params.items() < new.params.items()
        ]
        return self._checks(COUNTS, saved, [new], {}, 0)[0]

    def _checks(
        self,
        metrics: Iterable[Metric],
        saved: Sequence[Record],
        runs: Sequence[Record],
        machine: Machine,
        tolerance: float,
    ) -> tuple[dict[str, Check], Record]:
        new = typical = runs[0]
        checks = {}
        for metric in metrics:
            name = metric.name
            if metric != JOULES and new.value(name) is None and name not in new.figures.unseen:
                continue
            kin = [old for old in saved if self._holds_here(old, metric, new, machine)]
            known = [old for old in kin if old.value(name) is not None]
            usable = [run for run in runs if run.value(name) is not None]
            if not known and metric in COUNTS:
                checks[name] = Check("new", note="its counts are not in the baseline")
            elif not kin and not metric.of_first_call:
                where = " for this machine" if saved else ""
                checks[name] = Check("new", note=f"not in the baseline{where}")
            elif known and usable:
                old = max(known, key=lambda each: _nearness(each, metric, new))
                checks[name], run = _by_its_rule(metric, old, usable, tolerance)
                typical = run if metric == JOULES else typical
            elif known or metric == JOULES:  # a baseline from before a metric stays valid
                checks[name] = UNUSABLE
        return checks, typical

    def _holds_here(self, old: Record, metric: Metric, new: Record, machine: Machine) -> bool:
        if old.machine == new.machine or metric.comparable == "anywhere":
            return True
        theirs = self.results.machines.get(old.machine, {})
        # The libraries pick other algorithms, with other workspaces, on another GPU.
        same = ["platform", "python", "traced", *(["gpus"] if metric == GPU_MEMORY else [])]
        return metric.comparable == "platform" and all(
            theirs.get(k) == machine.get(k) for k in same
        )


def _nearness(old: Record, metric: Metric, new: Record) -> tuple[bool, bool, float]:
    """Its own machine. Of others the hungriest, so that no machine is blamed for its kind."""
    if metric not in COUNTS:
        return True, old.machine == new.machine, old.value(metric.name) or 0
    saved = max((window.start for window in old.figures.windows), default=0)
    return old.counts.get("torch") == new.counts.get("torch"), old.machine == new.machine, saved


def _by_its_rule(
    metric: Metric, old: Record, runs: Sequence[Record], tolerance: float
) -> tuple[Check, Record]:
    if metric.noise == "exact":
        return judge_exact(metric, [old], runs[:1]), runs[0]
    if metric.noise == "paired":
        check, run = judge_stored(metric, old, runs, tolerance)
        if metric == JOULES and rests_on_cpu_time(run.figures):
            check = unless_contradicted(
                check, [_busier(old, each) for each in runs], ON_ANOTHER_DAY
            )
        return unless_unseen(check, metric, runs), run
    # Chance only ever adds to these, so the smallest run is the truest.
    run = min(runs, key=lambda each: each.value(metric.name) or 0)
    before, now = old.value(metric.name) or 0, run.value(metric.name) or 0
    if metric.unit == JOULES.unit:
        paces = old.figures.figure("pace"), run.figures.figure("pace")
        slower = math.exp(max(0, slowdown(*paces, (1, 0)), slowdown(*paces, (0, 1))))
        tolerance = round((1 + max(tolerance, metric.least_tolerance)) * slower - 1, 2)
    noise, step = _floor_noise(old, metric, before), sensor_step(metric, old, run)
    check = judge_floor(metric, before, now, tolerance, noise, step)
    if metric.unit == JOULES.unit and check.verdict == "regressed" and (why := doubt(old, run)):
        return replace(check, verdict="inconclusive", note=why), run
    if metric.of_first_call and check.verdict != "pass" and not _as_warm(runs[0], old):
        note = (
            f"{metric.format(before)} then and {metric.format(now)} now, but other tests had run "
            "before it then, and may have paid for a library's set-up; run the same tests"
        )
        return Check("inconclusive", before, note=note), run
    return unless_unseen(check, metric, [run]), run


def _busier(old: Record, new: Record) -> float:
    """How CPU time ÷ wall time changed. One short window may just have waited for its turn."""
    then, now = ((r.figures.joules or 0) / (r.figures.seconds or 1) for r in (old, new))
    longest = max(sum(end - start for start, end, _ in r.figures.windows) for r in (old, new))
    is_long = max(longest, old.figures.seconds, new.figures.seconds) > _ONE_WAIT_SECONDS
    return now / then if then and is_long else 1.0


def _as_warm(new: Record, old: Record) -> bool:
    """Whether the tests that ran before the old result seem to have run before the new one too."""
    then, now = ((r.ran_after.get("latest") or "").split() for r in (old, new))
    enough = (new.ran_after.get("count") or 0) >= (old.ran_after.get("count") or 0)
    return enough and set(then[-4:]) <= set(now)  # a few may have been added since


def _floor_noise(old: Record, metric: Metric, level: float) -> float:
    saves = [v for entry in (*old.history, old.history_entry()) if (v := entry.get(metric.name))]
    if len(saves) > 3:
        return 3 * typical_step([b - a for a, b in pairwise(saves)])
    benchmarked = old.value("pace.native_share") is not None
    if benchmarked or metric != MEMORY:
        return 0
    return min(_HEAP_CHANCE_SHARE * level, _HEAP_CHANCE_BYTES)
