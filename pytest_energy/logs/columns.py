"""Which column holds the power or the energy, and in what unit."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from ..errors import PowerLogError
from ..units import JOULES, WATTS
from ..warning import CodedWarning
from .numbers import Numbers, find_mark, split_number
from .options import LogOptions
from .table import LogTable

_UNITS = {**WATTS, **JOULES}
_SPELLED = {
    "watt": "W", "watts": "W",
    "joule": "J", "joules": "J", "ws": "J",
    **{unit.lower(): unit for unit in _UNITS if not unit.startswith("M")},
}  # fmt: skip
_POWER = re.compile(
    r"power|leistung|puissance|vermogen|pot[eê]n[czt]|effekt|мощность|電力$|功率|^p\d?$"
)
_ENERGY = re.compile(r"[eé]nerg|consum|verbrau|verbruik|usage")
_NOT_THE_DRAW = re.compile(
    r"factor|faktor|apparent|reactive|schein|blind|limit|cost|price|tariff|state|cycle"
    r"|\b(?:max|min|maximum|minimum|peak|cap|pf|k?va|k?var|k?varh|k?vah|dbm)\b|%|/\s*kwh"
    r"|/\s*c?m[2²]"
)
_OTHER_UNIT = re.compile(r"[\[(](?:m?[VA]|°?[CF]|Hz|rpm)[\])]")
_NO_SUCH_UNIT = re.compile(
    r"(?i)\b0[.,]0*1 ?[mk]?[WJ]|[\[(]10+ ?[mk]?[WJ]|(?:\bx|[×*]) ?10+\b|[WJ]h?[x/]10+\b"
    r"|\b(?:btu\b|k?w(?:att)?[-·* ]?minutes?\b)|[\[(](?:hp|k?w[-·* ]?min)[\])]"
)
_RESPELLINGS = (
    (r"(?i)\bквт", "kW"), (r"\bмВт", "mW"), (r"\bМВт", "MW"), (r"(?i)\bвт", "W"),
    ("千瓦", " kW"), ("毫瓦", " mW"), ("瓦", " W"), (r"(?<=W) ?[ч时]", "h"),
    (r"(?i:(power|energy))([mku]) (?=[WJ])", r"\1 \2"),
    (r"(?i)w(?:att)? ?(?:hours?|hrs?|h)\b", "Wh"),
    (r"(?i:watt ?sec(?:ond)?s?)\b|W ?s\b", "J"),
    (r"(?i)j(?:oules?)?/s(?:ec)?\b", "W"),
    (r"(?i)\b(?:k |kilo ?)(wh?|j)(?:atts?|oules?)?\b", r"k\1"),
    (r"\b(?:m |[Mm]illi ?)(?i:(wh?|j)(?:atts?|oules?)?)\b", r"m\1"),
    (r"(?i)\bmicro ?(w|j)(?:atts?|oules?)?\b", r"u\1"),
    (r"\bM (?=Wh?\b|J\b)", "M"),
)  # fmt: skip
_DEVICE = re.compile(r"(?:\w+ )*(?:index|uuid|id|name|serial)|gpu|device|channel|sensor|host|plug")


def words_of(name: str) -> str:
    """``activePower_kW`` as ``active Power kW``."""
    return " ".join(re.sub(r"(?<=[a-z]{2})(?=[A-Z])|[^\w%/]|_", " ", name).split())


def _unit_in(text: str) -> str | None:
    """``?`` where the text has a unit, but not surely one that is known."""
    if _NO_SUCH_UNIT.search(text):
        return "?"
    spaced = words_of(unicodedata.normalize("NFKC", text))
    for pattern, spelling in _RESPELLINGS:
        spaced = re.sub(pattern, spelling, spaced)
    words = spaced.replace("/", " ").split()
    for word in reversed(words):
        if word.startswith("M") and word.lower() in _SPELLED:
            # In a header in capitals, MW may well have been mW.
            return word if word in _UNITS and not (text.isupper() and text != word) else "?"
        if word.lower() in _SPELLED:
            return _SPELLED[word.lower()]
    return None


def _suffix(table: LogTable, index: int) -> str:
    numbers = filter(None, map(split_number, table.cells(index)))
    return next(iter(Counter(unit for _, unit in numbers).most_common(1)), ("", 0))[0]


@dataclass(frozen=True)
class Column:
    index: int
    name: str
    unit: str
    read: Numbers


def _candidates(table: LogTable, numeric: list[int], options: LogOptions) -> list[int]:
    names = {index: words_of(table.names[index]).lower() for index in numeric}
    units = {i: _unit_in(_suffix(table, i)) or _unit_in(table.names[i]) for i in numeric}
    plain = [i for i in numeric if not _NOT_THE_DRAW.search(names[i])]
    plain = [
        i
        for i in plain
        if units[i] or not (_suffix(table, i) or _OTHER_UNIT.search(table.names[i]))
    ]
    found = [i for i in plain if units[i] or _POWER.search(names[i]) or _ENERGY.search(names[i])]
    if any("import" in names[i] for i in found):
        found = [i for i in found if "export" not in names[i]]
    if table.keyed and (totals := [i for i in found if names[i] == "watts"]):
        return totals[:1]  # PTDaemon lists the total, then each channel
    if options.unit and len(found) > 1:
        family = WATTS if options.unit in WATTS else JOULES
        found = [i for i in found if not units[i] or units[i] in family] or found
    return found or [i for i in plain if options.unit or not any(names.values())]


def find_column(
    table: LogTable, taken: tuple[int, ...], options: LogOptions, notes: list[CodedWarning]
) -> Column:
    numeric = [i for i, shape in enumerate(table.shapes) if shape == "number" and i not in taken]
    if options.column is not None:
        index = table.find(options.column)
    elif len(found := _candidates(table, numeric, options)) == 1:
        index = found[0]
    elif found:
        raise PowerLogError(
            f"several columns could be the power or the energy: {table.labels(found)}. "
            "Choose one with column= (--column)"
        )
    else:
        raise PowerLogError(
            f"it has no column of power or energy; its columns are {table.labels()}. "
            "If one of them is, name it with column= and unit= (--column, --unit)"
        )
    name, suffix = table.names[index], _suffix(table, index)
    unit = options.unit or _unit_in(suffix) or _unit_in(name)
    words = words_of(name).lower()
    energy = options.kind in ("counter", "interval") or _ENERGY.search(words)
    if unit == "?" or (unit is None and (suffix or (energy and not _POWER.search(words)))):
        raise PowerLogError(
            f"the unit of column {table.label(index)} is unclear: give unit= (--unit)"
        )
    if unit is None:
        text = f"column {table.label(index)} names no unit and is read as W; unit= changes that"
        notes.append(CodedWarning(text, "unit-assumed"))
    unit = unit or "W"
    family = WATTS if unit in WATTS else JOULES
    scales = {other: factor / family[unit] for other, factor in family.items()} | {suffix: 1.0}
    others = (cell for i in numeric for cell in table.cells(i))
    mark = options.decimal or find_mark(table.cells(index)) or find_mark(others)
    return Column(index, name or str(index), unit, Numbers(mark, table.delimiter, scales, suffix))


def check_one_device(table: LogTable, clock: tuple[int, ...], where: list[tuple[int, str]]) -> None:
    """Rows of several devices, read as those of one, would give their mean for their sum."""
    rows = [row for row in table.sample if all(row[i].strip() == text for i, text in where)]
    moments = len({tuple(row[i] for i in clock) for row in rows})
    for index, name in enumerate(table.names[: len(table.shapes)]):
        cells = [row[index].strip() for row in rows]
        devices = sorted(set(cells))
        turns = sum(a != b for a, b in pairwise(cells))
        mixed = 1 < len(devices) <= len(cells) / 2 and turns > len(cells) / 2
        # Whatever its name, a column that goes through its values once at each moment.
        cycles = cells[len(devices) :] == cells[: -len(devices)] and (
            0 <= moments * len(devices) - len(rows) < 2 * len(devices)
        )
        if mixed and (cycles or _DEVICE.fullmatch(words_of(name).lower())):
            name = name or str(index)
            raise PowerLogError(
                f"its rows are of several devices ({name}: {', '.join(devices[:8])}). Choose one "
                f"with where={{{name!r}: {devices[0]!r}}} (--where '{name}={devices[0]}')"
            )
