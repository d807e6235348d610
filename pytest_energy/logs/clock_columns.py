"""Which of a table's columns hold the time."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

from ..errors import PowerLogError
from .cells import Row
from .numbers import find_mark
from .options import LogOptions
from .table import LogTable
from .timeline import Hints, epoch_scale
from .units import words_of

_TIME = re.compile(
    r"time|date|stamp|epoch|unix|elapsed|zeit|datum|tijd|heure|fecha|hora|^(?:t|ts|utc|s|ms)\b"
    r"|^(?:milli|sec|minute|hour)"
)
_MILLISECONDS = re.compile(r"(?:time )?(?:ms|msecs?|millis?|milli ?sec\w*)")


@dataclass(frozen=True)
class ClockColumns:
    """The columns of a table that together give a row's time."""

    name: str
    main: tuple[int, ...]
    """One column, or a date and a time of day."""
    milliseconds: int | None = None

    @property
    def indices(self) -> tuple[int, ...]:
        return self.main if self.milliseconds is None else (*self.main, self.milliseconds)

    def cells(self, rows: list[Row]) -> list[str]:
        first, last = self.main[0], self.main[-1]
        if first == last:
            return [row[first] for row in rows]
        return [f"{row[first]} {row[last]}" for row in rows]

    def refined(self, seconds: list[float], rows: list[Row]) -> list[float]:
        if (index := self.milliseconds) is None:
            return seconds
        return [
            whole + int(cell) / 1000 if _is_thousandths(cell := row[index]) else math.nan
            for whole, row in zip(seconds, rows, strict=True)
        ]

    def hints(self, table: LogTable) -> Hints:
        is_number = table.shapes[self.main[0]] == "number"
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


def _main_columns(table: LogTable, options: LogOptions, numeric: list[int]) -> tuple[int, ...]:
    def having(shape: str) -> list[int]:
        found = table.having(shape)
        return [index for index in found if len(set(table.cells(index))) > 1] or found

    dates = having("date")
    if options.time_column is not None:
        index = table.find(options.time_column)
        if not table.shapes[index]:
            raise PowerLogError(f"column {table.label(index)} holds no dates, times or numbers")
        return (dates[0], index) if table.shapes[index] == "time" and dates else (index,)
    named = [i for i in numeric if _TIME.search(words_of(table.names[i]).lower())]
    unnamed = [] if any(table.names) else [i for i in numeric if _keeps_one_way(table, i)]
    epochs = [i for i in named or unnamed if epoch_scale(table.cells(i))]
    times = having("time")
    first = [0] if 0 in unnamed else []
    for found in (having("datetime"), times if dates else [], epochs, times, dates, named, first):
        if len(found) > 1:
            raise PowerLogError(
                f"several columns could be the time: {table.labels(found)}. "
                "Choose one with time_column= (--time-column)"
            )
        if found:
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
    cells = clock.cells(table.sample)
    if len(fractions) != 1 or fractions[0] in main or any(re.search(r"[.,]\d+$", c) for c in cells):
        return clock
    # A column of latencies has the same name, but does not rise within each second.
    moments = zip(cells, map(int, table.cells(fractions[0])), strict=True)
    rises = {a[1] < b[1] for a, b in pairwise(moments) if a[0] == b[0] and a[1] != b[1]}
    return ClockColumns(clock.name, main, fractions[0]) if len(rises) < 2 else clock
