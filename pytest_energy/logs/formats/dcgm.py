"""``dcgmi dmon``: each GPU's energy counter, or its power. Only a pipe through `ts` adds times."""

import re
from collections.abc import Iterator
from typing import TextIO

from ..options import LogOptions
from .known import Entry, Format, Quantity, damaged, lines_of

_QUANTITIES = {
    "TOTEC": Quantity("mJ", "counter"),
    "POWER": Quantity("W", "sample"),
    "POWINST": Quantity("W", "sample"),
}
_HEADER = rf"(?i)#\s*Entity\s+((?:\w+\s+)*?(?:{'|'.join(_QUANTITIES)})\b.*)"
_ROW = re.compile(r"(.*?)\b(GPU(?:-C?I)?) +(\d+)\s+(.*)")


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    names: list[str] = []
    for number, line in lines_of(file):
        if match := re.search(_HEADER, line):
            names = match[1].upper().split()
        elif names and not re.search(r"(?i)\bID\b", line):  # that is the row of units
            row = _ROW.match(line)
            fields = row[4].split() if row else []
            # Its lines end in spaces, so a last one that ends otherwise was cut.
            if not row or len(fields) != len(names) or not line[-1].isspace():
                raise damaged(number, line)
            if row[2] == "GPU":  # its instances repeat the card's figures
                cells = {"gpu": row[3], **dict(zip(names, fields, strict=True))}
                yield Entry(number, row[1].strip(" \t[],") or None, cells)


FORMAT = Format(
    "dcgm",
    "dcgmi dmon",
    _HEADER,
    _entries,
    lambda name, cells: None if cells[name] == "N/A" and name == "TOTEC" else _QUANTITIES.get(name),
    totals=tuple(_QUANTITIES),
    devices=("gpu",),
    without_times="| ts '%.s'",
)
