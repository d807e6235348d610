"""Numbers as loggers, spreadsheets and other locales write them."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from ..errors import PowerLogError
from ..warning import CodedWarning
from .text import UNREADABLE

NUMBER = r"[-+−]?(?:[1-9]\d{0,2}(?:[^\S\t]\d{3})+(?!\d)|[.,]?\d)[\d.,'’]*(?:[eE][-+]?\d+)?"
_CELL = re.compile(rf"\s*({NUMBER})\s*([^\W\d]+|%)?\s*")
_GROUPING = re.compile(r"['’\s]")
_EITHER = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_GARBLED = re.compile(rf"\d ?{UNREADABLE}+(?:[WJAV]|\d{{3}})")
"""A unit's prefix, or a mark between thousands, that could not be decoded."""
_OTHER = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:\{other}\d{{3}})+(?:\{mark}\d*)?")
    for mark, other in _OTHER.items()
}


def split_number(cell: str) -> tuple[str, str] | None:
    """The digits and the unit behind them, if that is what the cell holds."""
    match = _CELL.fullmatch(unicodedata.normalize("NFKC", cell)) if len(cell) < 64 else None
    return (match[1], match[2] or "") if match else None


def _mark_of(digits: str) -> str | None:
    marks = [c for c in digits if c in _OTHER]
    if not marks or _EITHER.fullmatch(digits):
        return None
    if len(set(marks)) == 1 and len(marks) > 1:
        return _OTHER[marks[0]] if _GROUPED[_OTHER[marks[0]]].fullmatch(digits) else None
    return marks[-1]


def find_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark, if any cell tells. 1,234 does not."""
    marks = [mark for cell in cells if (n := split_number(cell)) and (mark := _mark_of(n[0]))]
    return max(_OTHER, key=marks.count) if marks else None


class Numbers:
    """The reader of a column of numbers. A cell that holds no number gives NaN."""

    def __init__(
        self, mark: str | None, delimiter: str, scales: Mapping[str, float], suffix: str = ""
    ) -> None:
        """`scales` has the factor for each unit that a cell may carry, the usual one `suffix`."""
        self._mark, self._delimiter, self._scales = mark, delimiter, scales
        self._suffix = suffix
        self.assumed: list[CodedWarning] = []

    def __call__(self, cells: Sequence[str]) -> list[float]:
        if self._mark == "." and not self._suffix:
            with contextlib.suppress(ValueError):
                return list(map(float, cells))
        text = "\n".join(cells) + "\n"
        if self._mark is None and ("." in text or "," in text):
            self._mark = find_mark(cells) or self._by_custom(cells)
        if self._suffix:
            text = text.replace(f"{self._suffix}\n", "\n")
        plain = self._mark != "," or "." not in text
        if self._mark == ",":
            text = text.replace(",", ".")
        parts = text.split("\n")[:-1]
        try:
            if plain and len(parts) == len(cells):
                return list(map(float, parts))
        except ValueError:
            pass
        return list(map(self._one, cells))

    def _by_custom(self, cells: Sequence[str]) -> str | None:
        found = (number[0] for number in map(split_number, cells) if number)
        if not (digits := next(filter(_EITHER.fullmatch, found), None)):
            return None
        # A spreadsheet writes semicolons just where the comma is its decimal mark.
        if (self._delimiter, digits[-4]) == (";", ","):
            text = f"{digits} is read with a decimal comma; decimal= changes that"
            self.assumed.append(CodedWarning(text, "decimal-assumed"))
            return ","
        if self._delimiter in ", |" and digits[-4] == ".":
            return "."
        raise PowerLogError(
            f"{digits!r} may be {digits[:-4]}.{digits[-3:]} with decimals, or "
            f"{digits[:-4]}{digits[-3:]} with thousands: give the decimal mark as "
            "decimal='.' or decimal=',' (--decimal)"
        )

    def _one(self, cell: str) -> float:
        if not (number := split_number(cell)):
            if _GARBLED.search(cell):
                raise PowerLogError(
                    f"{cell.strip()!r} cannot be read: give encoding= (--encoding), such as cp1252"
                )
            return math.nan
        mark = self._mark or "."
        digits = _GROUPING.sub("", number[0]).replace("−", "-")
        if _OTHER[mark] in digits:
            if not _GROUPED[mark].fullmatch(digits):
                return math.nan
            digits = digits.replace(_OTHER[mark], "")
        try:
            value = float(digits.replace(",", "."))
        except ValueError:
            return math.nan
        return value * self._scales.get(number[1], math.nan) if number[1] else value
