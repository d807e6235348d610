"""A meter's log joined to the windows in which code ran."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path

from ..errors import PowerLogError
from ..logs.log import Method, PowerLog
from ..logs.text import BOM, UNREADABLE, opened
from ..logs.windows import read_runs
from ..logs.zones import DAY, parse_zone
from ..results.average import by_key, pooled
from ..results.file import Results, read_results
from ..results.machine import key_of
from ..results.measurement import Measurement, Window
from ..results.record import Record
from ..results.values import shorten
from ..sources.channel import STEPS_FOR_A_WINDOW
from ..sources.protocol import Reading
from ..text.units import counted, format_seconds
from ..warning import CodedWarning

RUN_NUMBER = r"[-_ ](?:ind|run|rep)[-_ ]?\d+s?$"


def read_windows(
    path: str | os.PathLike[str],
    *,
    timezone: str | tzinfo | None = None,
    rename: Sequence[tuple[str, str]] = (),
    calls: int = 1,
    encoding: str | None = None,
) -> Results:
    """A results file, or a logging file as results without energy. Its stray lines are notes."""
    path = Path(path)
    with opened(path, encoding) as file:
        if file.read(4096).lstrip(BOM).lstrip().startswith("{"):
            if rename or calls != 1:
                raise PowerLogError("--rename and --calls are for logging files, not for results")
            return read_results(path)
    found = read_runs(path, parse_zone(timezone) if timezone else None, rename, encoding)
    machine = {"cpu": "unknown"}
    key, records = key_of(machine), []
    for name, start, end in found.runs:
        figures = Measurement(
            name=None, seconds=(end - start) / calls, cpu_seconds=None, joules=None,
            uncertainty=None, provenance="measured", domains={},
            windows=[Window(start, end, calls)],
        )  # fmt: skip
        records.append(Record(shorten(name), key, figures))
    notes = [f"{path.name}, {line}" for line in found.unmatched]
    if found.starts_without_end and found.ends_without_start:
        notes.append("if a start and its end spell a name differently, use --rename OLD=NEW")
    if any(UNREADABLE in run.name for run in found.runs):
        notes.append(f"some names in {path.name} could not be decoded: give --windows-encoding")
    return Results({key: machine}, tuple(records), tuple(notes))


def _with_wall(record: Record, log: PowerLog, method: Method, shift: float) -> Measurement:
    figures, windows = record.figures, record.figures.windows
    parts = [log.between(w.start + shift, w.end + shift, method) for w in windows]
    causes = [part.cause for part in parts if part.joules is None]
    joules = doubt = None
    warnings = list(figures.warnings)
    if causes or not windows:
        cause = causes[0] if causes else "the result has no window"
        warnings.append(CodedWarning(f"wall is unknown: {cause}", "unknown"))
    else:
        lengths = [window.end - window.start for window in windows]
        seconds = sum(lengths)
        watts = sum(part.joules or 0 for part in parts) / seconds if seconds else 0.0
        # A benchmark's window also holds what runs between the calls.
        each = seconds / sum(window.calls for window in windows)
        joules = watts * min(each, figures.seconds or each)
        unseen = sum(min(length, log.interval) for length in lengths) / math.sqrt(2)
        doubt = joules * unseen / seconds if seconds else 0.0
        if min(lengths) < STEPS_FOR_A_WINDOW / 2 * log.interval:
            text = (
                f"the window is too short for a log with a row every {format_seconds(log.interval)}"
            )
            fix = "hold it for longer, as --energy-hold does"
            warnings.append(CodedWarning(f"{text}: {fix}", "too-short"))
    domains = {**figures.domains, "wall": Reading(joules, doubt, log.provenance, "log")}
    return replace(
        figures, joules=joules, uncertainty=doubt, provenance=log.provenance, domains=domains,
        net_joules=None, own_joules=None, warnings=warnings,
        others=figures.others | {"first_call": None},
        unseen={name: room for name, room in figures.unseen.items() if name != "joules"},
    )  # fmt: skip


def join(results: Results, log: PowerLog, *, method: Method = "trapezoid") -> Results:
    """Make the log's energy each result's `wall` domain and its total.

    Raises `PowerLogError` if the log and the windows do not overlap at all.
    """
    windows = [window for record in results.records for window in record.figures.windows]
    if not windows:
        raise PowerLogError("\n".join(["there are no windows to join", *results.notes[:20]]))
    first, last = min(w.start for w in windows), max(w.end for w in windows)
    notes = [*results.notes, *(f"{log.path.name}: {warning}" for warning in log.warnings)]
    shift = log.place(first) - first
    if log.anchor != "date":
        if last - first > DAY:
            raise PowerLogError(f"{log.path} has no dates: say when it began with --origin")
        notes.append(f"{log.path.name} has no dates, and is taken to be from the windows' day")
    if last + shift < log.times[0] or first + shift > log.times[-1]:
        raise PowerLogError(log.no_overlap(first + shift, last + shift))
    # Another source makes another machine, so that no gate compares wall joules with CPU joules.
    machines = {
        key: {"cpu": "unknown", **results.machines.get(key, {}), "sources": ["log wall"]}
        for key in {record.machine for record in results.records}
    }
    keys = {key: key_of(machine) for key, machine in machines.items()}
    records = []
    for record in results.records:
        figures = _with_wall(record, log, method, shift)
        if figures.joules is None:
            when = f" at {log.show(figures.windows[0].start + shift)}" if figures.windows else ""
            notes.append(f"not covered: {record.label}{when} ({figures.warnings[-1]})")
        checks = {n: c for n, c in record.checks.items() if record.metric_of(n).unit != "J"}
        history = tuple(
            {**entry, "joules": None, "first_call.joules": None} for entry in record.history
        )
        records.append(
            replace(
                record, machine=keys[record.machine], figures=figures, spread=None, checks=checks,
                history=history,
            )
        )  # fmt: skip
    return Results({keys[key]: m for key, m in machines.items()}, tuple(records), tuple(notes))


def average_runs(results: Results, run_number: str = RUN_NUMBER) -> Results:
    """One result for each name without its run number. A number that recurs was a retry."""
    pattern, runs, replaced = re.compile(run_number), [], 0
    for repeats in by_key(results.records).values():
        name = pattern.sub("", repeats[0].id)
        kept = repeats if name == repeats[0].id else repeats[-1:]
        replaced += len(repeats) - len(kept)
        runs += [replace(record, id=name) for record in kept]
    note = f"{counted(replaced, 'run')} left out of the means, for a later one of the same number"
    return replace(
        results,
        records=tuple(map(pooled, by_key(runs).values())),
        notes=(*results.notes, note) if replaced else results.notes,
    )
