"""turbostat. A row holds the means since the row before, and the first of a block the totals."""

import re
from collections.abc import Iterator
from typing import TextIO

from .known import Cells, Entry, Format, Quantity, damaged, lines_of

_HEADER = r"^(?:[\w%.]+[\t ]+)*(?:PkgWatt|Pkg_J|SysWatt|Sys_J)(?:[\t ]+[\w%.]+)*[\t ]*$"
_TIME = "Time_Of_Day_Seconds"
_PLACES = ("Package", "Die", "Node", "Core", "CPU")
_SAME_MOMENT_SECONDS = 0.05


def _entries(file: TextIO) -> Iterator[Entry]:
    file.seek(0)
    # With --Summary the header comes once. Otherwise each interval has one, and many rows.
    in_blocks = len(re.findall(_HEADER, file.read(2**20), re.MULTILINE)) > 1
    names: list[str] = []
    is_first, last_time = False, 0.0
    for number, line in lines_of(file):
        if re.match(_HEADER, line):
            names, is_first = line.split(), True
            continue
        fields = line.split()
        if not names or line.startswith("turbostat") or fields[-1] == "sec":
            continue
        cells = dict(zip(names, fields, strict=False))
        time = cells.get(_TIME)
        if time is not None and not re.fullmatch(r"\d+\.\d+", time):
            raise damaged(number, line)
        if place := next((name for name in _PLACES if name in names), None):
            is_total = is_first or cells.get(place) == "-"
        elif time:
            is_total = is_first or float(time) > last_time + _SAME_MOMENT_SECONDS
        else:
            is_total = is_first or not in_blocks
        if is_total:
            is_cut = not line.endswith("\n") and not re.fullmatch(r"\d+\.\d\d", fields[-1])
            if len(fields) != len(names) or is_cut or cells.get(place or "", "-") != "-":
                raise damaged(number, line)
            is_first, last_time = False, float(time or 0)
            yield Entry(number, time, cells)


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
    time_name=_TIME,
    without_times=f"--enable {_TIME}",
)
