"""`read_power_log()`."""

import os
import re
from collections.abc import Mapping
from datetime import date, timedelta, tzinfo
from functools import partial
from itertools import compress, count
from pathlib import Path

from ..errors import PowerLogError
from ..warning import CodedWarning
from . import series
from .log import Gap, PowerLog, show_time
from .options import Kind, LogOptions, parse_log_options
from .parser import Parser, opened

_BRIDGED_INTERVALS = 5


def read_power_log(
    path: str | os.PathLike[str],
    *,
    column: str | int | None = None,
    unit: str | None = None,
    timezone: str | tzinfo | None = None,
    dayfirst: bool | None = None,
    offset: float | str | timedelta = 0,
    max_gap: float | str | timedelta | None = None,
    kind: Kind | None = None,
    decimal: str | None = None,
    time_column: str | int | None = None,
    origin: date | str | None = None,
    where: Mapping[str, object] | None = None,
) -> PowerLog:
    """Read a meter's log. Where the file is ambiguous, a `PowerLogError` names the option to give.

    Args:
        column: The column of power or energy: its name, or its number from 0.
        unit: Its unit, such as ``"mW"`` or ``"kWh"``.
        timezone: The zone of times that carry none; this machine's by default.
        dayfirst: Whether 01-06-2024 is the first of June.
        offset: Seconds to add to the log's times.
        max_gap: The longest gap to bridge, in seconds; five of the log's intervals by default.
        kind: For energy, whether it is a ``"counter"`` or that of each ``"interval"``.
        decimal: The decimal mark.
        time_column: The column of times.
        origin: The date of the first row in a log of times of day, or the zero of elapsed times.
        where: Keep only the rows with these cells, such as ``{"index": 0}``.
    """
    given = dict(locals())
    return read_log(Path(given.pop("path")), parse_log_options(given))


def read_log(path: Path, options: LogOptions) -> PowerLog:
    with opened(path) as file:
        parser = Parser(file, options)
        times, values = parser.samples(parser.table.blocks(file))
        timeline, notes, rows = parser.timeline, parser.notes, len(times)
        if rows < 2:
            raise PowerLogError(
                f"column {parser.column.name!r} has {rows} valid samples, and energy needs two"
                + "; check where= (--where)" * bool(options.where)
                + "; negative values and text are not samples" * bool(parser.skipped)
            )
        anchor = timeline.settle(times)
        show = partial(show_time, anchor=anchor, zone=timeline.zone)
        steps = series.put_in_order(times, values, show, notes)
        interval, kind = series.usual_interval(steps), parser.kind(values)
        if "power.draw" in parser.column.name and not options.where:
            _check_one_gpu(steps[:1000].tolist())
    if kind == "power":
        cumulative = series.from_power(steps, values)
    elif kind == "counter":
        times, cumulative = series.from_counter(times, values, notes)
    else:
        at_start = bool(re.search("start|from|begin", timeline.name, re.IGNORECASE))
        text = f"each row's time is read as the {'start' if at_start else 'end'} of its interval"
        notes.append(CodedWarning(text, "interval-edge-assumed"))
        times, cumulative = series.from_intervals(times, values, interval, at_start)
    if kind != "power":
        steps = series.steps_of(times)
    max_gap = _BRIDGED_INTERVALS * interval if options.max_gap is None else options.max_gap
    shortest = min(max_gap + 1e-5, series.LATE * interval)
    gaps = [
        Gap(times[row], times[row + 1], steps[row] <= max_gap + 1e-5)
        for row in compress(count(), map(float(shortest).__lt__, steps))
    ]
    notes += parser.column.read.assumed
    if parser.skipped:
        text = f"{parser.skipped:,} lines below the header hold no valid sample"
        notes.append(CodedWarning(text, "lines-skipped"))
    return PowerLog(
        path, parser.column.name, timeline.name, parser.column.unit, kind, anchor, timeline.zone,
        rows, parser.skipped, interval, max_gap, gaps, notes, times, cumulative,
        values if kind == "power" else None, timeline.zone_is_known,
    )  # fmt: skip


def _check_one_gpu(steps: list[float]) -> None:
    """nvidia-smi writes a row for each GPU, a moment apart."""
    mean = sum(steps) / len(steps)
    if sum(step < min(0.05, mean / 10) for step in steps) > 0.45 * len(steps):
        raise PowerLogError(
            "its rows come in bursts, as those of several GPUs do. Log one with nvidia-smi -i, or "
            "add index to --query-gpu and choose with where= (--where)"
        )
