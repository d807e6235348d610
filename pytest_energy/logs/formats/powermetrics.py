"""Apple's powermetrics, as text. A sample holds the mean power of the time that has elapsed."""

import re
from collections.abc import Iterator
from typing import TextIO

from ..options import LogOptions
from .known import Entry, Format, Quantity, damaged, lines_of

_SAMPLE = re.compile(r"\*\*\* Sampled system activity \((.*?)\) \((\d+\.?\d*) ?ms elapsed\) \*\*\*")
_POWER = re.compile(r"([\w -]*[Pp]ower)(?: \([^)]*\))?: (\d+\.?\d*) ?(m?W)\s*")
_INTEL = "Intel energy model derived package power"


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    entry, cells = None, dict[str, str]()
    for number, line in lines_of(file):
        if re.search(r"system\sactivity|elapsed\)\s\*", line):
            if entry:
                yield entry
            entry, cells = None, {}
            if match := _SAMPLE.search(line):
                time = re.sub(r"(\d+:\d+:\d+) (\d{4}) ", r"\2 \1", match[1])
                entry = Entry(number, time, cells, float(match[2]) / 1000)
            elif "Summary" not in line:  # which repeats all the samples
                raise damaged(number, line)
        elif match := _POWER.fullmatch(line):
            milliwatts = float(match[2]) * (1 if match[3] == "mW" else 1000)
            cells.setdefault(match[1], repr(milliwatts))
    if entry:
        yield entry


FORMAT = Format(
    "powermetrics",
    "powermetrics",
    r"\*\*\* Sampled system activity",
    _entries,
    lambda name, cells: Quantity("mW", "mean"),
    totals=("Package Power", "Combined Power", _INTEL, "(?:CPU|GPU|ANE|DRAM) Power"),
    slack_seconds=2.0,
)
