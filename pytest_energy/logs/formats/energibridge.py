"""EnergiBridge: RAPL's counters on Linux and Windows, and samples of power on a Mac."""

import math
import re
from collections.abc import Iterator
from typing import TextIO

from ...errors import PowerLogError
from ..options import LogOptions
from .known import Cells, Entry, Format, Quantity, header_with, table_rows, value_of

_UNITS = {"J": "J", "Watts": "W", "mWatts": "mW"}
_NAMES = [
    "Time", "SYSTEM_POWER (Watts)", "CPU_POWER (Watts)",
    *(f"{part}_ENERGY (J)" for part in ("PACKAGE", "CPU", "DRAM", "PP0", "PP1")),
]  # fmt: skip


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    last: dict[str, float] = {}
    wrapped: dict[str, float] = {}
    for number, cells in table_rows(file, options, _NAMES, is_footer="^Energy consumption in"):
        for name in [
            name for name in cells if re.fullmatch(r"(?:PACKAGE|CPU|DRAM)_ENERGY.*", name)
        ]:
            if math.isnan(raw := value_of(number, name, cells)):
                continue
            if raw < last.get(name, 0):
                wrapped[name] = wrapped.get(name, 0) + _range_of(number, name, last[name], raw)
            last[name], cells[name] = raw, repr(raw + wrapped.get(name, 0))
        yield Entry(number, cells.get("Time"), cells)


def _range_of(number: int, name: str, before: float, after: float) -> float:
    """It logs 32 bits of a register whose unit is a power of two, so its range is one too."""
    limit = 2.0 ** math.ceil(math.log2(before))
    if limit < 2**14 or limit - before + after > limit / 20:
        raise PowerLogError(
            f"line {number}: {name} falls. If a second run begins there, split the file"
        )
    return limit


def _quantity(name: str, cells: Cells) -> Quantity | None:
    if not (match := re.fullmatch(r"\w+_(?:ENERGY|POWER) \((J|m?Watts)\)", name)):
        return None
    return Quantity(_UNITS[match[1]], "counter" if match[1] == "J" else "sample")


FORMAT = Format(
    "energibridge",
    "EnergiBridge",
    header_with("Delta", "Time", r"(?:PACKAGE|CPU|SYSTEM|GPU\d+)_(?:ENERGY|POWER) (?:J|m?Watts)"),
    _entries,
    _quantity,
    # PP0, PP1 and each CORE lie inside the package, which AMD's call CPU.
    totals=(r"SYSTEM_POWER.*", r"PACKAGE_ENERGY.*", r"CPU_ENERGY.*", r"CPU_POWER.*"),
    beside=r"DRAM_ENERGY.*",
    time_name="Time",
    is_table=True,
)
