"""The table of results in 80 columns."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from textwrap import wrap

from ..results.metrics import JOULES
from ..results.record import Record
from ..text.tables import WIDTH, printable
from . import columns
from .findings import marks, urgent_first
from .sentences import change_of, problems_of

Line = tuple[str, str | None]
"""Text, and the pytest markup to show it in."""

_GAP = 2
_ROOM_FOR_NAMES = 28
"""Further columns give way to names of this length. A longer name may get a line of its own."""
_WIDEST_CELL = 24
_ALWAYS = ("old", "new", "energy", "change", "provenance", "verdict")
_COLOURS = {"accepted": "cyan", "inconclusive": "yellow", "new": "yellow", "improved": "green"}


@dataclass(frozen=True)
class _Row:
    heading: str
    """Rows go under the name of their file and machine, which keeps them narrow."""
    name: str
    cells: Mapping[str, str]
    """By their column's title."""
    colour: str | None


def _clip(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."


def _other_checks(record: Record, new: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Each metric besides energy that moved, and each budget that was not kept."""
    moved = [n for n, c in record.checks.items() if columns.has_moved(c, record.metric_of(n))]
    for name, *_ in problems_of(record, moved):
        check, metric = record.checks[name], record.metric_of(name)
        cells = {
            new: metric.format(check.new),
            "verdict": columns.verdict_cell(check.verdict, check.fails),
        }
        if not record.is_budget(name):
            cells |= {"old": metric.format(check.old), "change": change_of(check, metric)}
        elif check.verdict == "regressed":
            cells["verdict"] = "over budget"
        if name != JOULES.name:
            yield metric.label, cells


def _rows(records: Sequence[Record], cells: Mapping[str, Sequence[str]]) -> Iterator[_Row]:
    several_machines = len({record.machine for record in records}) > 1
    for index, record in enumerate(records):
        file, name = "", record.label
        if "::" in record.id:
            file, _, name = name.partition("::")
        heading = f"{file} on {record.machine}".strip() if several_machines else file
        indent = "  " if heading else ""
        colour = "red" if record.fails else _COLOURS.get(record.verdict or "")
        own = {title: _clip(column[index]) for title, column in cells.items() if column[index]}
        yield _Row(heading, indent + printable(name), own, colour)
        for label, figures in _other_checks(record, "new" if "new" in cells else "energy"):
            yield _Row(heading, f"{indent}  {printable(label)}", figures, colour)
        for mark in marks(record):
            yield _Row(heading, f"{indent}  ({mark})", {}, colour)


def _split(widths: Mapping[str, int], room: int, spare: Collection[str]) -> list[list[str]]:
    """The titles of one table or more. A `spare` column is left out if the first has no room."""

    def fits(titles: Sequence[str]) -> bool:
        return sum(widths[title] + _GAP for title in titles) <= room

    first = [title for title in widths if title in _ALWAYS]
    tables = [first]
    for title in widths:
        if title not in _ALWAYS and title not in spare:
            if not fits([*tables[-1], title]):
                tables.append([])
            tables[-1].append(title)
    for title in widths:
        if title in spare and fits([*first, title]):
            first.append(title)
    return [[title for title in widths if title in titles] for titles in tables]


def _lines(rows: Sequence[_Row], widths: Mapping[str, int]) -> Iterator[Line]:
    room = WIDTH - sum(width + _GAP for width in widths.values())
    names = max([len("test"), *(len(row.name) for row in rows if len(row.name) <= room)])

    def line(name: str, cells: Mapping[str, str]) -> str:
        padded = (cells.get(title, "").ljust(width) for title, width in widths.items())
        return (" " * _GAP).join([name.ljust(names), *padded]).rstrip()

    yield line("test", {title: _clip(title) for title in widths}), "bold"
    heading = ""
    for row in rows:
        if row.heading != heading:
            heading = row.heading
            yield from ((part, None) for part in wrap(printable(heading), WIDTH))
        name = row.name
        if len(name) > names:
            parts = wrap(name, WIDTH, subsequent_indent="    ", break_on_hyphens=False)
            name = parts.pop() if len(parts) > 1 and len(parts[-1]) <= names else ""
            yield from ((part, row.colour) for part in parts)
        if text := line(name, row.cells):
            yield text, row.colour


def table(records: Sequence[Record]) -> Iterator[Line]:
    """What failed comes first. Counts and sums that do not fit follow in a table of their own."""
    records = urgent_first(r for r in records if r.fails) + [r for r in records if not r.fails]
    several_provenances = len({record.figures.provenance for record in records}) > 1
    metrics = columns.other_metrics(records)
    wanted: dict[str, columns.Cell] = {
        **columns.energy_columns(records),
        "provenance": lambda r: r.figures.provenance if several_provenances else "",
        **columns.requested_columns(records),
        **{title: partial(columns.figure, metric) for title, metric in metrics.items()},
        "above idle": columns.above_idle,
        "verdict": lambda r: columns.verdict_cell(r.verdict, r.fails),
    }
    rows = list(_rows(records, columns.filled(wanted, records)))
    widths = dict.fromkeys(wanted, 0)
    for row in rows:
        for title, cell in row.cells.items():
            widths[title] = max(widths[title], len(cell))
    widths = {title: max(width, len(_clip(title))) for title, width in widths.items() if width}
    # A noisy figure that was compared gets a row when it moves, so it can do without a column.
    compared = {name for record in records for name in record.checks}
    spare = [t for t, m in metrics.items() if m.noise != "exact" and m.name in compared]
    room = WIDTH - min(_ROOM_FOR_NAMES, max(len("test"), *(len(row.name) for row in rows)))
    first, *further = _split(widths, room, [*spare, "above idle"])
    yield from _lines(rows, {title: widths[title] for title in first})
    for titles in further:
        yield "", None
        having = [row for row in rows if row.cells.keys() & titles]
        yield from _lines(having, {title: widths[title] for title in titles})
