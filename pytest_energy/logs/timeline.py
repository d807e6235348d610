"""Which columns hold the time, and what moments they stand for."""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta, timezone, tzinfo
from itertools import pairwise
from typing import Literal

from ..errors import PowerLogError
from ..warning import CodedWarning
from .columns import words_of
from .numbers import Numbers, find_mark
from .options import LogOptions
from .stamps import Stamps, find_order, speller
from .table import LogTable, Row
from .zones import DAY, EPOCH, localize, to_epoch

Anchor = Literal["date", "time of day", "elapsed"]
"""How much a log tells of when it was written."""

_TIME = re.compile(
    r"time|date|stamp|epoch|unix|elapsed|zeit|datum|tijd|heure|fecha|hora|^(?:t|ts|utc|s|ms)\b"
    r"|^(?:milli|sec|minute|hour)"
)
_TIME_UNITS = (
    (r"\b(?:ns|nsecs?|nanos\w*)\b", 1e-9), (r"\b(?:[uµμ]s(?:ecs?)?|micros\w*)\b", 1e-6),
    (r"\b(?:ms|msecs?|millis\w*)\b", 1e-3), (r"\b(?:s|secs?|seconds?)\b", 1.0),
    (r"\b(?:mins?|minutes?)\b", 60.0), (r"\b(?:h|hrs?|hours?)\b", 3600.0), (r"\bdays\b", DAY),
)  # fmt: skip
_EPOCH_RANGE = (9e8, 4.2e9)
_SHORT_YEAR = re.compile(r"\W*((?:1[3-9]|[23]\d)[-/][01]\d[-/]([0-2]\d|3[01]))(?!\d)")
_SERIAL_RANGE = (36526, 73051)
_SERIAL_OF_EPOCH = 25569


def _numbers(table: LogTable, index: int, mark: str | None) -> Numbers:
    cells = table.cells(index)
    return Numbers(find_mark(cells) or mark, table.delimiter, {"s": 1.0})


def _epoch_scale(cells: Sequence[str]) -> float | None:
    digits = re.match(r"\d*", cells[len(cells) // 2].strip())
    value = float(digits[0] or 0) if digits else 0
    scales = (1.0, 1e-3, 1e-6, 1e-9)
    return next((s for s in scales if _EPOCH_RANGE[0] < value * s < _EPOCH_RANGE[1]), None)


def _choose(table: LogTable, options: LogOptions) -> tuple[int, ...]:
    def having(shape: str) -> list[int]:
        found = [index for index, other in enumerate(table.shapes) if other == shape]
        return [index for index in found if len(set(table.cells(index))) > 1] or found

    dates = having("date")
    if options.time_column is not None:
        index = table.find(options.time_column)
        if not table.shapes[index]:
            raise PowerLogError(f"column {table.label(index)} holds no dates, times or numbers")
        return (dates[0], index) if table.shapes[index] == "time" and dates else (index,)
    numeric = [index for index, shape in enumerate(table.shapes) if shape == "number"]
    named = [i for i in numeric if _TIME.search(words_of(table.names[i]).lower())]
    unnamed = [] if any(table.names) else numeric
    epochs = [i for i in named or unnamed if _epoch_scale(table.cells(i))]
    times = having("time")
    ranked = (having("datetime"), times * bool(dates), epochs, times, dates, named)
    for found in (*ranked, [0] * (0 in unnamed)):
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


class Timeline:
    def __init__(
        self,
        table: LogTable,
        options: LogOptions,
        every_row: Iterable[list[Row]],
        notes: list[CodedWarning],
    ) -> None:
        """`every_row` is read only as far as it takes to tell the day from the month."""
        self.indices = _choose(table, options)
        self.name = " + ".join(table.names[index] or str(index) for index in self.indices)
        self.anchor: Anchor = "date"
        self._options = options
        self._stamps: Stamps | None = None
        self._wall = True
        self._read: Callable[[Sequence[str]], list[float]]
        if table.shapes[self.indices[0]] == "number":
            self._read = self._from_numbers(table, notes)
            return
        dayfirst = options.dayfirst
        if dayfirst is None and table.shapes[self.indices[0]] != "time":
            dayfirst = self._order(table, every_row, notes)
        self._read = self._stamps = Stamps(self._cells(table.sample), bool(dayfirst))
        self._wall = not self._stamps.zoned
        if not self._stamps.dated:
            self.anchor = "time of day"
            if all(cell.count(":") == 1 for cell in self._cells(table.sample)):
                text = f"column {self.name!r} is read as hours and minutes"
                notes.append(CodedWarning(text, "time-format-assumed"))
        elif short := _SHORT_YEAR.match(self._cells(table.sample)[0]):
            text = f"{short[1]} is read with the year last, as 20{short[2]}"
            notes.append(CodedWarning(text, "date-order-assumed"))

    def _cells(self, rows: list[Row]) -> list[str]:
        first, last = self.indices[0], self.indices[-1]
        if first == last:
            return [row[first] for row in rows]
        return [f"{row[first]} {row[last]}" for row in rows]

    def _order(
        self, table: LogTable, every_row: Iterable[list[Row]], notes: list[CodedWarning]
    ) -> bool:
        spell = speller(self._cells(table.sample))

        def cells() -> Iterator[str]:
            for rows in every_row:
                yield from spell(self._cells(rows))

        if isinstance(found := find_order(cells()), bool):
            return found
        if table.keyed and "Watts" in table.names and "-" in found:
            return False  # PTDaemon's own format
        if "." in found:
            text = f"{found} is read with the day first, as dates with dots have it"
            notes.append(CodedWarning(text, "date-order-assumed"))
            return True
        raise PowerLogError(
            f"the date {found} may have the day or the month first, and no row tells which: "
            "give dayfirst=True or dayfirst=False (--dayfirst, --monthfirst)"
        )

    def _from_numbers(
        self, table: LogTable, notes: list[CodedWarning]
    ) -> Callable[[Sequence[str]], list[float]]:
        index = self.indices[0]
        mark = self._options.decimal or find_mark(cell for row in table.sample for cell in row)
        numbers, cells = _numbers(table, index, mark), table.cells(index)
        name = words_of(table.names[index]).lower()
        unit = next((scale for words, scale in _TIME_UNITS if re.search(words, name)), None)
        values = [value for value in numbers(cells) if math.isfinite(value)]
        serial = all(_SERIAL_RANGE[0] < value < _SERIAL_RANGE[1] for value in values)
        # Milliseconds since boot look like epoch seconds after eleven days.
        if (scale := _epoch_scale(cells)) and scale <= (unit or scale):
            self._wall, (low, high) = False, _EPOCH_RANGE
        elif (
            serial
            and unit in (None, DAY)
            and ("dat" in name or any(len(cell) > 9 for cell in cells))
        ):
            text = f"column {table.label(index)} is read as a spreadsheet's day numbers"
            notes.append(CodedWarning(text, "time-format-assumed"))
            return lambda cells: [
                round((day - _SERIAL_OF_EPOCH) * DAY, 2) if 3e4 < day < 8e4 else math.nan
                for day in numbers(cells)
            ]
        else:
            if len(set(values)) < 2 or sum(a > b for a, b in pairwise(values)) > len(values) / 10:
                raise PowerLogError(f"column {table.label(index)} does not rise, as times would")
            if not unit:
                text = f"column {table.label(index)} is read as elapsed seconds"
                notes.append(CodedWarning(text, "time-format-assumed"))
            self.anchor, self._wall, scale, low, high = "elapsed", False, unit or 1.0, -1e9, 1e9
        return lambda cells: [
            seconds if low < (seconds := value * scale) < high else math.nan
            for value in numbers(cells)
        ]

    def read(self, rows: list[Row]) -> list[float]:
        return self._read(self._cells(rows))

    @property
    def zone(self) -> tzinfo | None:
        offsets = self._stamps.offsets if self._stamps else set()
        if self._options.timezone or len(offsets) != 1:
            return self._options.timezone
        return timezone(timedelta(seconds=next(iter(offsets))))

    @property
    def zone_is_known(self) -> bool:
        """False where the rows' own offset changes, and no zone was given to say when."""
        return bool(self.zone or not self._stamps or len(self._stamps.offsets) < 2)

    def settle(self, times: "array[float]", previous: float | None = None) -> Anchor:
        """Turn what `read` gave into seconds since the epoch, where the log has dates."""
        origin, shift, anchor = self._options.origin, self._options.offset, self.anchor
        if anchor == "time of day":
            _unroll(times)
        if origin and anchor != "date":
            day = (origin.toordinal() - EPOCH.toordinal()) * DAY
            _add(times, to_epoch(origin, self.zone) if anchor == "elapsed" else day)
            anchor = "date"
        if self._wall and anchor == "date":
            localize(times, self.zone, None if previous is None else previous - shift)
        elif not self._wall and anchor == "time of day":
            _add(times, max(self._stamps.offsets) if self._stamps else 0)
        _add(times, shift)
        return anchor


def _add(times: "array[float]", seconds: float) -> None:
    for first in range(0, len(times) if seconds else 0, 2**16):
        part = slice(first, first + 2**16)
        times[part] = array("d", [time + seconds for time in times[part]])


def _unroll(times: "array[float]") -> None:
    """A time of day that jumps by over half a day has passed midnight."""
    head = [b - a for a, b in pairwise(times[:200]) if a != b]
    direction = 1 if 2 * sum(step > 0 for step in head) >= len(head) else -1
    days, previous = 0, times[0]
    for index, time in enumerate(times):
        if (time - previous) * direction < -DAY / 2:
            days += direction
        previous = time
        if days:
            times[index] = time + days * DAY
    _add(times, -min(0, days) * DAY)
