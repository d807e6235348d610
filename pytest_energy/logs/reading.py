"""`read_power_log()`."""

import operator
import os
import re
from array import array
from collections.abc import Mapping
from datetime import date, timedelta, tzinfo
from functools import partial
from itertools import accumulate, compress, count, islice
from pathlib import Path

from ..errors import PowerLogError
from ..warning import CodedWarning
from . import order, series
from .curve import Curve, Gap, added
from .devices import ANY, check_unlabelled
from .formats import TABLE, format_of
from .formats.known import Format, read_known
from .log import PowerLog, show_time
from .options import Kind, LogOptions, parse_log_options
from .parser import Parser, meaning_of_energy
from .samples import Meaning, Samples
from .text import opened

_BRIDGED_INTERVALS = 5
_KINDS: dict[Meaning, Kind] = {"sample": "power", "counter": "counter"}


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
    format: str | None = None,
    encoding: str | None = None,
    interval: float | str | timedelta | None = None,
    time_unit: str | None = None,
    volts: float | str | None = None,
) -> PowerLog:
    """Read a meter's log. Where the file is ambiguous, a `PowerLogError` names the option to give.

    Args:
        column: The column of power or energy: its name or its number from 0, or ``"V*A"``.
        unit: Its unit, such as ``"mW"``, ``"kWh"`` or ``"uA"``.
        timezone: The zone of times that carry none; this machine's by default.
        dayfirst: Whether 01-06-2024 is the first of June.
        offset: Seconds to add to the log's times.
        max_gap: The longest gap to bridge, in seconds; five of the log's intervals by default.
        kind: For energy, whether it is a ``"counter"`` or that of each ``"interval"``.
        decimal: The decimal mark.
        time_column: The column of times.
        origin: The date of the first row in a log of times of day, or the zero of elapsed times.
        where: Keep only the rows with these cells, such as ``{"index": 0}``. The value ``"*"``
            adds up the devices that the column names, and ``"?"`` ignores the column.
        format: The tool that wrote it, or ``"table"``, where it is not recognised rightly.
        encoding: Such as ``"cp1252"``, for a file that is not UTF-8 and has no byte-order mark.
        interval: The seconds between rows, for a tool that writes no times.
        time_unit: Of times that are plain numbers, such as ``"ms"``.
        volts: The supply's voltage, for a log of current alone.
    """
    given = dict(locals())
    return read_log(Path(given.pop("path")), parse_log_options(given))


def read_log(path: Path, options: LogOptions) -> PowerLog:
    with opened(path, options.encoding) as file:
        known = format_of(file, options)
        found = read_known(known, file, options) if known else Parser(file, options).read(file)
        timeline, notes, rows = found.timeline, found.notes, len(found.times)
        _check_enough(found, options)
        anchor = timeline.settle(found.times)
        show = partial(show_time, anchor=anchor, zone=timeline.zone)
        curves = []
        for own in map(found.of_rows, found.devices) if found.devices else [found]:
            _check_enough(own, options)
            if known and own.lengths is not None:
                curves.append(_of_spans(own, known, options))
            else:
                curves.append(_of_moments(own, known, options, show))
        curve = added(curves) if found.devices else curves[0]
    kind = _KINDS.get(curve.meaning, "interval")
    kind = "counter" if known and known.sums_its_runs else kind
    if found.devices:
        text = f"{len(curves)} devices are added up, over the time for which all have rows"
        notes.append(CodedWarning(text, "devices-added"))
    if found.skipped:
        text = f"{found.skipped:,} lines below the header hold no valid sample"
        notes.append(
            CodedWarning(f"{text}, first line {found.first_skipped_line}", "lines-skipped")
        )
    return PowerLog(
        path, found.column, timeline.name, found.unit, kind, anchor, timeline.zone, rows,
        found.skipped, curve.interval, curve.max_gap, curve.gaps, list(dict.fromkeys(notes)),
        curve.times, curve.joules, curve.watts, timeline.zone_is_known,
        known.name if known else TABLE, curve.meaning, known.provenance if known else "measured",
    )  # fmt: skip


def _gaps(
    options: LogOptions,
    times: "array[float]",
    steps: "array[float]",
    interval: float,
    holes: list[tuple[float, float]] | None = None,
) -> tuple[float, list[Gap]]:
    """The longest gap to bridge, and the gaps. A log that tells its own `holes` has no others."""
    if holes is None:
        max_gap = _BRIDGED_INTERVALS * interval if options.max_gap is None else options.max_gap
        shortest = min(max_gap + 1e-5, series.LATE * interval)
        late = compress(count(), map(float(shortest).__lt__, steps))
        holes = [(times[row], times[row + 1]) for row in late]
    else:
        max_gap = options.max_gap or 0.0
    return max_gap, [Gap(start, end, end - start <= max_gap + 1e-5) for start, end in holes]


def _check_enough(found: Samples, options: LogOptions) -> None:
    if (rows := len(found.times)) < (1 if found.lengths is not None else 2):
        skipped = f"; line {found.first_skipped_line} is none: negative values and text are not"
        raise PowerLogError(
            f"column {found.column!r} holds {'one sample' if rows else 'no sample'}, and energy "
            "needs two"
            + "; check where= (--where)" * bool(options.where)
            + skipped * bool(found.skipped)
        )


def _of_spans(found: Samples, known: Format, options: LogOptions) -> Curve:
    assert found.lengths is not None and found.lines is not None
    lengths, values = found.lengths, found.values
    amounts = map(operator.mul, values, lengths) if found.meaning == "mean" else values
    try:
        times, joules, holes = series.from_spans(found.times, amounts, lengths, known.slack_seconds)
    except series.Overlap as overlap:
        line = found.lines[overlap.args[0]]
        raise PowerLogError(
            f"line {line} begins before the row above it has ended. {known.on_overlap}"
        ) from None
    if holes and known.sums_its_runs:
        text = "nothing was measured between its runs, so a window over several is their sum"
        found.notes.append(CodedWarning(text, "runs-summed"))
    interval = series.usual_interval(lengths)
    gaps = _gaps(options, times, lengths, interval, holes)
    return Curve(found.meaning, times, joules, None, interval, *gaps)


def _of_moments(
    found: Samples, known: Format | None, options: LogOptions, show: order.Show
) -> Curve:
    times, values, notes, meaning = found.times, found.values, found.notes, found.meaning
    steps = order.put_in_order(times, values, show, notes, found.timeline.follows_summer_time)
    may_be_mixed = not known or (known.devices and meaning == "sample")
    if may_be_mixed and ANY not in options.where.values():
        check_unlabelled(found.column, steps, values)
    if not known and meaning == "amount":
        meaning = meaning_of_energy(values, found.column, options, notes)
    unread = None
    if known and known.reports_changes and meaning == "counter":
        unread = series.drop_unknown(times, values)
        _check_enough(found, options)
        steps = series.steps_of(times)
    if meaning == "amount" and not min(steps):
        order.one_amount_a_moment(times, values, show, notes)
        steps = series.steps_of(times)
    if meaning == "held":
        joules, holes = series.from_states(times, values)
        interval = series.usual_interval(steps)
        return Curve(
            meaning, times, joules, None, interval, *_gaps(options, times, steps, interval, holes)
        )
    steps = order.spread_shared_times(times, steps, notes, bool(known and known.whole_seconds))
    interval = series.usual_interval(steps)
    if meaning in ("sample", "mean"):
        gaps = _gaps(options, times, steps, interval)
        if meaning == "sample":
            return Curve(meaning, times, series.from_power(steps, values), values, interval, *gaps)
        joules = series.from_steps(steps, islice(values, 1, None))
        return Curve(meaning, times, joules, None, interval, *gaps)
    if meaning == "counter":
        times, joules = series.from_counter(times, values, notes)
    elif known:  # the first row's interval began at an unknown time
        joules = array("d", accumulate(islice(values, 1, None), initial=0.0))
    else:
        at_start = bool(re.search("start|from|begin", found.timeline.name, re.IGNORECASE))
        text = f"each row's time is read as the {'start' if at_start else 'end'} of its interval"
        notes.append(CodedWarning(text, "interval-edge-assumed"))
        times, joules = series.from_intervals(times, values, interval, at_start)
    gaps = _gaps(options, times, series.steps_of(times), interval, unread)
    return Curve(meaning, times, joules, None, interval, *gaps)
