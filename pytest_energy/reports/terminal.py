"""The summary at the end of a run."""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from ..results.checks import BEST_TO_WORST, explain
from ..results.file import Results
from ..results.record import Record
from ..tables import align, printable
from .columns import grouped_warnings, table

HUNGRIEST = 10
ESTIMATE_NOTE = (
    "estimated: CPU time × typical watts. It ranks versions of code; it is not a meter reading."
)
_COLOURS = {"regressed": "red", "inconclusive": "yellow", "new": "yellow", "improved": "green"}

Line = tuple[str, str | None]
"""Text, and the pytest markup to show it in."""


def _table(records: Sequence[Record]) -> Iterator[Line]:
    """Rows go under the name of their file, which keeps them narrow."""
    rows = table(records)
    files = [record.id.partition("::")[0] if "::" in record.id else "" for record in records]
    for row, file in zip(rows[1:], files, strict=True):
        row[0] = f"  {row[0][len(file) + 2 :]}" if file else row[0]
    header, *lines = align(rows)
    yield header, "bold"
    for file, group in groupby(zip(files, lines, records, strict=True), key=lambda row: row[0]):
        if file:
            yield printable(file), None
        for _, line, record in group:
            yield line, _COLOURS.get(record.verdict or "")


def tally(records: Sequence[Record]) -> str:
    counts = Counter(record.verdict for record in records)
    return ", ".join(f"{counts[v]} {v}" for v in reversed(BEST_TO_WORST) if counts[v])


def summary(results: Results, *, grid_intensity: float | None = None) -> Iterator[Line]:
    gated = [record for record in results.records if record.gated]
    others = [record for record in results.records if not record.gated]
    hungriest = heapq.nlargest(HUNGRIEST, others, key=lambda record: record.figures.joules or 0)
    if gated:
        yield from _table(gated)
    if hungriest:
        if gated:
            yield "", None
        yield f"the {len(hungriest)} hungriest of {len(others)} tests that are not gated:", "bold"
        header, *rows = align(table(hungriest))
        yield header, "bold"
        yield from ((row, None) for row in rows)
    shown = [*gated, *hungriest]
    if shown:
        yield "", None
    for record in gated:
        for name, check in record.checks.items():
            if check.verdict in ("regressed", "inconclusive"):
                yield printable(f"{record.label}: {explain(name, check)}"), _COLOURS[check.verdict]
    for warning in [*grouped_warnings(shown), *results.notes]:
        yield printable(f"note: {warning}"), "yellow"
    if any(record.figures.provenance != "measured" for record in shown):
        yield ESTIMATE_NOTE, None
    if counts := tally(gated):
        yield f"verdicts: {counts}", "bold"
