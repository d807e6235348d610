"""Home Assistant's download of a history. A state holds until the next row, and has no unit."""

from collections.abc import Iterator
from typing import TextIO

from ...units import WATTS
from ..columns import ENERGY, POWER
from ..units import UNKNOWN, unit_in, words_of
from .known import Cells, Entry, Format, Quantity, table_rows


def _entries(file: TextIO) -> Iterator[Entry]:
    return (Entry(number, cells.get("last_changed"), cells) for number, cells in table_rows(file))


def _quantity(name: str, cells: Cells) -> Quantity | None:
    """Only the entity's name hints at it. Nearly every sensor of power is in watts."""
    if name != "state":
        return None
    entity = cells.get("entity_id", "")
    words = words_of(entity).lower()
    is_power = POWER.search(words) and not ENERGY.search(words) and "factor" not in words
    unit = unit_in(cells.get("unit_of_measurement", entity)) or ("W" if is_power else UNKNOWN)
    return Quantity(unit, "held" if unit in WATTS else "counter", assumed=True)


FORMAT = Format(
    "home-assistant",
    "Home Assistant",
    r"^(?=.*\bentity_id\b)(?=.*\bstate\b).*\blast_changed\b",
    _entries,
    _quantity,
    totals=("state",),
    devices=("entity_id",),
    time_name="last_changed",
    is_table=True,
    reports_changes=True,
)
