"""The reader of plain tables: rows to samples, once the columns have been understood."""

import math
import sys
from array import array
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import TextIO

from ..errors import PowerLogError
from ..text.units import WATTS
from ..warning import CodedWarning
from .cells import Row
from .clock_columns import find_clock
from .columns import find_column
from .devices import ALL, ANY, DeviceWatch, names_quantities, side_by_side
from .options import LogOptions
from .order import find_restart
from .samples import Meaning, Samples
from .series import kind_of_energy
from .table import find_table
from .timeline import Timeline

_HIGHEST = 1e30
"""Instruments log 9.9e37 for no data, and PTDaemon −1 and −2 for its errors."""


class Parser:
    """The reader of one plain table, which turns its rows into samples."""

    def __init__(self, file: TextIO, options: LogOptions) -> None:
        self.notes: list[CodedWarning] = []
        self.skipped = 0
        self._options, table = options, find_table(file)
        where = {table.find(name): text.strip() for name, text in options.where.items()}
        self._where = {index: text for index, text in where.items() if text not in (ALL, ANY)}
        self._added = [
            index
            for index, text in where.items()
            if text == ALL and not names_quantities(table.names[index])
        ]
        self.table = table = replace(table, sample=self._chosen(table.sample) or table.sample)
        self._clock = clock = find_clock(table, options)
        every_cell = (
            c for _, text in table.blocks(file) for c in clock.cells(table.parse(text)[0])
        )
        sample = clock.cells(table.sample)
        self.timeline = Timeline(
            clock.name, sample, every_cell, clock.hints(table), options, self.notes
        )
        self.column = find_column(table, [*clock.indices, *where], options, self.notes)
        if options.kind and (options.kind == "power") != (self.column.unit in WATTS):
            raise PowerLogError(f"kind={options.kind!r} does not fit the unit {self.column.unit}")
        self._taken = {*clock.indices, *self.column.factors}
        self._taken |= {index for index, text in where.items() if text != ALL}

    def _chosen(self, rows: list[Row]) -> list[Row]:
        for index, text in self._where.items():
            rows = [row for row in rows if row[index].strip() == text]
        return rows

    def parse(self, text: str) -> tuple[list[float], list[float], list[Row]]:
        """The valid samples in some lines: their times, their watts or joules, and their rows."""
        every, lines = self.table.parse(text)
        rows = self._chosen(every)
        lines -= len(every) - len(rows)
        times = self._clock.refined(self.timeline.read(self._clock.cells(rows)), rows)
        if not math.isfinite(sum(times)):
            self._check_headers(rows)
            lines -= sum(not "".join(row).strip() for row in rows)
            rows = list(compress(rows, map(math.isfinite, times)))
            times = list(filter(math.isfinite, times))
        values = self.column.read(rows) if rows else []
        if values and not (sum(values) < _HIGHEST and min(values) >= 0):
            valid = [0 <= value < _HIGHEST for value in values]
            times, values = list(compress(times, valid)), list(compress(values, valid))
            rows = list(compress(rows, valid))
        self.skipped += max(0, lines - len(values))
        return times, values, rows

    def _check_headers(self, rows: list[Row]) -> None:
        """A logger that starts again writes its header again, perhaps with other columns."""
        for index in self.column.factors if not self.table.keyed else ():
            name = self.table.names[index]
            if name and any(name in row and row[index].strip() != name for row in rows):
                raise PowerLogError(
                    f"a later header has {name!r} in another column: split the file there"
                )
            for row in filter(self._is_header, rows):
                # A name may have gained its unit from a second row.
                if not name.startswith(other := row[index].strip()):
                    raise PowerLogError(
                        f"a later header has {other!r} in place of {name!r}: split the file there"
                    )

    def _is_header(self, row: Row) -> bool:
        index = self._clock.main[0]
        return self.table.names[index] == row[index].strip("# ") != ""

    def _first_bad_line(self, number: int, text: str, or_skipped: bool) -> int:
        """Lines are read in blocks for speed, so this reads one again, line by line."""
        before = self.skipped
        try:
            for offset, line in enumerate(text.splitlines(keepends=True)):
                try:
                    self.parse(line)
                except PowerLogError:
                    return number + offset
                if or_skipped and self.skipped > before:
                    return number + offset
            return number
        finally:
            self.skipped = before

    def _line_of(self, file: TextIO, row: int) -> int:
        """The line of a sample, found by reading the file again."""
        for number, text in self.table.blocks(file):
            if row >= (count := len(self.parse(text)[0])):
                row -= count
                continue
            for line_number, line in enumerate(text.split("\n"), number):
                if (row := row - len(self.parse(f"{line}\n")[0])) < 0:
                    return line_number
        return 0

    def _check_one_run(self, file: TextIO, times: "array[float]", rows: Sequence[int]) -> None:
        """Of all the samples, or of these `rows` among them."""
        own = array("d", map(times.__getitem__, rows)) if rows else times
        if self.timeline.anchor == "elapsed" and (row := find_restart(own)):
            raise PowerLogError(
                f"line {self._line_of(file, rows[row] if rows else row)} begins a new run, or "
                f"another device's rows: its elapsed time goes back from {own[row - 1]:g} s to "
                f"{own[row]:g} s. Split the file there"
            )

    def device_watch(self) -> DeviceWatch:
        """For rows that are read as they come, whose devices cannot be added up."""
        return DeviceWatch(self.table, self._taken, can_add=False)

    def read(self, file: TextIO) -> Samples:
        all_times, all_values, first_skipped = array("d"), array("d"), 0
        watch = DeviceWatch(self.table, {*self._taken, *self._added}, can_add=True)
        labels: list[str] = []
        for number, text in self.table.blocks(file):
            try:
                times, values, rows = self.parse(text)
            except PowerLogError as error:
                line = self._first_bad_line(number, text, or_skipped=False)
                raise PowerLogError(f"line {line}: {error}") from None
            if self.skipped and not first_skipped:
                first_skipped = self._first_bad_line(number, text, or_skipped=True)
            watch.see(rows)
            if self._added:
                labels += (
                    sys.intern("\t".join(row[i].strip() for i in self._added)) for row in rows
                )
            all_times.fromlist(times)
            all_values.fromlist(values)
        devices = side_by_side(labels, all_times)
        for own in devices or [[]]:
            watch.check(all_times, own or None)
            self._check_one_run(file, all_times, own)
        self.notes += [note for read in self.column.factors.values() for note in read.assumed]
        meaning: Meaning = "sample" if self.column.unit in WATTS else "amount"
        return Samples(
            self.column.name, self.column.unit, meaning, self.timeline, all_times, all_values,
            self.notes, self.skipped, first_skipped, devices=devices,
        )  # fmt: skip


def meaning_of_energy(
    values: "array[float]", name: str, options: LogOptions, notes: list[CodedWarning]
) -> Meaning:
    """A table does not say whether its energy is cumulative, so its values must, once in order."""
    return (
        "counter"
        if (options.kind or kind_of_energy(values, name, notes)) == "counter"
        else "amount"
    )
