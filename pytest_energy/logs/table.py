"""Finding the table in a log: its delimiter, its header and its first row."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from ..errors import PowerLogError
from .numbers import split_number
from .stamps import shape_of

_HEAD_BYTES = 2**16
_HEAD_CHARACTERS = 2**20
_HEAD_LINES = 500
_BLOCK_CHARACTERS = 2**15
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "cp932"]
_UNIT_CELL = re.compile(r"[\[(].*[\])]|[kmMµμu]?(?:W|Wh|J|V|A|VA|s|Hz)|%|-?")

Row = list[str]


def open_text(path: Path) -> TextIO:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).rstrip(bytes(range(128, 256)))  # not half a character
    if not (match := from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0).best()):
        raise PowerLogError("it is not text; save it as CSV")
    encoding = "utf_8_sig" if match.encoding in ("utf_8", "ascii") else match.encoding
    return path.open(encoding=encoding, errors="replace")


def split_rows(text: str, delimiter: str) -> list[Row]:
    lines = io.StringIO(text.replace("\0", ""))
    try:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t"))
    except csv.Error as error:
        raise PowerLogError(f"it is not a table ({error})") from None


def _shape(cell: str) -> str | None:
    return shape_of(cell) or ("number" if split_number(cell) else None)


@dataclass(frozen=True)
class LogTable:
    """How the rows and columns of a log file are laid out."""

    delimiter: str
    names: list[str]
    """Empty text for a column that has none."""
    shapes: list[str | None]
    """Of each column: datetime, date, time, number, or None for text."""
    sample: list[Row]
    lines_above: int
    keyed: bool
    """Whether each row names its own values, as in ``Time,...,Watts,...``."""

    def cells(self, index: int) -> list[str]:
        return [row[index] for row in self.sample]

    def label(self, index: int) -> str:
        name = self.names[index]
        return repr(name) if name and self.names.count(name) == 1 else f"{index} {name}".strip()

    def labels(self, indices: Sequence[int] | None = None) -> str:
        every = [i for i in range(len(self.shapes)) if not self.keyed or i % 2]
        return ", ".join(map(self.label, every if indices is None else indices))

    def find(self, wanted: str | int) -> int:
        """A column by its name, with or without the unit, or by its number from 0."""
        text = str(wanted).strip()
        plain = [name.casefold() for name in self.names]
        bare = [re.sub(r"\s*[\[(].*", "", name) for name in plain]
        for names, name in ((self.names, text), (plain, text.casefold()), (bare, text.casefold())):
            found = [index for index, other in enumerate(names) if other == name]
            if isinstance(wanted, str) and found and (len(found) == 1 or self.keyed):
                return found[0]
        if text.isdecimal() and int(text) < len(self.shapes):
            return int(text)
        raise PowerLogError(f"{wanted!r} is not one of its columns, which are {self.labels()}")

    def fitting(self, rows: list[Row]) -> list[Row]:
        """Without the rows that lack fields, in which a column could hold its neighbour's value."""
        width, widest = len(self.shapes), len(self.names)
        if set(map(len, rows)) == {width}:
            return rows
        return [row for row in rows if len(row) >= width and not any(row[widest:])]

    def blocks(self, file: TextIO) -> Iterator[tuple[list[Row], int]]:
        """Rows, and the number of lines with text that they came from."""
        file.seek(0)
        for _ in range(self.lines_above):
            file.readline()
        while text := file.read(_BLOCK_CHARACTERS):
            text += file.readline(_HEAD_CHARACTERS)
            rows, lines = self.parse(text)
            if rows and not text.endswith("\n") and self._is_cut(rows[-1][-1]):
                rows.pop()
            yield rows, lines

    def _is_cut(self, cell: str) -> bool:
        """Whether the file's last cell lacks decimals that all the others of its column have."""
        ends = [
            re.search(r"(?:[.,]\d*)?\D*$", c.rstrip()[-64:]) for c in (cell, *self.cells(-1)[:-1])
        ]
        own, *others = (len(end[0]) if end else 0 for end in ends)
        return self.shapes[-1] == "number" and len(others) > 4 and own < min(others) == max(others)

    def parse(self, text: str) -> tuple[list[Row], int]:
        rows = split_rows(text, self.delimiter)
        if len(rows) < text.count("\n") and any(
            self.delimiter in cell.partition("\n")[2] for row in rows for cell in row
        ):
            # A quotation mark that never closes has swallowed the lines after it.
            rows = [row for line in text.split("\n") for row in split_rows(line, self.delimiter)]
        fitting = self.fitting(rows)
        blank = 0 if fitting is rows else sum(not "".join(row).strip() for row in rows)
        return fitting, len(rows) - blank


def _trimmed(row: Row) -> Row:
    while row and not row[-1].strip():
        row = row[:-1]
    return row


def _data_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows of the commonest width among those with a time and a number, or two numbers."""
    found = [row for row in rows if len(list(islice(filter(None, map(_shape, row)), 2))) == 2]
    widths = Counter(map(len, found))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return [row for row in found if len(row) == width]


def _header(above: Sequence[Row], width: int) -> Row:
    rows = [[cell.strip() for cell in row] for row in above if len(_trimmed(row)) > 1][-2:]
    if (
        len(rows) == 2
        and sum(bool(_UNIT_CELL.fullmatch(c)) for c in rows[1]) > len(rows[1]) / 2 - 1
    ):
        units = [cell.strip("[]()") for cell in rows[1]] + [""] * len(rows[0])
        if len(rows[0]) >= width and any(_UNIT_CELL.fullmatch(cell) for cell in rows[1] if cell):
            return [f"{n} [{u}]" if u else n for n, u in zip(rows[0], units, strict=False)]
    if not rows or any(shape_of(cell) for cell in rows[-1]):
        return []
    return [rows[-1][0].lstrip("# "), *rows[-1][1:]]


def find_table(file: TextIO) -> LogTable:
    lines = file.read(_HEAD_CHARACTERS).split("\n", _HEAD_LINES)[:_HEAD_LINES]
    for index in range(len(lines) - 1):
        if lines[index].count('"') % 2 and lines[index + 1].count('"') % 2:  # a break in a cell
            lines[index : index + 2] = f"{lines[index]} {lines[index + 1]}", ""
    splits = {d: [(split_rows(line[:8192], d) or [[]])[0] for line in lines] for d in "\t;,"}
    samples = {delimiter: _data_rows(rows) for delimiter, rows in splits.items()}
    delimiter = max(samples, key=lambda d: len(samples[d]))
    rows, sample = splits[delimiter], samples[delimiter]
    if not sample:
        raise PowerLogError(
            f"no row with a time and a number, set apart by commas, semicolons or tabs, is in its "
            f"first {_HEAD_LINES} lines"
            if any(lines)
            else "it is empty"
        )
    shapes = []
    for cells in zip(*sample, strict=True):
        counts = Counter(map(_shape, cells))
        # A meter may say "n/a" for hours, so the other cells decide.
        shape = max(counts, key=lambda s: counts[s] if s else len(cells) / 10)
        shapes.append(shape)
    anchor = next((i for i, shape in enumerate(shapes) if shape and shape != "number"), None)
    anchor = shapes.index("number") if anchor is None and "number" in shapes else anchor or 0

    def is_data(row: Row) -> bool:
        return len(row) == len(shapes) and _shape(row[anchor]) in (shapes[anchor], "date")

    sample = list(filter(is_data, sample)) or sample
    first = rows.index(sample[0])
    while first and (is_data(rows[first - 1]) or _is_torn(rows[first - 1], anchor, shapes[anchor])):
        first -= 1
    used = max(len(_trimmed(row)) for row in sample)
    keys = list(zip(*sample, strict=True))[:used:2]
    keyed = used > 3 and not any(shapes[:4:2]) and all(len(set(key)) == 1 for key in keys[:2])
    if keyed:
        names = [sample[0][i - 1].strip() if i % 2 else "" for i in range(len(shapes))]
    elif len(names := _header(rows[:first], used)) < used:
        if any(re.search(r"power|watt|energy|\bk?Wh?\b", name, re.I) for name in names[1:]):
            raise PowerLogError(
                f"its header has {len(names)} columns and its rows have {used}. If commas are both "
                "delimiter and decimal mark, save it with semicolons"
            )
        names = []
    return LogTable(
        delimiter, names + [""] * (len(shapes) - len(names)), shapes, sample, first, keyed
    )


def _is_torn(row: Row, anchor: int, shape: str | None) -> bool:
    return len(row) > anchor and shape is not None and _shape(row[anchor]) == shape
