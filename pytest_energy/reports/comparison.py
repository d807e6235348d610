"""Two saved runs, one judged against the other."""

from dataclasses import dataclass, replace

from ..gate.stored import Baseline
from ..results.checks import Check
from ..results.file import Results
from ..results.machine import differences
from ..results.record import Record
from .findings import counted
from .history import with_history
from .repeats import by_key, pooled


@dataclass(frozen=True)
class Comparison:
    results: Results
    """The new run with its verdicts. Its notes name the results that disappeared."""
    disappeared: tuple[Record, ...]

    def failure(self, strict: bool = False) -> str | None:
        """Why a gate should fail, if it should."""
        records = self.results.records
        if regressed := sum(record.verdict == "regressed" for record in records):
            return f"{counted(regressed, 'result')} regressed"
        checks = [check for record in records for check in record.checks.values()]
        if not any(check.judged for check in checks):
            causes = "; ".join(dict.fromkeys(check.note or check.verdict for check in checks))
            return f"nothing could be judged: {causes or 'the new run has no gated results'}"
        unsure = sum(record.verdict in ("new", "inconclusive") for record in records)
        if strict and unsure:
            return f"{counted(unsure, 'result')} new or inconclusive, which fails under --strict"
        return None


def _broke(record: Record) -> bool:
    """A test that only failed its gate has checks, and whole figures."""
    return record.outcome == "failed" and not record.checks


def _gated(results: Results) -> list[Record]:
    groups = by_key(record for record in results.records if record.gated).values()
    return [pooled([r for r in repeats if not _broke(r)] or repeats) for repeats in groups]


def compare_results(old: Results, new: Results, tolerance: float = 0.05) -> Comparison:
    """Judge the gated results of `new` as ``--energy-baseline`` would, with `old` as baseline."""
    before, now = _gated(old), _gated(new)
    usable = {record.key: record for record in before if not _broke(record)}
    baseline = Baseline(replace(old, records=tuple(usable.values())))
    records = []
    for record in now:
        own = usable.get(record.key)
        checks = baseline.judge(record, new.machines.get(record.machine, {}), tolerance)
        if _broke(record):
            checks = {"joules": Check("inconclusive", note="it failed, and may have ended early")}
        elif own and own.figures.provenance != record.figures.provenance:
            note = f"{own.figures.provenance} before, {record.figures.provenance} now"
            checks["joules"] = Check("inconclusive", note=note)
        elif own:
            record = with_history(record, [own])
        # The mark was about a git ref, not about `old`.
        records.append(replace(record, checks=checks, source_changed=False))
    ungated = [replace(record, checks={}) for record in new.records if not record.gated]
    tests = {record.key[:2] for record in now}
    gone = tuple({r.key[:2]: r for r in before if r.key[:2] not in tests}.values())
    notes = [
        *_machine_notes(old, new, {record.machine for record in now}),
        *(f"from the new run: {note}" for note in new.notes),
        *(f"disappeared: {record.label}" for record in gone),
    ]
    return Comparison(Results(new.machines, (*records, *ungated), tuple(notes)), gone)


def _machine_notes(old: Results, new: Results, used: set[str]) -> list[str]:
    known = sorted({record.machine for record in old.records})
    notes = []
    for key in sorted(used.difference(known)) if known else ():
        gaps = (differences(new.machines.get(key, {}), old.machines.get(k, {})) for k in known)
        fewest: list[str] = min(gaps, key=len)
        nearest = "; ".join(fewest) or "another key"
        notes.append(f"the old run has no entry for {key} ({nearest}), so energy is not compared")
    return notes
