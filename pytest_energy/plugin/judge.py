"""The verdicts of a test's results, and whether they fail it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from ..errors import ResultsFileError
from ..gate.budgets import check_budgets
from ..gate.stored import Baseline
from ..results.checks import COUNTS, Check, explain
from ..results.file import read_results
from ..results.machine import Machine, key_of
from ..results.record import Record
from ..sides.duel import Finding
from .marker import Marker
from .options import Options

Confirm = Callable[[pytest.Item], Sequence[Record] | str]
"""Measures a test again. Gives its records, or the reason why there are none."""

_MOST_CONFIRMATIONS = 4
_NOT_IN_THE_DUEL = Finding(
    otherwise=Check("new", note="a second process did not collect it as a gated test")
)


class Judge:
    def __init__(
        self,
        options: Options,
        baseline: Baseline | None,
        findings: Mapping[str, Finding] | None,
        confirm: Confirm,
    ) -> None:
        self._options = options
        self.baseline = baseline
        self._findings = findings
        self._confirm = confirm
        self._count_files: dict[Path, Baseline] = {}

    def is_first_save(self, machine_key: str) -> bool:
        """Nothing can be compared yet, and this run is about to change that."""
        options = self._options
        saving = options.save and options.save == options.baseline and not options.against
        return bool(saving and not (self.baseline and self.baseline.has_machine(machine_key)))

    def notice(self, machine: Machine) -> str | None:
        key, baseline = key_of(machine), self.baseline
        if not baseline or baseline.has_machine(key) or self.is_first_save(key):
            return None
        if self._options.against:
            return None
        return (
            f"the baseline has no entry for this machine ({baseline.nearest_machine(machine)}), "
            "so energy is not gated, and memory only if the platform is the same. Add one with "
            "--energy-save, or compare with a git ref using --energy-against"
        )

    def judge(
        self, item: pytest.Item, records: Sequence[Record], machine: Machine, marker: Marker
    ) -> list[Record]:
        tolerance = self._options.tolerance if marker.tolerance is None else marker.tolerance
        judged = list(records)
        if self.baseline and self._findings is None:
            judged = self._confirmed(self.baseline, item, records, machine, tolerance)
        elif self.baseline:
            judged = [self.baseline.judge_runs([r], machine, tolerance) for r in records]
        if self._findings is not None:
            judged = [_with_finding(r, self._findings.get(r.id, _NOT_IN_THE_DUEL)) for r in judged]
        if marker.counts_from and marker.counts_from != self._options.save:
            judged = [self._with_counts_from(marker.counts_from, record) for record in judged]
        return [replace(r, checks={**r.checks, **check_budgets(r, marker.budgets)}) for r in judged]

    def _with_counts_from(self, path: Path, record: Record) -> Record:
        """Counts that the run's own baseline or ref has judged stay as they are."""
        if any(check.judged for name, check in record.checks.items() if name in COUNTS):
            return record
        if path not in self._count_files:
            if not path.exists():
                raise ResultsFileError(
                    f"counts_from: {path} does not exist; --energy-save to that file makes it"
                )
            self._count_files[path] = Baseline(read_results(path))
        checks = self._count_files[path].judge_counts_alone(record)
        return replace(record, checks={**record.checks, **checks})

    def _confirmed(
        self,
        baseline: Baseline,
        item: pytest.Item,
        records: Sequence[Record],
        machine: Machine,
        tolerance: float,
    ) -> list[Record]:
        """One process can be slow by chance, so a suspect is measured again in fresh ones."""
        runs = {record.key: [record] for record in records}
        judged = {r.key: baseline.judge_runs([r], machine, tolerance) for r in records}
        suspects = [key for key, r in judged.items() if _any(r, "regressed", "inconclusive")]
        for _ in range(_MOST_CONFIRMATIONS):
            if not suspects:
                break
            again = "it would not be traced" if machine["traced"] else self._confirm(item)
            if isinstance(again, str):
                judged |= {key: _unconfirmed(judged[key], again) for key in suspects}
                break
            for key, found in ((k, r) for k in suspects for r in again if r.key[1] == k[1]):
                first = runs[key][0]
                runs[key].append(replace(found, id=first.id, machine=first.machine))
                judged[key] = baseline.judge_runs(runs[key], machine, tolerance)
            suspects = [key for key in suspects if _any(judged[key], "inconclusive")]
        return list(judged.values())

    def failures(self, record: Record) -> list[str]:
        failing = {"regressed"}
        if self._options.strict:
            failing.add("inconclusive")
            if not self.is_first_save(record.machine):
                failing.add("new")
        prefix = f"{record.figures.name}: " if record.figures.name else ""
        return [
            prefix
            + explain(name, check)
            + (f" [{record.figures.provenance}]" if name.endswith("joules") else "")
            + (" (the test's own source changed too)" if record.source_changed else "")
            + ("" if check.verdict == "regressed" else " (fails under --energy-strict)")
            for name, check in record.checks.items()
            if check.verdict in failing
        ]


def _any(record: Record, *verdicts: str) -> bool:
    noisy = (check for name, check in record.checks.items() if name not in COUNTS)
    return any(check.judged and check.verdict in verdicts for check in noisy)


def _unconfirmed(record: Record, why: str) -> Record:
    note = f"not confirmed in a fresh process: {why}"
    checks = {
        name: replace(check, note=note)
        if check.verdict in ("regressed", "inconclusive") and name not in COUNTS
        else check
        for name, check in record.checks.items()
    }
    return replace(record, checks=checks)


def _with_finding(record: Record, finding: Finding) -> Record:
    """Figures from side by side outrank stored ones."""
    checks = finding.checks.get(record.key[1]) or {"joules": finding.otherwise}
    stored = {name: check for name, check in record.checks.items() if name in COUNTS}
    return replace(record, checks=stored | checks, source_changed=finding.source_changed)
