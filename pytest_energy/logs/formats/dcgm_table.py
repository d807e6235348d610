"""DCGM's fields as a long table, with a row for each GPU and field. The GPUs are added up.

Each exporter names the columns in its own way, so they are found by their roles.
"""

import re
from collections.abc import Iterator
from typing import TextIO

from ...errors import PowerLogError
from ...text.units import WATTS
from ..clock_columns import find_clock
from ..options import LogOptions
from ..table import find_table
from ..units import unit_in
from .known import Cells, Entry, Format, Quantity, plain_name, table_rows, value_of

_FIELDS = {
    "155": "powerusage",
    "157": "powerusageinstant",
    "156": "totalenergyconsumption",
}
"""The ids and tags of dcgm_fields.h, best first."""
_VALUE = r"(?i)(?:metric|field)?[\W_]?val(?:ue)?\W*"
_GPU = r"gpu(?:id|index|idx)?|entityid"
_DEVICE = re.compile(rf"{_GPU}|(?:gpu)?uuid|(?:host|node)(?:name|id)?")
_FIELD_ID = re.compile(r"(?:dcgm)?(?:field|metric)(?:id)?")
_BLANK = 2.0**47
"""DCGM writes this, or more, for a value that it does not have."""


def _field(cells: Cells) -> str | None:
    """The id of a row's field, if that is power or energy."""
    for name, cell in cells.items():
        tag = re.sub(r"^dcgm(?:fidev)?", "", plain_name(cell))
        for number, known in _FIELDS.items():
            if tag == known or (tag == number and _FIELD_ID.fullmatch(plain_name(name))):
                return number
    return None


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    table = find_table(file)
    clock = find_clock(table, options)
    value = next((name for name in table.names if re.fullmatch(_VALUE, name)), None)
    if value is None:
        raise PowerLogError(f"none of its columns is called value: {table.labels()}")
    devices = [name for name in table.names if _DEVICE.fullmatch(plain_name(name))]
    fields, best = set[str](), next(iter(_FIELDS))
    wanted = _field(options.where)
    for _, cells in () if wanted else table_rows(file, options):
        fields.update(filter(None, [_field(cells)]))
        if best in fields:
            break
    wanted = wanted or next((each for each in _FIELDS if each in fields), best)
    for number, cells in table_rows(file, options, holding=rf"(?i)power|energy|{wanted}"):
        if _field(cells) == wanted:
            if value_of(number, value, cells) >= _BLANK:
                cells[value] = "N/A"
            (time,) = clock.cells([[cells.get(name, "") for name in table.names]])
            yield Entry(number, time, cells, device=" ".join(cells[name] for name in devices))


def _quantity(name: str, cells: Cells) -> Quantity | None:
    if not re.fullmatch(_VALUE, name):
        return None
    usual = "mJ" if _field(cells) == "156" else "W"
    unit = next((unit_in(c) for n, c in cells.items() if plain_name(n) == "unit"), None) or usual
    return Quantity(unit, "sample" if unit in WATTS else "counter")


FORMAT = Format(
    "dcgm-table",
    "DCGM's long table",
    # A header with a GPU and a value; then a field's name, or its id under a header that says so.
    r"(?i)^(?=.*\b(?:gpu|entity))(?=.*(?:\b|_|metric|field)val(?:ue)?\b)"
    r"(?:.*\n(?s:.*)(?:\b|_)(?:power_usage(?:_instant)?|total_energy_consumption)\b"
    r"|.*field[\W_]?id(?s:.*)\b15[567]\b)",
    _entries,
    _quantity,
    totals=(_VALUE,),
    time_name="timestamp",
    is_table=True,
)
