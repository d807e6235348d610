"""The summary at the end of a run."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from ..results.file import Results
from ..results.record import Record
from ..text.tables import align, printable
from .columns import table
from .findings import EXPLAINED, caveats, explanations, hungriest_first, remarks, tally
from .sentences import explain, statement
from .totals import describe_session, describe_totals

HUNGRIEST = 10
_COLOURS = {
    "regressed": "red", "accepted": "cyan", "inconclusive": "yellow", "new": "yellow",
    "improved": "green",
}  # fmt: skip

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


def summary(
    results: Results, *, grid_intensity: float | None = None, shown: Collection[str] = ()
) -> Iterator[Line]:
    """`shown` has the ids of the tests whose failure pytest has printed in full."""
    gated = [record for record in results.records if record.gated]
    others = [record for record in results.records if not record.gated]
    hungriest = hungriest_first(others)[:HUNGRIEST]
    if gated:
        yield from _table(gated)
    if hungriest:
        if gated:
            yield "", None
        yield f"the {len(hungriest)} hungriest of {len(others)} tests that are not gated:", "bold"
        header, *rows = align(table(hungriest))
        yield header, "bold"
        yield from ((row, None) for row in rows)
    listed = [*gated, *hungriest]
    if listed:
        yield "", None
    for verdict in EXPLAINED:
        for record, name in explanations(gated, verdict):
            if not (record.id in shown and record.checks[name].fails):
                yield printable(f"{record.label}: {explain(record, name)}"), _COLOURS[verdict]
                for place, growth in statement(record, [name]).blame:
                    yield printable(f"  {place}: {growth}"), None
    for remark in [*remarks(listed), *results.notes]:
        yield printable(f"note: {remark}"), "yellow"
    for line in [
        *describe_totals(results.records, grid_intensity),
        *describe_session(results.session, grid_intensity),
        *caveats(results.records),
    ]:
        yield line, None
    if counts := tally(gated):
        yield f"verdicts: {counts}", "bold"
