"""powerstat. Each row holds the mean power since the row before."""

import re
from collections.abc import Iterator
from typing import TextIO

from ..options import LogOptions
from .known import Entry, Format, Quantity, damaged, lines_of, respelled

_HEADER = r"(?i)Time\s+User\s+Nice\s+Sys\s+Idle\s.*\bWatts\b"
_DOMAIN = re.compile(r"Watts|pkg-\d+|core|uncore|dram|psys")


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    names: list[str] = []
    width = 0
    for number, line in lines_of(file):
        fields = line.split()
        if re.search(_HEADER, line):
            names, width = respelled(fields, ["Watts"]), 0
        elif line.startswith("--------"):  # the statistics of the run follow
            names = []
        elif names and (line[0].isdigit() or len(fields) >= len(names) - 1):
            width, cells = width or len(fields), dict(zip(names, fields, strict=False))
            if len(fields) > 2 and fields[1] in ("fork:", "exec:", "exit:"):
                width = 0
                continue
            if len(fields) != width or not re.fullmatch(r"\d+\.\d\dE?", cells.get("Watts", "")):
                raise damaged(number, line)
            # E marks a guess from a battery that has not yet told its rate.
            yield Entry(
                number, fields[0], cells | ({"Watts": "-"} if "E" in cells["Watts"] else {})
            )


FORMAT = Format(
    "powerstat",
    "powerstat",
    _HEADER,
    _entries,
    lambda name, cells: Quantity("W", "mean") if _DOMAIN.fullmatch(name) else None,
    totals=("Watts",),
    time_name="Time",
    whole_seconds=True,
)
