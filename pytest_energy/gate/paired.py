"""Verdicts from pairs of processes that ran the old and the new code side by side."""

import math
from collections.abc import Mapping
from dataclasses import replace

from .. import stats
from ..results.checks import METRICS, Check
from .memory import judge_memory
from .ratios import verdict_of

FEWEST_PAIRS = 3
_TAIL = 0.01
"""The chance of overstating a ratio at one look, shared among all the results of a run."""


class Evidence:
    """One figure from each process: the rounds of one process are not independent."""

    def __init__(self) -> None:
        self.pairs = 0
        self.settled = False
        self._figures: dict[str, list[tuple[float, float]]] = {}
        self._final: dict[str, Check] = {}

    @property
    def needs_memory(self) -> bool:
        return any(metric != "joules" and metric not in self._final for metric in self._figures)

    def add(self, old: Mapping[str, float | None], new: Mapping[str, float | None]) -> None:
        self.pairs += 1
        for metric in METRICS:
            before, now = old.get(metric), new.get(metric)
            if before is not None and now is not None:
                self._figures.setdefault(metric, []).append((before, now))

    def judge(self, tolerance: float, results_in_run: int, last: bool) -> dict[str, Check]:
        tail = _TAIL / max(1, results_in_run)
        checks = {}
        for metric in dict.fromkeys(["joules", *self._figures]):
            pairs = self._figures.get(metric, [])
            judge = _judge_energy if metric == "joules" else _judge_memory
            check = self._final.get(metric) or judge(pairs, tolerance, tail)
            if check.verdict == "inconclusive" and check.judged and last:
                note = f"still open after {self.pairs} pairs of processes; see --energy-time-budget"
                check = replace(check, note=note)
            # Where no figure comes, more pairs would bring none either.
            if self.pairs >= FEWEST_PAIRS and (check.verdict != "inconclusive" or not check.judged):
                self._final[metric] = check
            checks[metric] = check
        self.settled = self._final.keys() == checks.keys()
        return checks


def _judge_energy(pairs: list[tuple[float, float]], tolerance: float, tail: float) -> Check:
    usable = [(old, new) for old, new in pairs if old > 0 and new > 0]
    if len(usable) < 2:
        return Check("inconclusive", note="a figure is unknown or zero")
    logs = [math.log(new / old) for old, new in usable]
    centre, margin = stats.mean(logs), min(20, stats.margin(logs, tail))
    low, high = math.exp(centre - margin), math.exp(centre + margin)
    old = stats.mean([old for old, _ in usable])
    verdict = verdict_of(low, high, tolerance) if len(usable) >= FEWEST_PAIRS else "inconclusive"
    return Check(verdict, old, old * math.exp(centre), low, high, tolerance)


def _judge_memory(pairs: list[tuple[float, float]], tolerance: float, tail: float) -> Check:
    old, new = (stats.mean(values) for values in zip(*pairs, strict=True))
    noise = stats.margin([now - before for before, now in pairs], tail)
    check = judge_memory(old, new, noise, tolerance)
    too_few = len(pairs) < FEWEST_PAIRS and check.verdict == "regressed"
    return replace(check, verdict="inconclusive") if too_few else check
