"""The table of results that every report for people shows."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from ..results.record import Key, Record
from ..units import format_bytes, format_change, format_joules, format_seconds, three_digits


def _family(record: Record, params: dict[str, Any]) -> tuple[str, ...]:
    test, name, machine = record.key
    return test.partition("[")[0], name, machine, json.dumps(params, sort_keys=True)


def relative_energy(records: Sequence[Record]) -> dict[Key, float]:
    """Each result's energy over that of the sibling that its `relative_to` picks."""
    siblings = {_family(r, dict(r.params)): r for r in records if r.params}
    ratios = {}
    for record in records:
        if record.relative_to and record.figures.joules is not None:
            reference = siblings.get(_family(record, {**record.params, **record.relative_to}))
            if reference and reference.figures.joules:
                ratios[record.key] = record.figures.joules / reference.figures.joules
    return ratios


def energy_change(record: Record) -> str:
    check = record.checks.get("joules")
    if check is None or check.ratio is None:
        return ""
    if check.low is None or check.high is None:
        return format_change(check.ratio)
    return f"{format_change(check.ratio)} ({check.low - 1:+.0%} to {check.high - 1:+.0%})"


def _optional(format: Callable[[float], str], value: float | None) -> str:
    return "" if value is None else format(value)


def table(records: Sequence[Record]) -> list[list[str]]:
    """A header and a row for each record, without the columns that would be empty."""
    ratios = relative_energy(records)
    references = {str(next(iter(r.relative_to.values()))) for r in records if r.key in ratios}
    several_machines = len({record.machine for record in records}) > 1
    columns: dict[str, Callable[[Record], str]] = {
        "test": lambda r: r.label,
        "machine": lambda r: r.machine if several_machines else "",
        "energy": lambda r: format_joules(r.figures.joules, r.figures.uncertainty),
        "provenance": lambda r: r.figures.provenance,
        "above idle": lambda r: _optional(format_joules, r.figures.net_joules),
        f"vs {references.pop() if len(references) == 1 else 'reference'}": lambda r: _optional(
            lambda ratio: f"{three_digits(ratio)}×", ratios.get(r.key)
        ),
        "time": lambda r: format_seconds(r.figures.seconds),
        "memory": lambda r: _optional(format_bytes, r.figures.peak_memory),
        "GPU memory": lambda r: _optional(format_bytes, r.figures.peak_gpu_memory),
        "change": energy_change,
        "verdict": lambda r: r.verdict or ("test failed" if r.outcome == "failed" else ""),
    }
    filled = [[title, *map(cell, records)] for title, cell in columns.items()]
    return [list(row) for row in zip(*(c for c in filled if any(c[1:])), strict=True)]


def grouped_warnings(records: Sequence[Record]) -> list[str]:
    """Each warning once, with the results that it concerns."""
    labels: dict[str, list[str]] = {}
    for record in records:
        for warning in record.figures.warnings:
            labels.setdefault(warning, []).append(record.label)
    return [
        f"{warning} [{found[0] if len(found) == 1 else f'{len(found)} results'}]"
        for warning, found in labels.items()
    ]
