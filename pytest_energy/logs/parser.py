"""Rows to samples, once the columns have been understood."""

import contextlib
import math
from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TextIO

from ..errors import PowerLogError
from ..units import JOULES, WATTS
from ..warning import CodedWarning
from .columns import check_one_device, find_column
from .options import Kind, LogOptions
from .series import kind_of_energy
from .table import Row, find_table, open_text
from .timeline import Timeline

_HIGHEST = 1e30
"""Instruments log 9.9e37 for no data, and PTDaemon −1 and −2 for its errors."""


@contextlib.contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    """Errors in the block get the file's name."""
    try:
        with open_text(path) as file:
            yield file
    except PowerLogError as error:
        raise PowerLogError(f"{path}: {error}") from None
    except OSError as error:
        raise PowerLogError(f"{path} cannot be read: {error.strerror}") from error


class Parser:
    def __init__(self, file: TextIO, options: LogOptions) -> None:
        self.notes: list[CodedWarning] = []
        self.skipped = 0
        self.table = table = find_table(file)
        self._options = options
        self._where = [(table.find(name), text.strip()) for name, text in options.where.items()]
        every_row = (rows for rows, _ in table.blocks(file))
        self.timeline = Timeline(table, options, every_row, self.notes)
        check_one_device(table, self.timeline.indices, self._where)
        self.column = find_column(table, self.timeline.indices, options, self.notes)
        if options.kind and (options.kind == "power") != (self.column.unit in WATTS):
            raise PowerLogError(f"kind={options.kind!r} does not fit the unit {self.column.unit}")

    def samples(
        self, blocks: Iterable[tuple[list[Row], int]]
    ) -> tuple["array[float]", "array[float]"]:
        """Times as `Timeline.read` gives them, and watts or joules."""
        all_times, all_values = array("d"), array("d")
        index, scale = self.column.index, {**WATTS, **JOULES}[self.column.unit]
        for rows, lines in blocks:
            for column, text in self._where:
                lines -= len(rows)
                rows = [row for row in rows if row[column].strip() == text]
                lines += len(rows)
            times = self.timeline.read(rows)
            if not math.isfinite(sum(times)):
                self._check_headers(rows)
                blank = sum(not "".join(row).strip() for row in rows)
                rows = [row for row, time in zip(rows, times, strict=True) if math.isfinite(time)]
                times, lines = list(filter(math.isfinite, times)), lines - blank
            values = self.column.read([row[index] for row in rows]) if rows else []
            if values and not (sum(values) < _HIGHEST and min(values) >= 0):
                times = [t for t, value in zip(times, values, strict=True) if 0 <= value < _HIGHEST]
                values = [value for value in values if 0 <= value < _HIGHEST]
            self.skipped += max(0, lines - len(values))
            all_times.fromlist(times)
            all_values.fromlist(values if scale == 1 else [value * scale for value in values])
        return all_times, all_values

    def _check_headers(self, rows: list[Row]) -> None:
        """A logger that starts again writes its header again, perhaps with other columns."""
        index, names = self.column.index, self.table.names
        for row in rows if names[index] and not self.table.keyed else ():
            if names[index] in row and row[index].strip() != names[index]:
                raise PowerLogError(
                    f"a later header has {names[index]!r} in another column: split the file there"
                )

    def kind(self, values: "array[float]") -> Kind:
        if self.column.unit in WATTS:
            return "power"
        return self._options.kind or kind_of_energy(values, self.column.name, self.notes)
