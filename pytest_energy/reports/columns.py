"""The table of results that every report for people shows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..results.checks import Check
from ..results.metrics import JOULES, LEAKED, SECONDS, Metric
from ..results.pairs import references
from ..results.record import Key, Record
from ..text.units import format_count, format_joules, format_seconds, three_digits
from .findings import marks
from .sentences import change_and_interval, change_of

Cell = Callable[[Record], str]

_UNCHECKED = Check("new")


def relative_energy(records: Sequence[Record]) -> dict[Key, float]:
    """Each result's energy over that of the one that its `relative_to` picks."""
    found = references(records)
    return {
        record.key: record.figures.joules / reference.figures.joules
        for record in records
        if (reference := found.get(record.key))
        if reference.figures.joules and record.figures.joules is not None
    }


def _optional(format: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else format(value)


def _at_least(metric: Metric, record: Record) -> str:
    return ">=" if metric.name in record.figures.unseen else ""


def _energy_check(record: Record) -> Check:
    return record.checks.get(JOULES.name, _UNCHECKED)


def verdict_cell(verdict: str | None, fails: bool) -> str:
    return f"{verdict} (fails)" if fails and verdict != "regressed" else verdict or ""


def energy_columns(records: Sequence[Record]) -> dict[str, Cell]:
    """Old beside new, where there is an old. Its uncertainty is then the change's interval."""
    olds = (c.old for r in records for name, c in r.checks.items() if not r.is_budget(name))
    if all(old is None for old in olds):
        return {
            "energy": lambda r: (
                _at_least(JOULES, r) + format_joules(r.figures.joules, r.figures.uncertainty)
            )
        }
    return {
        "old": lambda r: _optional(format_joules, _energy_check(r).old),
        "new": lambda r: _at_least(JOULES, r) + format_joules(r.figures.joules),
        "change": lambda r: change_and_interval(_energy_check(r))[0],
    }


def requested_columns(records: Sequence[Record]) -> dict[str, Cell]:
    """What is there only because the user asked for it: ratios, groups and a `Recorder`'s sums."""
    ratios = relative_energy(records)
    names = {
        str(next(iter(r.relative_to.values())))
        for r in records
        if r.relative_to and r.key in ratios
    }
    return {
        f"vs {names.pop() if len(names) == 1 else 'reference'}": lambda r: _optional(
            lambda ratio: f"{three_digits(ratio)}×", ratios.get(r.key)
        ),
        "ratio (budget)": _beside_budget,
        "group": lambda r: r.group or "",
        "windows": lambda r: _optional(format_count, r.value("recorded.count")),
        "in all": lambda r: _optional(format_joules, r.value("recorded.joules")),
        "for a unit": lambda r: _optional(format_joules, r.value("recorded.joules_per_unit")),
        "cost": lambda r: _optional("{:.3g}".format, r.value("recorded.cost")),
    }


def _beside_budget(record: Record) -> str:
    name = JOULES.ratio_budget or ""
    if name not in record.checks or not record.rules or (ratio := record.ratio_in(name)) is None:
        return ""
    return f"{three_digits(ratio)}× ({record.rules.budgets[name]:g}×)"


def above_idle(record: Record) -> str:
    return _optional(format_joules, record.figures.net_joules)


def other_metrics(records: Sequence[Record]) -> dict[str, Metric]:
    """All but energy, by their column's title. Every result has a time, declared or not."""
    metrics = {SECONDS.name: SECONDS}
    for record in records:
        metrics.update(record.metrics)
    return {m.label.removeprefix("peak "): m for m in metrics.values() if m.name != JOULES.name}


def figure(metric: Metric, record: Record) -> str:
    """Empty where the widest of tables has no room for it."""
    value = record.value(metric.name)
    if (
        value is None
        or metric.name == "intermediate_bytes"
        or (metric.name == LEAKED.name and not value)
    ):
        return ""
    if metric.of_first_call:
        later = record.value(metric.name.partition(".")[2]) or 0
        if value <= 2 * later + metric.least_step:
            return ""
    text = format_seconds(value) if metric.unit == SECONDS.unit else metric.format(value)
    return _at_least(metric, record) + text


def has_moved(check: Check, metric: Metric) -> bool:
    return check.judged and check.verdict != "pass" and not check.is_noise(metric)


def _old_and_new(metric: Metric, record: Record) -> str:
    check = record.checks.get(metric.name)
    if not check or not has_moved(check, metric):
        return figure(metric, record)
    text = f"{metric.format(check.old)} → {_at_least(metric, record)}{metric.format(check.new)}"
    change = change_of(check, metric)
    return f"{text} ({change})" if change else text


def filled(columns: Mapping[str, Cell], records: Sequence[Record]) -> dict[str, list[str]]:
    """Each column's cells, without the columns that would be empty."""
    found = {title: list(map(cell, records)) for title, cell in columns.items()}
    return {title: cells for title, cells in found.items() if any(cells)}


def table(records: Sequence[Record]) -> list[list[str]]:
    """A header and a row for each record, for a page that is as wide as it needs to be."""
    several_machines = len({record.machine for record in records}) > 1
    energy = {
        f"{title} energy" if title in ("old", "new") else title: cell
        for title, cell in energy_columns(records).items()
    }
    columns: dict[str, Cell] = {
        "machine": lambda r: r.machine if several_machines else "",
        "verdict": lambda r: ", ".join(filter(None, [verdict_cell(r.verdict, r.fails), *marks(r)])),
        **energy,
        "interval": lambda r: change_and_interval(_energy_check(r))[1],
        "provenance": lambda r: r.figures.provenance,
        "above idle": above_idle,
        **requested_columns(records),
        **{title: partial(_old_and_new, m) for title, m in other_metrics(records).items()},
        "reached": lambda r: r.reached or ("no, so a quick look" if r.quick_look else ""),
    }
    cells = {"test": [record.label for record in records]} | filled(columns, records)
    return [list(cells), *map(list, zip(*cells.values(), strict=True))]
