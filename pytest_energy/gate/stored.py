"""Verdicts against a stored baseline."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from ..results.checks import COUNTS, METRICS, Check
from ..results.file import Results
from ..results.machine import Machine, differences, same_platform
from ..results.record import Record
from .counts import judge_counts
from .drift import judge_energy, typical_step
from .memory import judge_memory

# A single window's peak depends on how the heap happens to reuse its blocks.
_HEAP_CHANCE_SHARE = 0.35
_HEAP_CHANCE_BYTES = 8e6


def _memory_noise(old: Record, metric: str, level: float) -> float:
    saves = [v for entry in (*old.history, old.history_entry()) if (v := entry.get(metric))]
    if len(saves) > 3:
        return 3 * typical_step([b - a for a, b in pairwise(saves)])
    benchmarked = old.pace and old.pace.native_share is not None
    if benchmarked or metric != "peak_memory":
        return 0
    return min(_HEAP_CHANCE_SHARE * level, _HEAP_CHANCE_BYTES)


class Baseline:
    def __init__(self, results: Results) -> None:
        self.results = results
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
        return dict(self.judge_runs([new], machine, tolerance).checks)

    def judge_runs(self, runs: Sequence[Record], machine: Machine, tolerance: float) -> Record:
        """Judge runs of one test. Gives the typical one, with the checks."""
        new = runs[0]
        candidates = self._by_test.get(new.key[:2], [])
        own = next((old for old in candidates if old.machine == new.machine), None)
        unseen = Check("new", note="not in the baseline" + " for this machine" * bool(candidates))
        energy, typical = judge_energy(own, runs, tolerance) if own else (unseen, new)
        checks = {"joules": energy}
        for metric in METRICS:
            # Chance only ever adds memory, so the smallest run is the truest.
            now = min((v for run in runs if (v := run.value(metric)) is not None), default=None)
            if metric == "joules" or metric in COUNTS or now is None:
                continue
            kin = (
                [own] if own else [c for c in candidates if self._carries_over(c, machine, metric)]
            )
            known = [(value, old) for old in kin if (value := old.value(metric)) is not None]
            checks[metric] = unseen
            if known:
                # Of several other machines, the hungriest: no machine is blamed for its kind.
                before, old = max(known, key=lambda pair: pair[0])
                noise = _memory_noise(old, metric, before)
                checks[metric] = judge_memory(before, now, noise, tolerance)
        return replace(typical, counts=new.counts, checks=checks | judge_counts(candidates, new))

    def judge_counts_alone(self, new: Record) -> dict[str, Check]:
        """A parameter that the saved test lacks, such as a thread count, changes no count."""
        test, name, _ = new.key
        return judge_counts(
            self._by_test.get((test, name))
            or [
                old
                for old in self.results.records
                if (old.id.partition("[")[0], old.key[1]) == (test.partition("[")[0], name)
                and old.params.items() < new.params.items()
            ],
            new,
        )

    def _carries_over(self, old: Record, machine: Machine, metric: str) -> bool:
        theirs = self._machines.get(old.machine, {})
        # The libraries pick other algorithms, with other workspaces, on another GPU.
        same_gpus = metric != "peak_gpu_memory" or theirs.get("gpus") == machine.get("gpus")
        return same_gpus and same_platform(theirs, machine)
