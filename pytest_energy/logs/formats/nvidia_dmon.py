"""``nvidia-smi dmon``: a sample of each GPU's power in each row."""

import re
from collections.abc import Iterator
from typing import TextIO

from ..options import LogOptions
from .known import Entry, Format, Quantity, damaged, lines_of, respelled

_HEADER = r"(?i)^\W*#\s*(?:Date[\s,]+)?(?:Time[\s,]+)?gpu[\s,].*\bpwr\b"


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    names: list[str] = []
    for number, line in lines_of(file):
        fields = line.replace(",", " ").replace("#", " ").split()
        if re.match(_HEADER, line):
            names = respelled(fields, ("Date", "Time", "gpu", "pwr"))
        elif names and not line.startswith("#"):
            if len(fields) != len(names) or (names[-1] == "pwr" and not line.endswith("\n")):
                raise damaged(number, line)
            cells = dict(zip(names, fields, strict=True))
            date = re.sub(r"(\d{4})(\d\d)(\d\d)", r"\1-\2-\3 ", cells.get("Date", ""))
            yield Entry(number, date + cells["Time"] if "Time" in cells else None, cells)


FORMAT = Format(
    "nvidia-dmon",
    "nvidia-smi dmon",
    _HEADER,
    _entries,
    lambda name, cells: Quantity("W", "sample") if name == "pwr" else None,
    totals=("pwr",),
    devices=("gpu",),
    time_name="Time",
    without_times="-o DT",
)
