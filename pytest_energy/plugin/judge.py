"""The verdicts of a test's results, from whichever of budgets, a baseline and a ref there are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from ..errors import ResultsFileError
from ..gate.accept import Patterns, accept
from ..gate.budgets import check_budgets
from ..gate.outcome import Policy
from ..gate.stored import Baseline
from ..probes.identity import key_of_test, plain_id
from ..probes.marker import Marker
from ..probes.options import Options
from ..refs.progress import Finding
from ..results.checks import Check
from ..results.file import read_results
from ..results.machine import Machine, key_of
from ..results.measurement import Benchmark
from ..results.metrics import COUNTS
from ..results.record import Record
from ..results.values import shorten
from ..workers.invocation import Invocation
from ..workers.messages import Done
from ..workers.process import run_alone

_MOST_CONFIRMATIONS = 4
_NOT_COMPARED = Finding(otherwise=Check("inconclusive", note="a second process did not collect it"))


class Judge:
    def __init__(
        self,
        options: Options,
        baseline: Baseline | None,
        findings: Mapping[str, Finding] | None,
        accepted: Patterns,
        invocation: Invocation,
    ) -> None:
        self._options, self._baseline = options, baseline
        self._findings, self._invocation = findings, invocation
        self.accepted = accepted
        self._count_files: dict[Path, Baseline] = {}
        compares = bool(options.baseline or options.against)
        self.policy = Policy(options.strict, compares, self._is_first_save)

    def _is_first_save(self, machine_key: str) -> bool:
        options = self._options
        saving = options.save and options.save == options.baseline and not options.against
        return bool(saving and not (self._baseline and self._baseline.has_machine(machine_key)))

    def notice(self, machine: Machine) -> str | None:
        key, baseline = key_of(machine), self._baseline
        if not baseline or self._options.against:
            return None
        if baseline.has_machine(key) or self._is_first_save(key):
            return None
        return (
            f"the baseline has no entry for this machine ({baseline.nearest_machine(machine)}), "
            "so energy is not gated, and memory only if the platform is the same. Add one with "
            "--energy-save, or compare with a git ref using --energy-against"
        )

    def figures_of(self, item: pytest.Item) -> Mapping[str, Benchmark[None]]:
        """By name, the results that were measured beside the ref, and need no measuring again.

        A baseline needs yardsticks beside its figures, and a slow logger one long load.
        """
        if self._findings is None or self._options.save or self._options.hold:
            return {}
        return _finding_of(self._findings, item).figures

    def _run_alone(self, item: pytest.Item) -> Done:
        return run_alone(self._invocation, key_of_test(item), item.path)

    def measured_afresh(
        self, item: pytest.Item, records: Sequence[Record], machine: Machine
    ) -> tuple[Sequence[Record], Machine]:
        """For a process that earlier code has slowed. To undo that here could break later tests."""
        done = self._run_alone(item)
        return (records, machine) if done.problem else (list(done.records.values()), done.machine)

    def judge(
        self, item: pytest.Item, records: Sequence[Record], machine: Machine, marker: Marker
    ) -> list[Record]:
        tolerance = self._options.tolerance if marker.tolerance is None else marker.tolerance
        judged = list(records)
        if self._baseline:
            judged = self._against_baseline(self._baseline, item, records, machine, tolerance)
        if self._findings is not None:
            judged = [_with_finding(r, _finding_of(self._findings, item)) for r in judged]
        if marker.counts_from and marker.counts_from != self._options.save:
            judged = [self._with_counts_from(marker.counts_from, record) for record in judged]
        judged = [accept(record, self.accepted) for record in judged]
        return [replace(r, checks={**r.checks, **check_budgets(r, marker.budgets)}) for r in judged]

    def _with_counts_from(self, path: Path, record: Record) -> Record:
        """Counts that the run's own baseline or ref has judged stay as they are."""
        if any(c.judged for name, c in record.checks.items() if record.metric_of(name) in COUNTS):
            return record
        if path not in self._count_files:
            if not path.exists():
                raise ResultsFileError(
                    f"counts_from: {path} does not exist; --energy-save to that file makes it"
                )
            self._count_files[path] = Baseline(read_results(path))
        checks = self._count_files[path].judge_counts_alone(record)
        return replace(record, checks={**record.checks, **checks})

    def _against_baseline(
        self,
        baseline: Baseline,
        item: pytest.Item,
        records: Sequence[Record],
        machine: Machine,
        tolerance: float,
    ) -> list[Record]:
        """One process can be slow by chance, so a suspect is measured again in fresh ones."""
        runs = {record.key[1]: [record] for record in records}
        judged = {name: baseline.judge(found, machine, tolerance) for name, found in runs.items()}
        suspects = [name for name, r in judged.items() if _noisy(r, "regressed", "inconclusive")]
        for _ in range(_MOST_CONFIRMATIONS if self._findings is None else 0):
            if not suspects:
                break
            again = Done("it would not be traced") if machine["traced"] else self._run_alone(item)
            if again.problem:
                judged |= {name: _unconfirmed(judged[name], again.problem) for name in suspects}
                break
            for name in again.records.keys() & suspects:
                runs[name].append(replace(again.records[name], machine=runs[name][0].machine))
                judged[name] = baseline.judge(runs[name], machine, tolerance)
            suspects = [name for name in suspects if _noisy(judged[name], "inconclusive")]
        return list(judged.values())


def _finding_of(findings: Mapping[str, Finding], item: pytest.Item) -> Finding:
    return findings.get(shorten(plain_id(item)), _NOT_COMPARED)


def _noisy(record: Record, *verdicts: str) -> list[str]:
    """The checks with such a verdict that another measurement could change."""
    return [
        name
        for name, check in record.checks.items()
        if check.judged and check.verdict in verdicts and record.metric_of(name).noise != "exact"
    ]


def _unconfirmed(record: Record, why: str) -> Record:
    note = f"not confirmed in a fresh process: {why}"
    doubted = _noisy(record, "regressed", "inconclusive")
    checks = {name: replace(record.checks[name], note=note) for name in doubted}
    return replace(record, checks={**record.checks, **checks})


def _with_finding(record: Record, finding: Finding) -> Record:
    """Figures from side by side outrank stored ones, unless they have no noise."""
    checks = finding.checks.get(record.key[1]) or {"joules": finding.otherwise}
    stored = {n: c for n, c in record.checks.items() if record.metric_of(n).noise == "exact"}
    judged, blame = record.judged_by({**stored, **checks}), finding.blame.get(record.key[1], [])
    # Where the figure was measured again here, the blame is scaled as the check was.
    if (first := checks.get("joules")) and first.new and (now := judged.checks["joules"].new):
        scale = now / first.new
        blame = [
            replace(row, old=row.old and row.old * scale, new=row.new * scale)
            if row.metric == "joules"
            else row
            for row in blame
        ]
    return replace(judged, source_changed=finding.source_changed, blame=tuple(blame))
