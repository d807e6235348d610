"""Verdicts from pairs of processes that ran the old and the new code side by side."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from .. import stats
from ..results.checks import COUNTS, METRICS, Check
from .counts import judge_count
from .memory import judge_memory
from .ratios import verdict_of

FEWEST_PAIRS = 3
_TAIL = 0.01
"""The chance of overstating a ratio at one look, shared among all the results of a run."""

OLD, NEW = 0, 1
Turns = list[tuple[int, float | None]]
"""A side and its joules for one call, in the order in which they ran."""

Figures = Mapping[str, Any]
"""A result, as a results file holds it."""

_NEIGHBOURS = 2
_LEAST_SKEW = 0.03


class _Sample(NamedTuple):
    """One pair's energy. The changes are logarithms of new ÷ old."""

    old_joules: float
    total_change: float
    typical_change: float


def _sample(turns: Turns) -> _Sample | None:
    known = [(side, joules) for side, joules in turns if joules is not None]
    sides = [[joules for side, joules in known if side == wanted] for wanted in (OLD, NEW)]
    if len(known) < len(turns) or not all(map(sum, sides)):
        return None
    old, new = map(stats.mean, sides)
    total = math.log(new / old)
    # A busy neighbour can halve a core's speed from one moment to the next. Most turns that ran
    # close together met the same speed, and the median leaves out those that did not.
    near = [
        math.log(b[1] / a[1]) * (b[0] - a[0])
        for distance in range(1, _NEIGHBOURS + 1)
        for a, b in zip(known, known[distance:], strict=False)
        if a[0] != b[0] and a[1] and b[1]
    ]
    return _Sample(old, total, stats.median(near) if near else total)


class Evidence:
    """One figure from each process: the rounds of one process are not independent."""

    def __init__(self) -> None:
        self.pairs = 0
        self.settled = False
        self._energy: list[_Sample] = []
        self._figures: dict[str, list[tuple[Figures, Figures]]] = {}
        self._final: dict[str, Check] = {}

    @property
    def needs_memory(self) -> bool:
        return any(metric not in self._final for metric in self._figures)

    def add(self, old: Figures, new: Figures, turns: Turns) -> None:
        self.pairs += 1
        self._energy += filter(None, [_sample(turns)])
        for metric in METRICS:
            if metric != "joules" and None not in (old.get(metric), new.get(metric)):
                self._figures.setdefault(metric, []).append((old, new))

    def judge(self, tolerance: float, results_in_run: int, last: bool) -> dict[str, Check]:
        tail = _TAIL / max(1, results_in_run)
        checks = {}
        for metric in ["joules", *self._figures]:
            pairs = self._figures.get(metric, [])
            check = self._final.get(metric) or (
                _judge_energy(self._energy, tolerance, tail)
                if metric == "joules"
                else judge_count(metric, *zip(*pairs, strict=True))
                if metric in COUNTS
                else _judge_memory(
                    [(old[metric], new[metric]) for old, new in pairs], tolerance, tail
                )
            )
            if metric in COUNTS and self.pairs >= FEWEST_PAIRS:
                self._final[metric] = check
            elif check.verdict == "inconclusive" and check.judged and last:
                note = f"still open after {self.pairs} pairs of processes; see --energy-time-budget"
                check = replace(check, note=note)
            # Where no figure comes, more pairs would bring none either.
            if self.pairs >= FEWEST_PAIRS and (check.verdict != "inconclusive" or not check.judged):
                self._final[metric] = check
            checks[metric] = check
        self.settled = self._final.keys() == checks.keys()
        return checks


def _judge_energy(usable: list[_Sample], tolerance: float, tail: float) -> Check:
    if len(usable) < 2:
        return Check("inconclusive", note="a figure is unknown or zero")
    olds, totals, logs = zip(*usable, strict=True)
    # The median is blind to a cost that only some calls pay, such as a flush or a cache's filling.
    if abs(stats.mean(totals) - stats.mean(logs)) > max(tolerance, _LEAST_SKEW):
        logs = totals
    centre, margin = stats.mean(logs), min(20, stats.margin(logs, tail))
    low, high = math.exp(centre - margin), math.exp(centre + margin)
    old = stats.mean(olds)
    verdict = verdict_of(low, high, tolerance) if len(usable) >= FEWEST_PAIRS else "inconclusive"
    return Check(verdict, old, old * math.exp(centre), low, high, tolerance)


def _judge_memory(pairs: list[tuple[float, float]], tolerance: float, tail: float) -> Check:
    old, new = (stats.mean(values) for values in zip(*pairs, strict=True))
    noise = stats.margin([now - before for before, now in pairs], tail)
    check = judge_memory(old, new, noise, tolerance)
    too_few = len(pairs) < FEWEST_PAIRS and check.verdict == "regressed"
    return replace(check, verdict="inconclusive") if too_few else check
