"""Finding the table in a log: its delimiter, its header and its first row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TextIO

from ..errors import PowerLogError
from .cells import SPACES, Row, json_cells, json_rows, split_rows
from .numbers import split_number
from .stamps import shape_of
from .text import BOM

_HEAD_CHARACTERS = 2**20
_HEAD_LINES = 500
_BLOCK_CHARACTERS = 2**15
_JSON = "json"
_UNIT_CELL = re.compile(r"[\[(].*[\])]|[kmMµμu]?(?:W|Wh|J|V|A|VA|s|Hz)|%|-?")
_NAMES_POWER = re.compile(r"(?i)power|watt|energy|(?:\b|_)[kmuµμ]?(?:Wh?|J)\b")
_SHORT_NUMBER = re.compile(r"-?\d{1,9}(?:[.,]\d{1,9})?")
_RULE = re.compile(r"[-=+:|\s]*[-=]{3}[-=+:|\s]*")


def _shape(cell: str) -> str | None:
    if _SHORT_NUMBER.fullmatch(cell):  # most cells, in a table of hundreds of sensors
        return "number"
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
    keyed: bool = False
    """Whether each row names its own values, as in ``Time,...,Watts,...``."""

    @property
    def mark(self) -> str | None:
        """The decimal mark, where the kind of file settles it."""
        return "." if self.delimiter == _JSON else None

    def having(self, shape: str | None) -> list[int]:
        return [index for index, other in enumerate(self.shapes) if other == shape]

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

    def blocks(self, file: TextIO) -> Iterator[tuple[int, str]]:
        """Whole lines below the header, many at a time, with the number of the first."""
        file.seek(0)
        for _ in range(self.lines_above):
            file.readline()
        number = self.lines_above + 1
        while text := file.read(_BLOCK_CHARACTERS):
            text += file.readline(_HEAD_CHARACTERS)
            yield number, text.lstrip(BOM)
            number += text.count("\n")

    def _is_cut(self, rows: Sequence[Row]) -> bool:
        """Whether the file's last cell lacks digits that all the others of its column have."""
        cell = rows[-1][-1]
        if self.shapes[-1] == "number" and _lacks_digits([row[-1].strip() for row in rows[-6:]]):
            return True
        ends = [
            re.search(r"(?:[.,]\d*)?\D*$", c.rstrip()[-64:]) for c in (cell, *self.cells(-1)[:-1])
        ]
        own, *others = (len(end[0]) if end else 0 for end in ends)
        return self.shapes[-1] == "number" and len(others) > 4 and own < min(others) == max(others)

    def parse(self, text: str) -> tuple[list[Row], int]:
        """The rows that fit, and the number of lines with text that they came from."""
        is_json = self.delimiter == _JSON
        rows = json_rows(text, self.names) if is_json else split_rows(text, self.delimiter)
        fitting = self.fitting(rows)
        blank = 0 if fitting is rows else sum(not "".join(row).strip() for row in rows)
        if fitting and not text.endswith("\n") and not is_json and self._is_cut(fitting):
            return fitting[:-1], len(rows) - blank
        return fitting, len(rows) - blank


def _lacks_digits(cells: Sequence[str]) -> bool:
    """Whether whole numbers end as 1480, 1510, 15 do: with the first digits of one like them."""
    *others, last = cells
    if not others or not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    whole = int(last.ljust(len(others[-1]), "0"))
    return len(last) < min(map(len, others)) and 0.5 < whole / max(1, int(others[-1])) < 2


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
    rows = [[cell.strip() for cell in row] for row in above if len(_trimmed(row)) > 1]
    rows = [row for row in rows if not _RULE.fullmatch("".join(row))][-2:]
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


def _spaced_header(lines: Sequence[str], width: int) -> Row:
    """Spaces also stand inside names, so the header counts only if it splits into as many."""
    lines = [line.lstrip("#% ") for line in lines if line.strip() and not _RULE.fullmatch(line)]
    words = _header(split_rows("\n".join(lines[-2:]), SPACES), width) if lines else []
    if not words or len(words) == width:
        return words
    for first in range(len(words) - 1):  # a date and its time are one cell
        if re.fullmatch(
            r"(?i)dat\w+ (?:time|zeit|uhrzeit|tijd).*", " ".join(words[first : first + 2])
        ):
            words[first : first + 2] = [" ".join(words[first : first + 2])]
            break
    for names in (words, re.split(r"\s{2,}|\t", lines[-1].strip())):
        if len(names) == width:
            return names
    if width == 2:
        return [words[0], " ".join(words[1:])]
    raise PowerLogError(
        f"its header has {len(words)} words and its rows have {width} columns: put two spaces "
        "between the names, or save it as CSV"
    )


def _delimited_header(lines: Sequence[str], rows: Sequence[Row], sample: Sequence[Row]) -> Row:
    """The names above these rows, also where the two are not set apart in the same way."""
    filled = [i for i, cells in enumerate(zip(*sample, strict=True)) if "".join(cells).strip()]
    used, last = filled[-1] + 1, next(filter(str.strip, reversed(lines)), "").strip()
    names = _header(rows, used)
    words = list(filter(None, names))
    is_lined_up = "\t\t" in last or len(names) < used  # by more tabs in one than in the other
    if is_lined_up and len(words) == len(filled):
        by_column = dict(zip(filled, words, strict=True))
        return [by_column.get(index, "") for index in range(used)]
    if len(names) >= used:
        return names
    if any(map(_NAMES_POWER.search, names[1:])):
        raise PowerLogError(
            f"its header has {len(names)} columns and its rows have {used}, from line "
            f"{len(lines) + 1}. If commas are both delimiter and decimal mark, save it with "
            "semicolons"
        )
    spaced = re.sub(r"\s*[,;|\t]\s*", "  ", last)
    return _spaced_header([spaced], used) if _NAMES_POWER.search(spaced.partition(" ")[2]) else []


def _shapes(sample: Sequence[Row]) -> list[str | None]:
    shapes = []
    for cells in zip(*sample, strict=True):
        counts = Counter(map(_shape, cells))
        # A meter may say "n/a" for hours, so the other cells decide.
        shapes.append(max(counts, key=lambda s: counts[s] if s else len(cells) / 10))
    return shapes


def _json_table(lines: Sequence[str]) -> LogTable | None:
    objects = [json_cells(line) for line in lines if line.lstrip().startswith("{")]
    names = list(dict.fromkeys(key for cells in objects for key in cells))
    sample = _data_rows([[cells.get(name, "") for name in names] for cells in objects])
    return LogTable(_JSON, names, _shapes(sample), sample, 0) if sample else None


def _cells_of(line: str, delimiter: str) -> Row:
    try:
        return (split_rows(line, delimiter) or [[]])[0]
    except PowerLogError:  # with another delimiter, a long line is too much for one cell
        return []


def _tabs_are_padding(lines: Sequence[str]) -> bool:
    """Whether each line with a tab has one beside another delimiter."""
    return all(
        re.search(r"[,;|] *\t|\t *[,;|]", line) for line in lines[:-1] if "\t" in line.strip()
    )


def _split(lines: Sequence[str]) -> tuple[str, list[Row], list[Row]]:
    """The delimiter that gives most rows of data, with all rows, and with those."""

    def attempt(delimiter: str) -> tuple[str, list[Row], list[Row]]:
        rows = [_cells_of(line, delimiter) for line in lines]
        is_padding = delimiter == "\t" and _tabs_are_padding(lines)
        return delimiter, rows, [] if is_padding else _data_rows(rows)

    def understood(sample: Sequence[Row]) -> float:
        return sum(sum(map(bool, map(_shape, row))) / len(row) for row in sample[:50])

    best = max(map(attempt, "\t;,|"), key=lambda found: len(found[2]))
    delimiter, rows, sample = best
    if sample and (delimiter != "," or _header(rows[: rows.index(sample[0])], len(sample[0]))):
        return best
    # Commas with no header above them may be decimal marks, between numbers that spaces set apart.
    spaced = attempt(SPACES)
    has_commas_between = any(cell[-1] == "," for row in spaced[2][:5] for cell in row)
    return spaced if understood(spaced[2]) > understood(sample) and not has_commas_between else best


def find_table(file: TextIO) -> LogTable:
    file.seek(0)
    lines = file.read(_HEAD_CHARACTERS).lstrip(BOM).split("\n", _HEAD_LINES)[:_HEAD_LINES]
    if table := _json_table(lines):
        return table
    if re.match(r'\s*\[\s*\{\s*"', "".join(lines[:3])):
        raise PowerLogError("it is one JSON array: write an object a line, as jq -c '.[]' does")
    for index in range(len(lines) - 1):
        if lines[index].count('"') % 2 and lines[index + 1].count('"') % 2:  # a break in a cell
            lines[index : index + 2] = f"{lines[index]} {lines[index + 1]}", ""
    delimiter, rows, sample = _split(lines)
    if not sample:
        raise PowerLogError(
            f"no row with a time and a number is in its first {_HEAD_LINES} lines"
            if any(lines)
            else "it is empty"
        )
    shapes = _shapes(sample)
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
    keyed = (
        used > 3
        and not any(shapes[:4:2])
        and all(len(set(map(str.strip, key))) == 1 for key in keys[:2])
    )
    if keyed:
        names = [sample[0][i - 1].strip() if i % 2 else "" for i in range(len(shapes))]
    elif delimiter == SPACES:
        names = _spaced_header(lines[:first], used)
    else:
        names = _delimited_header(lines[:first], rows[:first], sample)
    return LogTable(
        delimiter, names + [""] * (len(shapes) - len(names)), shapes, sample, first, keyed
    )


def _is_torn(row: Row, anchor: int, shape: str | None) -> bool:
    return len(row) > anchor and shape is not None and _shape(row[anchor]) == shape
