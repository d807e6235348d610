"""Verdicts against a stored baseline."""

import math

from ..results.checks import METRICS, Check, Verdict
from ..results.file import Results
from ..results.machine import Machine, differences, same_platform
from ..results.record import Record
from .memory import judge_memory

_SPREAD_BETWEEN_RUNS = 0.1


def judge_energy(old: Record, new: Record, tolerance: float) -> Check:
    before, now = old.figures.joules, new.figures.joules
    if not before or not now:
        return Check("inconclusive", note="a figure is unknown or zero")
    doubts = [(r.figures.uncertainty or 0) / (r.figures.joules or 1) for r in (old, new)]
    width = math.exp(math.hypot(*doubts, 2 * _SPREAD_BETWEEN_RUNS))
    low, high = now / before / width, now / before * width
    verdict: Verdict = "pass" if now <= before * (1 + tolerance) else "inconclusive"
    if low > 1 + tolerance:
        verdict = "regressed"
    elif high < 1 / (1 + tolerance):
        verdict = "improved"
    return Check(verdict, before, now, low, high, tolerance)


class Baseline:
    def __init__(self, results: Results) -> None:
        self._machines = results.machines
        self._keys = {record.machine for record in results.records}
        self._by_test: dict[tuple[str, str], list[Record]] = {}
        for record in results.records:
            self._by_test.setdefault(record.key[:2], []).append(record)

    def has_machine(self, key: str) -> bool:
        return key in self._keys

    def nearest_machine(self, machine: Machine) -> str:
        """How the most similar machine in the baseline differs from this one."""
        found = [differences(machine, self._machines.get(key, {})) for key in sorted(self._keys)]
        return "; ".join(sorted(found, key=len)[0]) if found else "it is empty"

    def judge(self, new: Record, machine: Machine, tolerance: float) -> dict[str, Check]:
        candidates = self._by_test.get(new.key[:2], [])
        own = next((old for old in candidates if old.machine == new.machine), None)
        why = "not in the baseline" + (" for this machine" if candidates else "")
        checks = {"joules": judge_energy(own, new, tolerance) if own else Check("new", note=why)}
        for metric in METRICS:
            now = new.value(metric)
            if metric == "joules" or now is None:
                continue
            kin = [own] if own else [
                old for old in candidates if self._carries_over(old, machine, metric)
            ]  # fmt: skip
            # Of several other machines, the hungriest: no machine is blamed for its kind.
            values = [value for old in kin if (value := old.value(metric)) is not None]
            checks[metric] = (
                judge_memory(max(values), now, 0, tolerance) if values else Check("new", note=why)
            )
        return checks

    def _carries_over(self, old: Record, machine: Machine, metric: str) -> bool:
        theirs = self._machines.get(old.machine, {})
        # The libraries pick other algorithms, with other workspaces, on another GPU.
        same_gpus = metric != "peak_gpu_memory" or theirs.get("gpus") == machine.get("gpus")
        return same_gpus and same_platform(theirs, machine)
