"""Intel Power Gadget and its PowerLog. Its clocks and its counters start before the first row."""

import re
from collections.abc import Iterator
from itertools import product, starmap
from typing import TextIO

from ..options import LogOptions
from .known import Cells, Entry, Format, Quantity, header_with, table_rows, value_of

_ELAPSED = "Elapsed Time (sec)"
_ENERGY = re.compile(r"Cumulative .* Energy_\d+ ?\((Joules|mWh)\)")
_FIGURES = ("Cumulative {} Energy_{}(Joules)", "Cumulative {} Energy_{}(mWh)", "{} Power_{}(Watt)")
_NAMES = [
    "System Time",
    _ELAPSED,
    *starmap(str.format, product(_FIGURES, ("Processor", "IA", "GT", "DRAM"), range(8))),
]
_FOOTER = r"^\W*[A-Z][^=]* = |^\W*(?:Total|Measured) "
_SHORT_MILLISECONDS = re.compile(r"(?<=:\d\d:\d\d:)\d\d?$")
"""On Linux, 5 ms are written as :5, not as :005."""


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    before: dict[str, float] = {}
    for number, cells in table_rows(file, options, _NAMES, is_footer=_FOOTER):
        names = [_ELAPSED, *filter(_ENERGY.fullmatch, cells)]
        now = {name: value_of(number, name, cells) for name in names}
        if not now[_ELAPSED] > before.get(_ELAPSED, 0):
            before = {}  # it was started again
        gains = {name: value - before.get(name, 0) for name, value in now.items()}
        before = now
        gained = cells | {name: repr(gain) for name, gain in gains.items()}
        time = _SHORT_MILLISECONDS.sub(lambda ms: ms[0].zfill(3), cells.get("System Time", ""))
        yield Entry(number, time or None, gained, gains[_ELAPSED])


def _quantity(name: str, cells: Cells) -> Quantity | None:
    if match := _ENERGY.fullmatch(name):
        return Quantity("J" if match[1] == "Joules" else "mWh", "amount")
    return Quantity("W", "mean") if re.fullmatch(r".* Power_\d+ ?\(Watt\)", name) else None


FORMAT = Format(
    "power-gadget",
    "Intel Power Gadget",
    header_with("System Time", "RDTSC", "Elapsed Time"),
    _entries,
    _quantity,
    # IA and GT lie inside the processor.
    totals=(r"Cumulative Processor Energy_\d+ ?\(Joules\)", r"Processor Power_\d+.*"),
    beside=r".*DRAM (?:Energy|Power)_\d+.*",
    time_name="System Time",
    is_table=True,
    slack_seconds=0.1,
)
