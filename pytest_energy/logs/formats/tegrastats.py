"""A Jetson's tegrastats. Each rail has its milliwatts now, and then their mean so far."""

import re
from collections.abc import Iterator
from typing import TextIO

from ..jetson import JETSON_TOTALS
from ..options import LogOptions
from .known import Entry, Format, Quantity, damaged, lines_of

_START = r"^(.{0,40}?)\s*\bRAM \d+/\d+MB \(lfb"
_RAIL = re.compile(r"(?<!\S)(?!I?RAM |SWAP )([A-Z]\w*) (\d+)(?:mW)?(?:/\d+(?:mW)?)+(?!\S)")
"""Memory would look like a rail in a line that is cut before its unit."""


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    for number, line in lines_of(file):
        # After it was killed in the middle of a line, --logfile goes on in that line.
        if not (start := re.match(_START, line)) or len(re.findall(r"(?<!I)RAM ", line)) > 1:
            raise damaged(number, line)
        rails = dict(_RAIL.findall(line))
        # Named as the sum, so that it can be told from a rail that is merely there.
        if total := next((each for each in JETSON_TOTALS if set(each) <= rails.keys()), None):
            rails[_sum_of(total)] = str(sum(int(rails[name]) for name in total))
        yield Entry(number, start[1].strip("[]") or None, rails)


def _sum_of(rails: tuple[str, ...]) -> str:
    return " + ".join(rails)


FORMAT = Format(
    "tegrastats",
    "tegrastats",
    _START,
    _entries,
    lambda name, cells: Quantity("mW", "sample"),
    totals=[re.escape(_sum_of(rails)) for rails in JETSON_TOTALS],
    dayfirst=False,
    whole_seconds=True,
)
