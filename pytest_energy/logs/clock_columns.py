"""Which of a table's columns hold the time."""

import math
import re
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import lru_cache
from itertools import pairwise

from ..errors import PowerLogError
from .cells import Row
from .numbers import find_mark
from .options import LogOptions
from .table import LogTable
from .timeline import SERIAL_OF_EPOCH, SERIAL_RANGE, Hints, epoch_scale
from .units import words_of
from .zones import ABBREVIATION, DAY, EPOCH

_TIME = re.compile(
    r"time|date|stamp|epoch|unix|elapsed|zeit|datum|tijd|heure|fecha|hora|^(?:t|ts|utc|s|ms)\b"
    r"|^(?:milli|sec|minute|hour)"
)
_DATE = re.compile(r"(?:\w+ )?(?:date|datum|fecha)")
_DATE_NUMBER = re.compile(r"\s*(?:(\d{5})|(20\d\d)([01]\d)([0-3]\d))(?:[.,]0*)?\s*")
_MIDNIGHT = re.compile(r"[ T](?:0?0:00(?::00(?:\.0+)?)?|12:00(?::00)? AM)\s*$")
_SHARE_OF_A_DAY = re.compile(r"\s*(?:0|0?[.,]\d+|\d(?:[.,]\d+)?[eE]-\d+)\s*")
_ZONE = re.compile(
    rf"\s*(?:{ABBREVIATION}|UTC|GMT|(?:UTC|GMT)[-+]\d\d?|(?:UTC|GMT)?[-+]\d\d:\d\d)\s*"
)
_MILLISECONDS = re.compile(r"(?:time )?(?:ms|msecs?|millis?|milli ?sec\w*)")


@lru_cache(maxsize=64)
def _as_date(cell: str) -> str:
    """A date that a spreadsheet keeps as 45355 or with a midnight, or a logger as 20240304."""
    if not (match := _DATE_NUMBER.fullmatch(cell)):
        return _MIDNIGHT.sub("", cell)
    if not match[1]:
        return "-".join(match.groups()[1:])
    if not SERIAL_RANGE[0] < int(match[1]) < SERIAL_RANGE[1]:
        return cell
    return (EPOCH + timedelta(days=int(match[1]) - SERIAL_OF_EPOCH)).date().isoformat()


def _as_time(cell: str) -> str:
    """A time that a spreadsheet keeps as a share of the day."""
    if not _SHARE_OF_A_DAY.fullmatch(cell):
        return cell
    minutes, seconds = divmod(round(float(cell.replace(",", ".")) * DAY, 2), 60)
    return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:05.2f}"


@dataclass(frozen=True)
class ClockColumns:
    """The columns of a table that together give a row's time."""

    name: str
    main: tuple[int, ...]
    """One column, or a date and a time of day."""
    milliseconds: int | None = None
    zone: int | None = None
    is_respelled: bool = False
    """Whether the date or the time of day is not written as one."""

    @property
    def indices(self) -> tuple[int, ...]:
        return (*self.main, *(i for i in (self.milliseconds, self.zone) if i is not None))

    def cells(self, rows: list[Row]) -> list[str]:
        first, last = self.main[0], self.main[-1]
        if first == last:
            cells = [row[first] for row in rows]
        elif self.is_respelled:
            cells = [f"{_as_date(row[first])} {_as_time(row[last])}" for row in rows]
        else:
            cells = [f"{row[first]} {row[last]}" for row in rows]
        if self.zone is None:
            return cells
        return [f"{cell} {row[self.zone]}" for cell, row in zip(cells, rows, strict=True)]

    def refined(self, seconds: list[float], rows: list[Row]) -> list[float]:
        if (index := self.milliseconds) is None:
            return seconds
        return [
            whole + int(cell) / 1000 if _is_thousandths(cell := row[index]) else math.nan
            for whole, row in zip(seconds, rows, strict=True)
        ]

    def hints(self, table: LogTable) -> Hints:
        is_number = len(self.main) == 1 and table.shapes[self.main[0]] == "number"
        cells = (cell for row in table.sample for cell in row) if is_number else ()
        # PTDaemon's own format has the month first.
        is_ptdaemon = (
            table.keyed and "Watts" in table.names and "-" in table.sample[0][self.main[0]]
        )
        mark = table.mark or find_mark(cells)
        return Hints(is_number, mark, table.delimiter, False if is_ptdaemon else None)


def _is_thousandths(cell: str) -> bool:
    return cell.strip().isdecimal() and len(cell.strip()) <= 3


def _keeps_one_way(table: LogTable, index: int) -> bool:
    """As times do, and a count of nanoseconds that happens to look like a date does not."""
    values = [float(match[0]) for c in table.cells(index) if (match := re.match(r"\s*\d+", c))]
    ups, downs = (sum(a < b for a, b in pairwise(v)) for v in (values, values[::-1]))
    return min(ups, downs) <= len(values) / 10


def _dates_in_disguise(table: LogTable) -> list[int]:
    """The columns whose cells `_as_date` turns into dates."""
    called_so = [
        index
        for index in table.having("number")
        if _DATE.fullmatch(name := words_of(table.names[index]).lower())
        or name in ("day", "yyyymmdd")
        or not (index or name)
    ]
    return [
        index
        for index in (*called_so, *table.having("datetime"))
        if all(_as_date(cell) != cell for cell in table.cells(index))
    ]


def _check_no_date_is_left(table: LogTable, time: int) -> None:
    for index, name in enumerate(table.names[: len(table.shapes)]):
        cell = table.cells(index)[0].strip()
        if index != time and cell and _DATE.fullmatch(words_of(name).lower()):
            raise PowerLogError(
                f"{cell!r} in column {table.label(index)} is not understood as a date: write it as "
                f"2024-06-01, or do without dates with time_column={table.label(time)} "
                "(--time-column)"
            )


def _main_columns(table: LogTable, options: LogOptions, numeric: list[int]) -> tuple[int, ...]:
    def having(shape: str) -> list[int]:
        found = table.having(shape)
        return [index for index in found if len(set(table.cells(index))) > 1] or found

    named = [i for i in numeric if _TIME.search(words_of(table.names[i]).lower())]
    dates, times, disguised = having("date"), having("time"), _dates_in_disguise(table)
    if (dates or disguised) and not times:
        shares = (i for i in named if all(map(_SHARE_OF_A_DAY.fullmatch, table.cells(i))))
        times = [i for i in shares if words_of(table.names[i]).lower() in ("time", "zeit", "tijd")]
    dates = dates or (disguised if times else [])
    if options.time_column is not None:
        index = table.find(options.time_column)
        if not table.shapes[index]:
            raise PowerLogError(f"column {table.label(index)} holds no dates, times or numbers")
        is_time = table.shapes[index] == "time" or index in times
        return (dates[0], index) if is_time and dates else (index,)
    unnamed = [] if any(table.names) else [i for i in numeric if _keeps_one_way(table, i)]
    epochs = [i for i in named or unnamed if epoch_scale(table.cells(i))]
    moments = [index for index in having("datetime") if index not in dates]
    first = [0] if 0 in unnamed else []
    for found in (moments, times if dates else [], epochs, times, dates, named, first):
        if len(found) > 1:
            raise PowerLogError(
                f"several columns could be the time: {table.labels(found)}. "
                "Choose one with time_column= (--time-column)"
            )
        if found:
            if found == times and not dates:
                _check_no_date_is_left(table, found[0])
            return (dates[0], found[0]) if dates and found == times else (found[0],)
    raise PowerLogError(
        f"it has no column of times; its columns are {table.labels()}. "
        "If one of them is, name it with time_column= (--time-column)"
    )


def find_clock(table: LogTable, options: LogOptions) -> ClockColumns:
    numeric = table.having("number")
    fractions = [
        index
        for index in numeric
        if index
        and _MILLISECONDS.fullmatch(words_of(table.names[index]).lower())
        and all(map(_is_thousandths, table.cells(index)))
    ]
    try:
        main = _main_columns(table, options, [i for i in numeric if i not in fractions])
    except PowerLogError:
        main = _main_columns(table, options, numeric)
    clock = ClockColumns(" + ".join(table.names[index] or str(index) for index in main), main)
    shapes = [table.shapes[index] for index in main]
    clock = replace(clock, is_respelled=len(main) == 2 and shapes != ["date", "time"])
    cells = clock.cells(table.sample)
    zones = [i for i in table.having(None) if all(map(_ZONE.fullmatch, table.cells(i)))]
    if (
        zones
        and re.search(r":\d\d(?:[.,]\d+)?(?: ?[AP]M)?\s*$", cells[0])
        and not re.search(r":.*[-+]", cells[0])
    ):
        clock = replace(clock, zone=zones[0])
    if len(fractions) != 1 or fractions[0] in main or any(re.search(r"[.,]\d+$", c) for c in cells):
        return clock
    # A column of latencies has the same name, but does not rise within each second.
    moments = zip(cells, map(int, table.cells(fractions[0])), strict=True)
    rises = {a[1] < b[1] for a, b in pairwise(moments) if a[0] == b[0] and a[1] != b[1]}
    return replace(clock, milliseconds=fractions[0]) if len(rises) < 2 else clock
