"""Two saved runs, one judged against the other."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..gate.accept import accept, unmatched
from ..gate.outcome import Policy
from ..gate.stored import Baseline
from ..results.average import by_key, pooled
from ..results.checks import Check
from ..results.file import Results
from ..results.record import Record
from .history import with_history


@dataclass(frozen=True)
class JudgedRun:
    """What `compare_results` gives."""

    results: Results
    """The new run with its verdicts. Its notes name the results that disappeared."""
    disappeared: tuple[Record, ...]

    def failure(self, strict: bool = False) -> str | None:
        """Why a gate should fail, if it should."""
        gated = [record for record in self.results.records if record.gated]
        return Policy(strict).run_failure(gated, needs_results=True)


def _broke(record: Record) -> bool:
    """A test that only failed its gate has checks, and whole figures."""
    return record.outcome == "failed" and not record.checks


def _gated(results: Results) -> list[Record]:
    groups = by_key(record for record in results.records if record.gated).values()
    return [pooled([r for r in repeats if not _broke(r)] or repeats) for repeats in groups]


def compare_results(
    old: Results, new: Results, tolerance: float = 0.05, accepted: Iterable[str] = ()
) -> JudgedRun:
    """Judge the gated results of `new` as ``--energy-baseline`` would, with `old` as baseline."""
    before, now = _gated(old), _gated(new)
    usable = {record.key: record for record in before if not _broke(record)}
    baseline = Baseline(replace(old, records=tuple(usable.values())))
    records, patterns = [], dict.fromkeys(accepted, "--accept")
    for record in now:
        own = usable.get(record.key)
        checks = dict(
            baseline.judge([record], new.machines.get(record.machine, {}), tolerance).checks
        )
        if _broke(record):
            checks = {"joules": Check("inconclusive", note="it failed, and may have ended early")}
        elif own and own.figures.provenance != record.figures.provenance:
            note = f"{own.figures.provenance} before, {record.figures.provenance} now"
            checks["joules"] = Check("inconclusive", note=note)
        elif own:
            record = with_history(record, [own])
        # The mark was about a git ref, not about `old`.
        records.append(accept(replace(record, checks=checks, source_changed=False), patterns))
    ungated = [replace(record, checks={}) for record in new.records if not record.gated]
    tests = {record.key[:2] for record in now}
    gone = tuple({r.key[:2]: r for r in before if r.key[:2] not in tests}.values())
    notes = [
        *(
            f"the old run has no entry for {key} "
            f"({baseline.nearest_machine(new.machines.get(key, {}))}), so energy is not compared"
            for key in sorted({record.machine for record in now})
            if usable and not baseline.has_machine(key)
        ),
        *unmatched(patterns, now),
        *(f"from the new run: {note}" for note in new.notes),
        *(f"disappeared: {record.label}" for record in gone),
    ]
    judged = Results(new.machines, (*records, *ungated), tuple(notes), session=new.session)
    return JudgedRun(judged, gone)
