"""Several results files as one, in which the earlier runs are history."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..results.average import by_key, pooled
from ..results.file import Results
from ..results.record import Key, Record


def _started(records: Iterable[Record]) -> float:
    return max((window.start for r in records for window in r.figures.windows), default=0)


def with_history(record: Record, earlier: Iterable[Record]) -> Record:
    """A baseline and the report of the same run both hold that run; it is entered once."""
    alike = (old for old in earlier if old.figures.provenance == record.figures.provenance)
    entries = [entry for old in alike for entry in (*old.history, old.history_entry())]
    unique: dict[object, Mapping[str, Any]] = {
        entry.get("time") or index: entry for index, entry in enumerate([*entries, *record.history])
    }
    unique.pop(record.history_entry()["time"], None)
    return replace(
        record, history=tuple(sorted(unique.values(), key=lambda e: e.get("time") or ""))
    )


def merge_runs(runs: Sequence[Results]) -> Results:
    """Each result's latest figures, by when they were measured, whatever the order of `runs`."""
    if len(runs) == 1:
        return runs[0]
    runs = sorted(runs, key=lambda run: _started(run.records))
    versions: dict[Key, list[list[Record]]] = {}
    for run in runs:
        for key, repeats in by_key(run.records).items():
            versions.setdefault(key, []).append(repeats)
    records: list[Record] = []
    current: set[int] = set()
    for found in versions.values():
        *earlier, latest = sorted(found, key=_started)
        current.update(map(id, latest))
        records += [with_history(pooled(latest), map(pooled, earlier))] if earlier else latest
    # The notes of a run that is wholly history would describe figures that are not shown.
    shown = [run for run in runs if not run.records or current & set(map(id, run.records))]
    return Results(
        {key: machine for run in runs for key, machine in run.machines.items()},
        tuple(records),
        tuple(dict.fromkeys(note for run in shown for note in run.notes)),
    )
