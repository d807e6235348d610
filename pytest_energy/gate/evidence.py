"""Verdicts on one result against a git ref, which firm up pair of processes by pair."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from .. import stats
from ..results.average import average
from ..results.checks import Check
from ..results.measurement import Benchmark
from ..results.metrics import ALLOCATED, JOULES, LEAKED, Metric
from ..results.record import Record
from .exact import judge_exact
from .floor import judge_floor, sensor_step
from .paired import FEWEST_PAIRS, UNUSABLE, PairSample, is_uneven, judge_paired, sample_of
from .unseen import unless_unseen
from .wall_time import rests_on_cpu_time, unless_contradicted

Turns = Sequence[tuple[int, Mapping[str, float | None]]]
"""A side and its figures for one call, in the order in which they ran."""

_PAIRS_TO_CONTRADICT = 6
_TAIL = 0.01
"""The chance of overstating a ratio at one look, shared among all the results of a run."""


class Evidence:
    def __init__(self) -> None:
        self.pairs = 0
        self.settled = False
        self._records: dict[Metric, list[tuple[Record, Record]]] = {}
        self._samples: dict[Metric, list[PairSample]] = {}
        self._busier: list[float] = []
        """For an estimate, how CPU time ÷ wall time changed in each pair."""
        self._final: dict[Metric, Check] = {}

    @property
    def needs_passes(self) -> bool:
        """Whether a metric is still open that does not come from the turns."""
        return any(m.noise != "paired" and m not in self._final for m in self._records)

    @property
    def settled_metrics(self) -> frozenset[str]:
        return frozenset(metric.name for metric in self._final)

    def is_uneven(self, tolerance: float) -> bool:
        return any(is_uneven(samples, tolerance) for samples in self._samples.values() if samples)

    def figures(self) -> Benchmark[None]:
        """Today's, over all the processes."""
        return average([new.figures for _, new in self._records[JOULES]])

    def add(self, old: Record, new: Record, turns: Turns) -> None:
        self.pairs += 1
        if rests_on_cpu_time(new.figures):
            busy = [(side, (v.get("joules") or 0) / (v.get("seconds") or 1)) for side, v in turns]
            self._busier += [math.exp(each.typical_change)] if (each := sample_of(busy)) else []
        for name, metric in new.metrics.items():
            asked = new.value(name) is not None or name in new.figures.unseen
            if metric == JOULES or (asked and old.value(name) is not None):
                self._records.setdefault(metric, []).append((old, new))
            if metric.noise == "paired":
                # One that needs a pass of its own has a single figure for each process.
                series = [(side, values[name]) for side, values in turns if name in values]
                sample = sample_of(series or list(enumerate([old.value(name), new.value(name)])))
                self._samples.setdefault(metric, []).extend([sample] if sample else [])

    def judge(self, tolerance: float, results_in_run: int, last: bool) -> dict[str, Check]:
        tail, checks = _TAIL / max(1, results_in_run), {}
        for metric in self._records:
            check = self._final.get(metric) or self._by_its_rule(metric, tolerance, tail)
            # Where no figure comes, more pairs would bring none either.
            in_doubt = check.verdict == "inconclusive" and check.judged and metric.noise != "exact"
            if metric == JOULES and metric not in self._final and not in_doubt:
                by_cpu_time, check = check, unless_contradicted(check, self._busier)
                # Noise in wall time seldom lasts through several pairs.
                in_doubt = check != by_cpu_time and self.pairs < _PAIRS_TO_CONTRADICT and not last
            # Tracing is slow, and its figures repeat, so one look is enough to pass.
            is_clear = metric in (ALLOCATED, LEAKED) and check.verdict == "pass"
            if is_clear or (self.pairs >= FEWEST_PAIRS and not in_doubt):
                self._final[metric] = check
            elif in_doubt and last:
                note = f"still open after {self.pairs} pairs of processes; see --energy-time-budget"
                check = replace(check, note=note)
            checks[metric.name] = check
        self.settled = len(self._final) == len(checks)
        return checks

    def _by_its_rule(self, metric: Metric, tolerance: float, tail: float) -> Check:
        pairs = [pair for pair in self._records[metric] if pair[1].value(metric.name) is not None]
        if not pairs:
            return UNUSABLE
        olds, news = zip(*pairs, strict=True)
        if metric.noise == "exact":
            return judge_exact(metric, olds, news)
        if metric.noise == "paired":
            return unless_unseen(judge_paired(self._samples[metric], tolerance, tail), metric, news)
        before, now = ([record.value(metric.name) for record in side] for side in (olds, news))
        noise = stats.margin([b - a for a, b in zip(before, now, strict=True)], tail)
        step = max(sensor_step(metric, *pair) for pair in pairs)
        means = [stats.mean(side) for side in (before, now)]
        old, new = map(round, means) if metric.unit == "B" else means
        check = judge_floor(metric, old, new, tolerance, noise, step)
        if len(pairs) < FEWEST_PAIRS and check.verdict == "regressed":
            return replace(check, verdict="inconclusive")
        return unless_unseen(check, metric, news)
