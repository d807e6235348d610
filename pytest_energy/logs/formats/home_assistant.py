"""Home Assistant's download of a history. A state holds until the next row, and has no unit."""

import re
from collections.abc import Iterator
from typing import TextIO

from ...text.units import WATTS
from ..columns import ENERGY, POWER
from ..options import LogOptions
from ..units import UNKNOWN, unit_in, words_of
from .known import Cells, Entry, Format, Quantity, header_with, table_rows

_NOT_WATTS = re.compile(r"apparent|reactive|factor|schein|blind")
_CHANNEL = re.compile(r"(?: (?:l?\d+|phase \w))+$")
_NAMES = ("entity_id", "state", "last_changed", "unit_of_measurement")
_SHARED_CELLS = 3
"""A thermostat's rows have more than those of a sensor beside it."""


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    for number, cells in table_rows(file, options, _NAMES, fewest_cells=_SHARED_CELLS):
        yield Entry(number, cells.get("last_changed"), cells)


def _quantity(name: str, cells: Cells) -> Quantity | None:
    """Only the entity's name hints at it. Nearly every sensor of power is in watts."""
    if name != "state":
        return None
    # The name begins with the device's: power_strip_voltage is no power.
    words = _CHANNEL.sub("", words_of(cells.get("entity_id", "").rpartition(".")[2]).lower())
    last = words.rpartition(" ")[2]
    is_power = POWER.search(last) and not (ENERGY.search(words) or _NOT_WATTS.search(words))
    named = cells.get("unit_of_measurement", words if is_power else last)
    unit = unit_in(named) or ("W" if is_power else UNKNOWN)
    return Quantity(unit, "held" if unit in WATTS else "counter", assumed=True)


FORMAT = Format(
    "home-assistant",
    "Home Assistant",
    header_with(*_NAMES[:3]),
    _entries,
    _quantity,
    totals=("state",),
    devices=("entity_id",),
    time_name="last_changed",
    is_table=True,
    reports_changes=True,
)
