"""One row a result, in base units, for spreadsheets and data frames."""

import csv
import io
import json
import re
from collections.abc import Mapping
from typing import Any

from ..results.file import Results
from ..results.measurement import utc_text
from ..results.metrics import BUILT_IN, SECONDS
from ..results.record import PROFILES, Record
from .totals import calls, kwh, spent_joules

_METRICS = [name for name in BUILT_IN if name != SECONDS.name]
_FIRST = ("id", "name", "machine", "verdict", *_METRICS, "uncertainty", "provenance", SECONDS.name)
_NOT_COPIED = (
    "params", "extra", "checks", "domains", "windows", "history", "relative_to", "pace", "kernels",
    "first_call", "ran_after", "commit", "blame", "recorded", "rules", *PROFILES,
)  # fmt: skip
_GROUPS = ("kernels.", "params.", "extra.", "checks.", "domains.")
_BREAK = r"[;,\t\r\n]"
_NUMBER = rf"[-+]\d+(\.\d*)?(e[-+]?\d+)?[\])}}]*({_BREAK}|$)"
_INNER_FORMULA = re.compile(rf'{_BREAK}([^\S\t\r\n]|")*(?=[-=+@])(?!{_NUMBER})')
"""A spreadsheet that splits at another sign than ours heeds no quotes, and starts a cell there."""


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = text.replace("\0", "\\x00")  # the csv module refuses it before Python 3.11
    text = _INNER_FORMULA.sub(r"\g<0>'", text)
    # A spreadsheet would run these as formulas, quoted or not.
    is_formula = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_formula else text


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix}.{name}": value for name, value in values.items()}


def _row(record: Record, grid_intensity: float | None) -> dict[str, Any]:
    row = {
        name: value
        for name, value in record.to_dict().items()
        if name not in _NOT_COPIED and name not in record.unknown
    }
    windows, spent = record.figures.windows, spent_joules(record)
    row |= {
        **{name: record.value(name) for name in record.metrics},
        "warnings": "; ".join(record.figures.warnings),
        "warning_codes": " ".join(row["warning_codes"]),
        "unseen": " ".join(record.figures.unseen),
        "start": utc_text(min(window.start for window in windows)) if windows else None,
        "end": utc_text(max(window.end for window in windows)) if windows else None,
        "commit": record.commit and record.commit["id"],
        "dirty": record.commit and record.commit.get("dirty"),
        "fails": record.gated and record.fails,
        "calls": calls(record) or None,
        "total_joules": spent,
        "total_kwh": None if spent is None else kwh(spent),
    }
    if grid_intensity is not None:
        row["total_co2_grams"] = None if spent is None else kwh(spent) * grid_intensity
    row |= _prefixed("params", record.params) | _prefixed("extra", record.extra)
    row |= _prefixed("kernels", record.counts.get("kernels", {}))
    row |= _prefixed("recorded", record.figures.figure("recorded") or {})
    for name, check in record.checks.items():
        row |= _prefixed(f"checks.{name}", {**vars(check), "ratio": check.ratio})
    for name, reading in record.figures.domains.items():
        row |= _prefixed(f"domains.{name}", vars(reading))
    return row


def _rows(results: Results, grid_intensity: float | None) -> list[dict[str, Any]]:
    """A test without a result gets a row too, and so does each problem of the whole run."""
    rows = [_row(record, grid_intensity) for record in results.records]
    measured = {record.id for record in results.records}
    rows += [{"id": test} for test in results.missing if test not in measured]
    for row in rows:
        if row["id"] in results.missing:
            row |= {"fails": True, "problem": results.missing[row["id"]]}
    return rows + [{"fails": True, "problem": problem} for problem in results.problems]


def render(results: Results, *, grid_intensity: float | None = None) -> str:
    rows = _rows(results, grid_intensity)
    names = dict.fromkeys([*_FIRST, *(name for row in rows for name in row)])
    columns = sorted(names, key=lambda name: [name.startswith(g) for g in reversed(_GROUPS)])
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()
