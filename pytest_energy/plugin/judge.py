"""The verdicts of a test's results, and whether they fail it."""

from collections.abc import Sequence
from dataclasses import replace

from ..gate.budgets import check_budgets
from ..gate.stored import Baseline
from ..results.checks import explain
from ..results.machine import Machine
from ..results.record import Record
from .marker import Marker
from .options import Options


class Judge:
    def __init__(self, options: Options, baseline: Baseline | None) -> None:
        self._options = options
        self._baseline = baseline

    def is_first_save(self, machine_key: str) -> bool:
        """Nothing can be compared yet, and this run is about to change that."""
        saving = self._options.save is not None and self._options.save == self._options.baseline
        return saving and not (self._baseline and self._baseline.has_machine(machine_key))

    def judge(self, records: Sequence[Record], machine: Machine, marker: Marker) -> list[Record]:
        tolerance = self._options.tolerance if marker.tolerance is None else marker.tolerance
        judged = []
        for record in records:
            checks = self._baseline.judge(record, machine, tolerance) if self._baseline else {}
            judged.append(replace(record, checks=checks | check_budgets(record, marker.budgets)))
        return judged

    def failures(self, record: Record) -> list[str]:
        failing = {"regressed"}
        if self._options.strict:
            failing |= {"inconclusive"} if self.is_first_save(record.machine) else {
                "inconclusive", "new"
            }  # fmt: skip
        prefix = f"{record.figures.name}: " if record.figures.name else ""
        return [
            prefix
            + explain(name, check)
            + (f" [{record.figures.provenance}]" if name.endswith("joules") else "")
            + ("" if check.verdict == "regressed" else " (fails under --energy-strict)")
            for name, check in record.checks.items()
            if check.verdict in failing
        ]
