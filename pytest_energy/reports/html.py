"""One page that needs no network and no script."""

from collections.abc import Iterator, Sequence
from importlib.resources import files

from ..results.checks import BUDGETS, COUNTS, METRICS, explain
from ..results.file import Results
from ..results.record import Record
from ..units import format_joules
from . import charts, findings
from .columns import table
from .domains import parts_of_total
from .markup import OPEN_ROWS, folded, html_list, html_table, html_text
from .study_page import study_sections
from .totals import describe_totals

_CHARTED_UNGATED = 10
_COLOURED_DOMAINS = ("cpu", "dram", "gpu", "wall", "platform")


def _row(name: str, chart: str, detail: str, kind: str = "") -> str:
    return f'<div class="row {kind}"><div>{name}</div><div>{chart}</div><div>{detail}</div></div>'


class _Page:
    def __init__(self, results: Results) -> None:
        self._results = results
        self._gated = findings.urgent_first(r for r in results.records if r.gated)
        self._others = findings.hungriest_first(r for r in results.records if not r.gated)
        self._machines = sorted({record.machine for record in results.records})

    def sections(self) -> Iterator[tuple[str, str, str]]:
        """The title, the legend and the body of each section that has something to show."""
        records = [*self._gated, *self._others]
        found = (
            ("Notes", "", html_list(self._results.notes)),
            (
                "Changes",
                "The dot is the change, the line its interval, and the grey band the tolerance. "
                "An arrow marks what runs off the scale.",
                self._changes(),
            ),
            *study_sections(self._gated),
            ("Results", "Figures are for one call.", self._figures(self._gated)),
            ("Tests not gated", "Hungriest first.", self._figures(self._others)),
            (
                "Domains",
                "A bar splits one result's total. Domains that overlap are listed, not stacked.",
                self._domains([*self._gated, *self._others[:_CHARTED_UNGATED]]),
            ),
            (
                "History",
                "One dot a run, oldest first, drawn from zero. Point at a dot for its figure.",
                self._history([*self._gated, *self._others[:_CHARTED_UNGATED]]),
            ),
            ("Warnings and remarks", "", html_list(findings.remarks(records))),
            ("Machines", "", self._machine_table()),
        )
        return (section for section in found if section[2])

    def _name(self, record: Record) -> str:
        tags = [*findings.marks(record), *([record.machine] if len(self._machines) > 1 else [])]
        marks = "".join(f' <span class="tag">{html_text(tag)}</span>' for tag in tags)
        return f"<code>{html_text(record.label)}</code>{marks}"

    def _changes(self) -> str:
        checks = [(r, name, check) for r in self._gated for name, check in r.checks.items()]
        # An unchanged count has nothing to draw.
        checks = [c for c in checks if c[1] not in COUNTS or c[2].verdict != "pass"]
        axis = charts.RatioAxis(check for _, name, check in checks if name not in BUDGETS)
        rows = []
        for record, name, check in checks:
            detail = html_text(explain(name, check).replace(" -> ", " → "))
            if BUDGETS.get(name, name) == "joules":
                detail += f' <span class="tag">{record.figures.provenance}</span>'
            chart = "" if name in BUDGETS else axis.interval(check)
            label = f"<b>{check.verdict}</b> {html_text(findings.check_label(name))}"
            rows.append(
                (
                    check.verdict,
                    _row(f"{self._name(record)}<br>{label}", chart, detail, check.verdict),
                )
            )
        # A result's passing metrics must not push another's regression out of sight.
        urgent = [row for verdict in findings.EXPLAINED for v, row in rows if v == verdict]
        rest = [row for verdict, row in rows if verdict not in findings.EXPLAINED]
        scale = _row("", axis.labels(), "", "scale")
        return folded([*urgent, *rest], scale, shown=max(OPEN_ROWS, len(urgent)))

    def _figures(self, records: Sequence[Record]) -> str:
        header, *rows = table(records)
        return html_table(header, zip((r.verdict or "" for r in records), rows, strict=True))

    def _domains(self, records: Sequence[Record]) -> str:
        rows = []
        for record in records:
            parts = parts_of_total(record.figures)
            stack, key, beside = [], [], []
            for name, reading in record.figures.domains.items():
                label = f"{name} {format_joules(reading.joules)} ({reading.provenance})"
                if name in parts:
                    kind = next((k for k in _COLOURED_DOMAINS if name.startswith(k)), "")
                    stack.append((kind, label, parts[name]))
                    key.append(f'<span class="key {kind}">{html_text(label)}</span>')
                else:
                    beside.append(html_text(label))
            detail = " ".join(key)
            if beside:
                detail += (
                    f"<small>not {'added' if parts else 'stacked'}: {', '.join(beside)}</small>"
                )
            if detail:
                rows.append(
                    _row(self._name(record), charts.stacked(stack) if stack else "", detail)
                )
        return folded(rows)

    def _history(self, records: Sequence[Record]) -> str:
        rows = []
        for record in records:
            runs = [*record.history, record.history_entry()]
            for name, metric in METRICS.items():
                points = [
                    (f"{metric.format(run.get(name))} ({_when(run.get('time'))})", run.get(name))
                    for run in runs
                ]
                known = [label for label, value in points if value is not None]
                if len(known) > 1:
                    rows.append(
                        _row(
                            f"{self._name(record)}<br>{html_text(metric.label)}, {len(runs)} runs",
                            charts.trend(points),
                            f"{html_text(known[0])} →<br>{html_text(known[-1])}",
                        )
                    )
        return folded(rows)

    def _machine_table(self) -> str:
        machines = {key: self._results.machines.get(key, {}) for key in self._machines}
        fields = list(dict.fromkeys(field for machine in machines.values() for field in machine))
        rows = (
            ("", [key, *(_plain(machine.get(field, "")) for field in fields)])
            for key, machine in machines.items()
        )
        return html_table(["key", *fields], rows)


def _when(time: str | None) -> str:
    return f"{time[:16].replace('T', ' ')} UTC" if time else "undated"


def _plain(value: object) -> object:
    return ", ".join(map(str, value)) if isinstance(value, list) else value


def render(results: Results, *, grid_intensity: float | None = None) -> str:
    verdict, headline = findings.headline(results.records)
    overview = [
        findings.tally(results.records),
        *describe_totals(results.records, grid_intensity),
        *findings.estimate_note(results.records),
    ]
    lines = "".join(f"<p>{html_text(line)}</p>" for line in overview if line)
    sections = "\n".join(
        f'<section><h2>{title}</h2><p class="legend">{legend}</p>\n{body}</section>'
        for title, legend, body in _Page(results).sections()
    )
    style = (files("pytest_energy.reports") / "page.css").read_text(encoding="utf-8")
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Energy: {headline}</title>
<style>{style}</style>
</head>
<body>
<header class="{verdict or ""}"><h1>Energy: {headline}</h1>{lines}</header>
{sections}
</body>
</html>
"""
