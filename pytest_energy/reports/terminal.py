"""The summary at the end of a run. A terminal shows its end, so the verdict comes last."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from ..results.file import Results
from ..results.record import Record
from ..text.tables import wrapped
from . import findings, grids
from .terminal_table import Line, table
from .totals import describe_session, describe_totals

HUNGRIEST = 10


def _prose(texts: Iterable[str], markup: str | None = None, indent: str = "") -> list[Line]:
    return [(line, markup) for text in texts for line in wrapped(indent + text)]


def _table(caption: str, records: Sequence[Record]) -> list[Line]:
    if not records:
        return []
    provenances = {record.figures.provenance for record in records}
    caption += f" ({provenances.pop()}):" if len(provenances) == 1 else ":"
    return [*_prose([caption]), *table(records)]


def _grids(records: Sequence[Record]) -> Iterator[list[Line]]:
    found = grids.grids(records)
    if found:
        labels = dict.fromkeys(metric.label for grid in found for metric in grid.metrics)
        yield _prose([f"{' and '.join(labels)} as ratios ({grids.LEGEND})"], "bold")
    for grid in found:
        yield [(line, "red" if "✗" in line else None) for line in grids.lines(grid)]


def _finding(finding: findings.Finding) -> list[Line]:
    colour = "red" if finding.fails else "cyan" if finding.kind == "accepted" else "yellow"
    lines = _prose([findings.some_of(finding.labels)], "bold")
    indent = "  " if finding.labels else ""
    for statement in finding.statements:
        sentence, *details = statement.lines
        lines += _prose([sentence], colour, indent) + _prose(details, None, indent)
    return lines


def _totals(results: Results, grid_intensity: float | None) -> list[str]:
    """Beside verdicts, one line is enough, unless the user asked for the run's CO₂."""
    totals = describe_totals(results.records, grid_intensity)
    session = describe_session(results.session, grid_intensity)
    if findings.has_verdicts(results) and grid_intensity is None:
        return session[:1] or totals
    return totals + session


def summary(
    results: Results, *, grid_intensity: float | None = None, shown: Collection[str] = ()
) -> Iterator[Line]:
    """`shown` has the ids of the tests whose failure pytest has already printed in full."""
    gated = [record for record in results.records if record.gated]
    others = [record for record in results.records if not record.gated]
    incidental = [record for record in gated if record.incidental]
    hungriest = [] if incidental else findings.hungriest_first(others)[:HUNGRIEST]
    notes = [*findings.remarks([*gated, *hungriest]), *results.notes]
    # That many tests share a cause is news, though each of their failures has been printed.
    untold = [
        finding
        for finding in findings.findings_of(results)
        if not (finding.fails and len(finding.ids) == 1 and all(i in shown for i in finding.ids))
    ]
    against = f", against {results.compared_with}" if results.compared_with else ""
    paragraphs = [
        _table(f"energy of one call{against}", [each for each in gated if not each.incidental]),
        _table(f"imports, and changed functions in their tests{against}", incidental),
        _table(f"the {len(hungriest)} hungriest of {len(others):,} tests not gated", hungriest),
        *_grids(gated),
        _prose((f"note: {note}" for note in notes), "yellow")
        + _prose([*_totals(results, grid_intensity), *findings.caveats(results)]),
        *map(_finding, sorted(untold, key=lambda finding: finding.fails)),
        _prose(findings.closing(results), "red" if results.fails else "bold"),
    ]
    for index, paragraph in enumerate(filter(None, paragraphs)):
        yield from [("", None), *paragraph] if index else paragraph
