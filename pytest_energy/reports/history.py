"""Several results files as one, in which the earlier runs are history."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..results.average import by_key, pooled
from ..results.commits import oldest_first
from ..results.file import Results
from ..results.record import Key, Record


def _last_entry(records: Sequence[Record]) -> Mapping[str, Any]:
    entries = (record.history_entry() for record in records)
    return max(entries, key=lambda entry: entry["time"] or "", default={})


def with_history(record: Record, earlier: Iterable[Record]) -> Record:
    """A baseline and the report of the same run both hold that run; it is entered once."""
    alike = (old for old in earlier if old.figures.provenance == record.figures.provenance)
    entries = [entry for old in alike for entry in (*old.history, old.history_entry())]
    unique: dict[object, Mapping[str, Any]] = {
        entry.get("time") or index: entry for index, entry in enumerate([*entries, *record.history])
    }
    unique.pop(record.history_entry()["time"], None)
    return replace(record, history=tuple(oldest_first(list(unique.values()), dict)))


def _still_missing(runs: Sequence[Results]) -> dict[str, str]:
    """The tests that no later run has measured. A run without results may be the latest."""
    missing: dict[str, str] = {}
    for run in sorted(runs, key=lambda run: not run.records):
        for record in run.records:
            missing.pop(record.id, None)
        missing |= run.missing
    return missing


def merge_runs(runs: Sequence[Results]) -> Results:
    """Each result's latest figures, by commit and then by time, whatever the order of `runs`."""
    if len(runs) == 1:
        return runs[0]
    runs = oldest_first(runs, lambda run: _last_entry(run.records[-1:]))
    versions: dict[Key, list[list[Record]]] = {}
    for run in runs:
        for key, repeats in by_key(run.records).items():
            versions.setdefault(key, []).append(repeats)
    records: list[Record] = []
    current: set[int] = set()
    for found in versions.values():
        *earlier, latest = oldest_first(found, _last_entry)
        current.update(map(id, latest))
        records += [with_history(pooled(latest), map(pooled, earlier))] if earlier else latest
    # The notes of a run that is wholly history would describe figures that are not shown.
    shown = [run for run in runs if not run.records or current & set(map(id, run.records))]
    return Results(
        {key: machine for run in runs for key, machine in run.machines.items()},
        tuple(records),
        tuple(dict.fromkeys(note for run in shown for note in run.notes)),
        session=shown[0].session if len(shown) == 1 else None,
        compared_with=shown[0].compared_with if len(shown) == 1 else None,
        missing=_still_missing(runs),
        problems=tuple(dict.fromkeys(problem for run in shown for problem in run.problems)),
    )
