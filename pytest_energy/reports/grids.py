"""A parametrized test with ratio budgets as one short table: a parameter across, the rest down."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from ..results.metrics import Metric
from ..results.pairs import references
from ..results.record import Record
from ..text.tables import WIDTH, align, wrapped

LEGEND = "✓ passes, ? too close to call, ✗ fails"


@dataclass(frozen=True)
class Cell:
    """A result, and the one that its `relative_to` picks."""

    record: Record
    base: Record

    def share(self, metric: Metric) -> float | None:
        own, theirs = self.record.value(metric.name), self.base.value(metric.name)
        return own / theirs if own is not None and theirs else None


@dataclass(frozen=True)
class Grid:
    """The cases of one test function, on one machine."""

    title: str
    across: str
    """The parameter of the columns, whose values are numbers."""
    rows: Mapping[str, Mapping[float, Cell]]
    metrics: Sequence[Metric]
    """Those that have a ratio budget."""
    base: Record | None
    """What all are shown beside, if that is a single result. It is then in no row."""


def _varying(records: Sequence[Record]) -> list[str]:
    first = records[0].params
    return [name for name in first if any(r.params.get(name) != first[name] for r in records)]


def _grid(cells: Sequence[Cell]) -> Grid | None:
    bases = {cell.base.key: cell.base for cell in cells}
    base = next(iter(bases.values())) if len(bases) == 1 else None
    cells = [cell for cell in cells if cell.record is not base]
    records = [cell.record for cell in cells]
    varying = _varying(records) if records else []
    numeric = [n for n in varying if all(type(r.params.get(n)) in (int, float) for r in records)]
    if not numeric:
        return None
    across, rows = numeric[-1], dict[str, dict[float, Cell]]()
    for cell in cells:
        label = " ".join(str(cell.record.params.get(name)) for name in varying if name != across)
        rows.setdefault(label, {})[cell.record.params[across]] = cell
    budgeted = {name for record in records for name in record.checks}
    metrics = [m for m in records[0].metrics.values() if m.ratio_budget in budgeted]
    file, _, test = records[0].id.partition("[")[0].partition("::")
    return Grid(f"{PurePosixPath(file).name}::{test}", across, rows, metrics, base)


def grids(records: Sequence[Record]) -> list[Grid]:
    bases = references(records)
    families: dict[tuple[str, ...], list[Cell]] = {}
    for record in records:
        if record.key in bases and any(map(record.is_ratio_budget, record.checks)):
            family = record.id.partition("[")[0], *record.key[1:]
            families.setdefault(family, []).append(Cell(record, bases[record.key]))
    return [grid for cells in families.values() if (grid := _grid(cells))]


def _mark(record: Record, metric: Metric) -> str:
    """Of all the metric's checks, so that a regression against a baseline shows too."""
    checks = [c for name, c in record.checks.items() if record.metric_of(name) == metric]
    if any(check.fails for check in checks):
        return "✗"
    return "?" if any(c.verdict == "inconclusive" for c in checks) else "✓" if checks else " "


def _text(cell: Cell | None, metrics: Sequence[Metric]) -> str:
    def figure(share: float | None) -> str:
        return "   -" if share is None else f"{share:.2f}" if share < 9.99 else f"{share:4.0f}"

    return " ".join(figure(cell.share(m)) + _mark(cell.record, m) for m in metrics) if cell else ""


def lines(grid: Grid) -> Iterator[str]:
    """A caption and the table. Columns that do not fit go on below."""
    first = next(iter(next(iter(grid.rows.values())).values())).record
    beside = " ".join(str(value) for value in first.relative_to.values() if isinstance(value, str))
    if base := grid.base:
        figures = (f"{m.format(base.value(m.name))} {_mark(base, m)}" for m in grid.metrics)
        beside = f"{beside or base.label} ({', '.join(figures)})"
    yield from wrapped(f"{grid.title}, beside {beside}:")
    values = sorted({value for row in grid.rows.values() for value in row})
    widest = max(len(label) for label in (grid.across, *grid.rows))
    fitting = max(1, (WIDTH - widest) // (6 * len(grid.metrics) + 1))
    for start in range(0, len(values), fitting):
        part = values[start : start + fitting]
        rows = [
            [name, *(_text(r.get(v), grid.metrics) for v in part)] for name, r in grid.rows.items()
        ]
        yield from align([[grid.across, *(f"{value:g}" for value in part)], *rows])
