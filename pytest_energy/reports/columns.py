"""The table of results that every report for people shows."""

from collections.abc import Callable, Sequence
from functools import partial

from ..results.checks import Check
from ..results.metrics import JOULES, LEAKED, Metric
from ..results.pairs import references
from ..results.record import Key, Record
from ..text.units import format_change, format_count, format_joules, format_seconds, three_digits
from .findings import marks


def relative_energy(records: Sequence[Record]) -> dict[Key, float]:
    """Each result's energy over that of the one that its `relative_to` picks."""
    found = references(records)
    return {
        record.key: record.figures.joules / reference.figures.joules
        for record in records
        if (reference := found.get(record.key))
        if reference.figures.joules and record.figures.joules is not None
    }


def change(check: Check | None) -> str:
    if check is None or check.ratio is None:
        return ""
    if check.low is None or check.high is None:
        return format_change(check.ratio)
    low, high = format_change(check.low, 0), format_change(check.high, 0)
    return f"{format_change(check.ratio)} ({low} to {high})"


def _optional(format: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else format(value)


def _at_least(metric: Metric, record: Record) -> str:
    return ">=" if metric.name in record.figures.unseen else ""


def _figure(metric: Metric, record: Record) -> str:
    """A metric other than energy, with its change if that decided something."""
    value, check = record.value(metric.name), record.checks.get(metric.name)
    text = "" if value is None else _at_least(metric, record) + metric.format(value)
    if check and check.verdict != "pass" and check.ratio is not None and not check.is_noise(metric):
        return f"{text} ({format_change(check.ratio)})"
    # The widest of tables has no room for these, unless they matter.
    if metric.of_first_call:
        later = record.value(metric.name.partition(".")[2]) or 0
        return text if (value or 0) > 2 * later + metric.least_step else ""
    return "" if metric.name == "intermediate_bytes" or (metric == LEAKED and not value) else text


def table(records: Sequence[Record]) -> list[list[str]]:
    """A header and a row for each record, without the columns that would be empty."""
    ratios = relative_energy(records)
    names = {
        str(next(iter(r.relative_to.values())))
        for r in records
        if r.relative_to and r.key in ratios
    }
    metrics = {name: m for r in records for name, m in r.metrics.items()}.values()
    several_machines = len({record.machine for record in records}) > 1
    columns: dict[str, Callable[[Record], str]] = {
        "group": lambda r: r.group or "",
        "machine": lambda r: r.machine if several_machines else "",
        "energy": lambda r: (
            _at_least(JOULES, r) + format_joules(r.figures.joules, r.figures.uncertainty)
        ),
        "provenance": lambda r: r.figures.provenance,
        "above idle": lambda r: _optional(format_joules, r.figures.net_joules),
        f"vs {names.pop() if len(names) == 1 else 'reference'}": lambda r: _optional(
            lambda ratio: f"{three_digits(ratio)}×", ratios.get(r.key)
        ),
        "windows": lambda r: _optional(format_count, r.value("recorded.count")),
        "in all": lambda r: _optional(format_joules, r.value("recorded.joules")),
        "for a unit": lambda r: _optional(format_joules, r.value("recorded.joules_per_unit")),
        "cost": lambda r: _optional("{:.3g}".format, r.value("recorded.cost")),
        "time": lambda r: format_seconds(r.figures.seconds),
        **{m.label.removeprefix("peak "): partial(_figure, m) for m in metrics if m != JOULES},
        "change": lambda r: change(r.checks.get("joules")),
        "rules out": lambda r: r.checks["joules"].ruled_out if "joules" in r.checks else "",
        "verdict": lambda r: ", ".join(filter(None, [r.verdict, *marks(r)])),
    }
    labels = ["test", *(record.label for record in records)]
    filled = [[title, *map(cell, records)] for title, cell in columns.items()]
    return [list(row) for row in zip(labels, *(c for c in filled if any(c[1:])), strict=True)]
