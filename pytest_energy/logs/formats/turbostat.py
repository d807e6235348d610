"""turbostat. A row holds the means since the row before, and the first of a block the totals."""

import re
from collections.abc import Iterator
from typing import TextIO

from ...errors import PowerLogError
from ..options import LogOptions
from .known import Cells, Entry, Format, Quantity, damaged, lines_of, respelled, value_of

_HEADER = (
    r"^(?:[\w%.]+[\t ]+)*(?:(?i:PkgWatt|SysWatt)|Pkg_J|Sys_J|PKG_J|SYS_J)"
    r"(?:[\t ]+[\w%.]+)*[\t ]*$"
)
_TIME = "Time_Of_Day_Seconds"
_PLACES = ("Package", "Die", "Node", "Core", "CPU")
_PARTS = ("Pkg", "Cor", "GFX", "RAM", "Sys")
_NAMES = (_TIME, *_PLACES, *(part + unit for part in _PARTS for unit in ("Watt", "_J")))
_ROUNDING = 0.1


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    file.seek(0)
    # With --Summary the header comes once. Otherwise each interval has one, and many rows.
    in_blocks = len(re.findall(_HEADER, file.read(2**20), re.MULTILINE)) > 1
    names, header = list[str](), ""
    is_first, last_time, unexplained = False, 0.0, 0.0
    for number, line in lines_of(file):
        if re.match(_HEADER, line):
            names, is_first = names if line == header else respelled(line.split(), _NAMES), True
            header = line
            continue
        fields = line.split()
        if not names and "\t" in line and re.search(r"\b(?:Pkg|Sys)(?:Watt|_J)\b", line):
            raise damaged(number, line)  # a header, without which its interval would be lost
        if not names or line.startswith("turbostat") or fields[-1] == "sec":
            continue
        cells = dict(zip(names, fields, strict=False))
        time = cells.get(_TIME)
        if time is not None and not re.fullmatch(r"\d+\.\d+", time):
            raise damaged(number, line)
        if place := next((name for name in _PLACES if name in names), None):
            is_total = is_first or cells.get(place) == "-"
        elif time:
            is_total = is_first or float(time) > last_time  # a total has its last CPU's time
        else:
            is_total = is_first or not in_blocks
            if len(fields) == len(names):
                unexplained = _unexplained(number, cells, None if is_total else unexplained)
        if is_total:
            is_cut = not line.endswith("\n") and not re.fullmatch(r"\d+\.\d\d", fields[-1])
            if len(fields) != len(names) or is_cut or cells.get(place or "", "-") != "-":
                raise damaged(number, line)
            is_first, last_time = False, float(time or 0)
            yield Entry(number, time, cells)


def _unexplained(number: int, cells: Cells, before: float | None) -> float:
    """What the packages' rows have left of their block's total. `before` is None for that total."""
    name = next((name for name in ("PkgWatt", "Pkg_J") if name in cells), None)
    value = value_of(number, name, cells) if name else 0.0
    if before is None:
        return value
    if value > before + _ROUNDING:
        raise PowerLogError(
            f"line {number} may be a package or another interval: if the file has only summary "
            f"rows, delete every header but the first; or run turbostat with --enable {_TIME}"
        )
    return before - value


def _quantity(name: str, cells: Cells) -> Quantity | None:
    if name.endswith("Watt"):
        return Quantity("W", "mean")
    return Quantity("J", "amount") if name.endswith("_J") else None


FORMAT = Format(
    "turbostat",
    "turbostat",
    _HEADER,
    _entries,
    _quantity,
    totals=("PkgWatt|Pkg_J", "SysWatt|Sys_J"),
    beside="RAMWatt|RAM_J",
    whole="SysWatt|Sys_J",
    time_name=_TIME,
    without_times=f"--enable {_TIME}",
)
