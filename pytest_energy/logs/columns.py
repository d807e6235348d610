"""Which column holds the power or the energy, or which two multiply to it."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from .. import stats
from ..errors import PowerLogError
from ..text.units import JOULES, WATTS
from ..warning import CodedWarning
from .cells import Row
from .electrical import AMPS, VOLTS, is_current, scale_of
from .numbers import Numbers, find_mark, split_number
from .options import LogOptions
from .table import LogTable
from .text import UNREADABLE
from .units import FACTORS, UNKNOWN, has_another_unit, unit_in, words_of

POWER = re.compile(
    r"power|leistung|puissance|vermogen|pot[eê]n[czt]|effekt|мощность|電力$|功率|^p\d?$"
)
ENERGY = re.compile(r"[eé]nerg|consum|verbrau|verbruik")
UNIT_COLUMN = re.compile(r"(?:\w+ )?units?(?: of measure\w*)?|uom|einheit")
QUANTITY_COLUMN = re.compile(
    r"(?:\w+ )?(?:metric|field|measurement|quantity|parameter|variable)(?: ?(?:name|id|tag|type))?"
)
"""In a long table, the column that says what each row's value is."""
_NOT_THE_DRAW = re.compile(
    r"factor|faktor|apparent|reactive|schein|blind|limit|cost|price|tariff|state|cycle"
    r"|\b(?:max|min|maximum|minimum|peak|cap|pf|k?va|k?var|k?varh|k?vah|dbm)\b|%|/\s*kwh"
    r"|/\s*c?m[2²]|\b(?:voltage|current|frequency)$"
)
_OTHER_UNIT = re.compile(r"[\[(](?:m?[VA]|°?[CF]|Hz|rpm)[\])]")
_ENERGY_RATE = re.compile(r"(?:Wh|J) ?/ ?(?:h|hr|hour|min|d|day)\b")
_POWER_FACTOR = re.compile(r"pf|power factor|cos ?(?:phi|φ)")
_MAINS_VOLTS = 80


@dataclass(frozen=True)
class Column:
    """The values of a log: one column, or the product of several."""

    name: str
    unit: str
    factors: dict[int, Numbers]
    scale: float
    """To watts or joules."""

    def read(self, rows: Sequence[Row]) -> list[float]:
        values, *others = (read([row[i] for row in rows]) for i, read in self.factors.items())
        if others:
            values = list(map(math.prod, zip(values, *others, strict=True)))
        return values if self.scale == 1 else [value * self.scale for value in values]


def _suffix(table: LogTable, index: int) -> str:
    """The unit that the column's cells carry, and that those without one are taken to have."""
    counts = Counter(unit for _, unit in filter(None, map(split_number, table.cells(index))))
    usual = max(counts, key=counts.__getitem__, default="")
    if usual in FACTORS and counts[""] and unit_in(table.names[index]) in FACTORS.keys() - {usual}:
        return ""  # the bare numbers are in the header's unit
    return usual


def _reader(table: LogTable, index: int, options: LogOptions, scales: dict[str, float]) -> Numbers:
    suffix = _suffix(table, index)
    others = (cell for i in table.having("number") for cell in table.cells(i))
    mark = options.decimal or table.mark or find_mark(table.cells(index)) or find_mark(others)
    return Numbers(mark, table.delimiter, scales | {suffix: 1.0}, suffix)


def is_draw(name: str) -> bool:
    """Whether a name is that of the power or the energy that something takes."""
    words = words_of(name).lower()
    says_so = unit_in(name) or POWER.search(words) or ENERGY.search(words)
    return bool(says_so) and not _NOT_THE_DRAW.search(words)


def _candidates(table: LogTable, numeric: list[int], options: LogOptions) -> list[int]:
    names = {index: words_of(table.names[index]).lower() for index in numeric}
    units = {i: unit_in(_suffix(table, i)) or unit_in(table.names[i]) for i in numeric}
    plain = [i for i in numeric if not _NOT_THE_DRAW.search(names[i])]
    plain = [
        i
        for i in plain
        if units[i] or not (_suffix(table, i) or _OTHER_UNIT.search(table.names[i]))
    ]
    found = [i for i in plain if units[i] or POWER.search(names[i]) or ENERGY.search(names[i])]
    if any("import" in names[i] for i in found):
        found = [i for i in found if "export" not in names[i]]
    if table.keyed and (totals := [i for i in found if names[i] == "watts"]):
        return totals[:1]  # PTDaemon lists the total, then each channel
    if options.unit and len(found) > 1:
        family = WATTS if options.unit in WATTS else JOULES
        found = [i for i in found if not units[i] or units[i] in family] or found
    says_unit = options.unit or _unit_beside(table, options)
    plain = [i for i in plain if not QUANTITY_COLUMN.fullmatch(names[i])] or plain
    return found or [i for i in plain if says_unit or not any(names.values())]


def _unit_beside(table: LogTable, options: LogOptions) -> str | None:
    """From a column of units. Rows in different units are refused later, as several devices."""
    for index in table.having(None):
        if UNIT_COLUMN.fullmatch(words_of(name := table.names[index]).lower()):
            text = options.where.get(name) or table.cells(index)[0].strip()
            if text and not text.isdecimal():
                return unit_in(text) or UNKNOWN
    for name, text in options.where.items():
        if QUANTITY_COLUMN.fullmatch(words_of(name).lower()):
            is_energy = ENERGY.search(text.lower()) or has_another_unit(text)
            return unit_in(text) or (UNKNOWN if is_energy else None)
    return None


def _full_name(table: LogTable, index: int) -> str:
    """With the unit that its cells carry, which comes before any in the header."""
    suffix = _suffix(table, index)
    return f"{table.names[index]} ({suffix})" if suffix else table.names[index]


def _product(table: LogTable, indices: Sequence[int], options: LogOptions) -> Column:
    """Volts times amps. The volts are one of the columns, or the option."""
    name = " * ".join(table.names[index] or str(index) for index in indices)
    names = {index: _full_name(table, index) for index in indices}
    volts = {i: scale for i in indices if (scale := scale_of(names[i], VOLTS))}
    amps = {i: scale for i in indices if i not in volts and (scale := scale_of(names[i], AMPS))}
    if options.unit in AMPS:
        rest = [i for i in indices if i not in volts and not _is_power_factor(names[i])]
        amps = dict.fromkeys(rest, AMPS[options.unit])
    readers = {}
    for index in indices:
        family, own = (VOLTS, volts[index]) if index in volts else (AMPS, amps.get(index))
        scales = {unit: factor / own for unit, factor in family.items()} if own else {}
        readers[index] = _reader(table, index, options, scales)
    if options.unit in WATTS and not options.volts:
        return Column(name, options.unit, readers, WATTS[options.unit])
    if len(volts) + bool(options.volts) != 1:
        raise PowerLogError(
            f"the unit of {name!r} is unclear: "
            + ("leave volts= out" if options.volts else "give that of power as unit= (--unit)")
        )
    if len(amps) != 1 or (options.unit and options.unit not in AMPS):
        raise PowerLogError(
            f"the unit of the current in {name!r} is unclear: give it as unit= (--unit), such as mA"
        )
    scale = math.prod([*volts.values(), *amps.values(), options.volts or 1])
    return Column(f"{name} * {options.volts:g} V" if options.volts else name, "W", readers, scale)


def _is_power_factor(name: str) -> bool:
    return bool(_POWER_FACTOR.fullmatch(words_of(name).lower()))


def _at_fixed_volts(table: LogTable, amps: Sequence[int], options: LogOptions) -> Column:
    if len(amps) != 1:
        raise PowerLogError(
            f"its current could be in any of {table.labels(amps or None)}. Name the column with "
            "column= (--column), and give the supply's voltage as volts= (--volts)"
        )
    if not options.volts:
        raise PowerLogError(
            f"column {table.label(amps[0])} holds a current, which is not power: give the "
            "supply's voltage as volts= (--volts)"
        )
    return _product(table, amps, options)


def _volts_times_amps(table: LogTable, numeric: list[int], options: LogOptions) -> Column | None:
    names = {index: _full_name(table, index) for index in numeric}
    volts = {i: scale for i in numeric if (scale := scale_of(names[i], VOLTS))}
    amps = [i for i in numeric if i not in volts and scale_of(names[i], AMPS)]
    currents = [i for i in numeric if is_current(names[i])]
    if options.volts or (not volts and (currents or options.unit in AMPS)):
        return _at_fixed_volts(table, currents or amps or numeric, options)
    if not (volts and (amps := amps or currents)):
        return None
    factor = [i for i in numeric if _is_power_factor(names[i])][:1]
    chosen = [next(iter(volts)), amps[0], *factor]
    product = "*".join(table.names[index] or str(index) for index in chosen)
    advice = f'column={product!r} (--column "{product}")'
    if len(volts) > 1 or len(amps) > 1:
        raise PowerLogError(
            f"it has no column of power, and several of volts or amps: "
            f"{table.labels([*volts, *amps])}. Name those to multiply, as in {advice}"
        )
    column = _product(table, chosen, options)

    def typical(index: int) -> float:
        values = column.factors[index](table.cells(index))
        return stats.median(list(filter(math.isfinite, values)) or [0.0])

    if not factor and typical(chosen[0]) * volts[chosen[0]] > _MAINS_VOLTS:
        raise PowerLogError(
            "it has volts and amps, but on the mains their product can be twice the watts. If the "
            f"current is direct, or the power factor is 1, give {advice}"
        )
    if factor and typical(factor[0]) > 1:  # in percent
        return Column(column.name, column.unit, column.factors, column.scale / 100)
    return column


def _is_in_amps(name: str) -> bool:
    return is_current(name) and bool(scale_of(name, AMPS))


def find_column(
    table: LogTable, taken: Sequence[int], options: LogOptions, notes: list[CodedWarning]
) -> Column:
    numeric = [index for index in table.having("number") if index not in taken]
    if "*" in (wanted := str(options.column)) and wanted not in table.names:
        return _product(table, [table.find(name) for name in wanted.split("*")], options)
    if (options.volts or 0) > _MAINS_VOLTS:
        text = "volts times amps is read as watts; on the mains, that can be twice too much"
        notes.append(CodedWarning(text, "power-factor-assumed"))
    wants_current = options.volts or options.unit in AMPS
    found = [] if wants_current else _candidates(table, numeric, options)
    if options.column is not None:
        found = [table.find(options.column)]
        if wants_current or _is_in_amps(_full_name(table, found[0])):
            return _at_fixed_volts(table, found, options)
    else:
        found = [index for index in found if not _is_in_amps(_full_name(table, index))]
    if len(found) > 1:
        raise PowerLogError(
            f"several columns could be the power or the energy: {table.labels(found)}. "
            "Choose one with column= (--column)"
        )
    if found:
        unit = _unit_of(table, found[0], options, notes)
        family = WATTS if unit in WATTS else JOULES
        reader = _reader(table, found[0], options, {u: f / family[unit] for u, f in family.items()})
        return Column(
            table.names[found[0]] or str(found[0]), unit, {found[0]: reader}, FACTORS[unit]
        )
    if column := _volts_times_amps(table, numeric, options):
        return column
    raise PowerLogError(
        f"it has no column of power or energy; its columns are {table.labels()}. "
        "If one of them is, name it with column= and unit= (--column, --unit)"
    )


def _unit_of(table: LogTable, index: int, options: LogOptions, notes: list[CodedWarning]) -> str:
    name, suffix = table.names[index], _suffix(table, index)
    unit = options.unit or unit_in(suffix) or unit_in(name) or _unit_beside(table, options)
    words = words_of(name).lower()
    energy = options.kind in ("counter", "interval") or ENERGY.search(words) or "usage" in words
    doubtful = suffix or has_another_unit(name) or (energy and not POWER.search(words))
    doubtful = doubtful or UNREADABLE in name
    is_rate = not options.unit and POWER.search(words) and _ENERGY_RATE.search(name)
    if unit == UNKNOWN or is_rate or (unit is None and doubtful):
        raise PowerLogError(
            f"the unit of column {table.label(index)} is unclear: give unit= (--unit)"
            + (
                ""
                if f"{name}{suffix}".isascii()
                else ", or if it is garbled encoding= (--encoding)"
            )
        )
    if unit is None:
        text = f"column {table.label(index)} names no unit and is read as W; unit= changes that"
        notes.append(CodedWarning(text, "unit-assumed"))
    return unit or "W"
