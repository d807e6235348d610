"""One page that needs no network. The rows are made here, the HTML in templates/."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape
from typing import Any, Generic, TypeVar

from ..profiles import flame
from ..results.checks import Check
from ..results.commits import describe_commit, oldest_first
from ..results.file import Results
from ..results.profile import profile_of
from ..results.record import Record
from ..text.html import load_template as load_template
from ..text.tables import printable
from ..text.units import format_change, format_joules
from . import findings
from .added import Section as Section
from .added import added_sections, answer_of
from .columns import table, verdict_cell
from .domains import parts_of_total
from .sentences import change_and_interval, of_change, problems_of, was_compared
from .totals import describe_session, describe_totals

T = TypeVar("T")

_CHARTED_UNGATED, _MOST_DOTS = 10, 100
_SECTION_BYTES = 1_000_000
"""So that a page stays around 10 MB at most, however many results there are."""
_NARROWEST_RATIO, _WIDEST_RATIO = 1.1, 2  # one wild change must not squeeze the others into dots
_COLOURED_DOMAINS = ("cpu", "dram", "gpu", "wall", "platform")


class _Fitted(Generic[T]):
    """The first `rows` of a list that fit a section, and how many are `left_out`."""

    def __init__(self, items: Sequence[T], bytes_of: Callable[[T], int]) -> None:
        self.rows: list[T] = []
        room = _SECTION_BYTES
        for item in items:
            if (room := room - bytes_of(item)) < 0 and self.rows:
                break
            self.rows.append(item)
        self.left_out = len(items) - len(self.rows)


def _bytes(*texts: str | None) -> int:
    return len(escape(printable("".join(filter(None, texts)))).encode())


def _name_bytes(record: Record) -> int:
    return _bytes(record.label, record.machine, record.group)


class _RatioAxis:
    """One logarithmic scale for every change, so that halving and doubling look alike."""

    def __init__(self, checks: Iterable[Check]) -> None:
        ratios = [r for c in checks for r in (c.low, c.high, c.ratio, 1 + (c.tolerance or 0)) if r]
        widest = max([_NARROWEST_RATIO, *ratios, *(1 / ratio for ratio in ratios)])
        self.high = min(_WIDEST_RATIO, widest**1.05)
        self.low = 1 / self.high

    def x(self, ratio: float) -> float:
        """From 3% to 97% of the width. A ratio beyond the scale is put at its end."""
        return round(50 + 47 * math.log(min(max(ratio, self.low), self.high), self.high), 2)


def _is_worth_drawing(record: Record, name: str) -> bool:
    """An unchanged count has nothing to draw, and noise would fill the scale."""
    check, metric = record.checks[name], record.metric_of(name)
    if not (check.judged or was_compared(check)):
        return False
    if check.verdict != "pass" or record.is_budget(name):
        return True
    return not (metric.noise == "exact" or metric.of_first_call or check.is_noise(metric))


def _change_bytes(row: tuple[Record, Sequence[str]]) -> int:
    lines = of_change(*row).lines
    return 600 + _name_bytes(row[0]) + sum(40 + _bytes(line) for line in lines)


def _changes(records: Sequence[Record]) -> dict[str, Any]:
    drawn = [
        (record, names)
        for record in records
        for names in problems_of(record, (n for n in record.checks if _is_worth_drawing(record, n)))
    ]

    def rank(row: tuple[Record, list[str]]) -> tuple[bool, int]:
        check = row[0].checks[row[1][0]]
        return not check.fails, findings.URGENCY.index(check.verdict)

    # A result's passing metrics must not push another's regression out of sight.
    fitted = _Fitted(sorted(drawn, key=rank), _change_bytes)
    rows = []
    for record, names in fitted.rows:
        check, metric = record.checks[names[0]], record.metric_of(names[0])
        is_budget = record.is_budget(names[0])
        label = f"{metric.label} budget" if is_budget else metric.label
        on_axis = not is_budget and not check.is_noise(metric)
        rows.append((record, check, label, of_change(record, names), on_axis))
    axis = _RatioAxis(check for _, check, *_, on_axis in rows if on_axis)
    urgent = sum(check.fails or check.verdict == "accepted" for _, check, *_ in rows)
    return {"rows": rows, "left_out": fitted.left_out, "urgent": urgent, "axis": axis}


def _finding_bytes(finding: findings.Finding) -> int:
    lines = [line for statement in finding.statements for line in statement.lines]
    return 200 + _bytes(findings.some_of(finding.labels), *lines)


def _figures(records: Sequence[Record]) -> dict[str, Any]:
    fitted = _Fitted(records, lambda record: 200 + _name_bytes(record))
    header, *cells = table(fitted.rows)
    tones = ("regressed" if record.fails else record.verdict for record in fitted.rows)
    rows = list(zip(tones, cells, strict=True))
    return {"header": header, "rows": rows, "left_out": fitted.left_out}


def _charts(
    records: Sequence[Record],
    draw: Callable[[Record], Iterable[Any]],
    size: Callable[[Record], int],
) -> dict[str, Any]:
    fitted = _Fitted(records, size)
    return {"rows": [row for r in fitted.rows for row in draw(r)], "left_out": fitted.left_out}


def _domain_bytes(record: Record) -> int:
    return _name_bytes(record) + sum(300 + 3 * _bytes(name) for name in record.figures.domains)


def _trend_bytes(record: Record) -> int:
    charts = sum(record.value(name) is not None for name in record.metrics)
    return charts * (_name_bytes(record) + 260 * (2 + min(len(record.history), _MOST_DOTS)))


def _domains(record: Record) -> tuple[Record, list[tuple[str, str, float, float]], list[str]]:
    """The parts of the bar, with their left edge and width in percent, and the other domains."""
    parts = parts_of_total(record.figures)
    stacked, beside, left = [], [], 0.0
    for name, reading in record.figures.domains.items():
        label = f"{name} {format_joules(reading.joules)} ({reading.provenance})"
        if name in parts:
            kind = next((kind for kind in _COLOURED_DOMAINS if name.startswith(kind)), "")
            width = 100 * parts[name] / sum(parts.values())
            stacked.append((label, kind, round(left, 2), round(width, 2)))
            left += width
        else:
            beside.append(label)
    return record, stacked, beside


def _trends(record: Record) -> Iterator[tuple[Record, str, int, list[tuple[Any, ...]]]]:
    """Each metric that two runs know. A dot's x is in percent, and its y in pixels, zero at 46."""
    runs = oldest_first([*record.history, record.history_entry()], dict)[-_MOST_DOTS:]
    for name, metric in record.metrics.items():
        known = {i: run[name] for i, run in enumerate(runs) if run.get(name) is not None}
        if len(known) < 2:
            continue
        top, dots = max(known.values()) or 1, []
        for i, value in known.items():
            time = runs[i].get("time")
            when = f"{time[:16].replace('T', ' ')} UTC" if time else "undated"
            when = describe_commit(commit) if (commit := runs[i].get("commit")) else when
            x, y = round(3 + 94 * i / (len(runs) - 1), 2), round(46 - 40 * value / top, 1)
            dots.append((f"{metric.format(value)} ({when})", x, y, i + 1 in known))
        yield record, metric.label, len(runs), dots


def _flames(record: Record) -> Iterator[tuple[Record, dict[str, Any]]]:
    """A regression's is drawn against the ref's."""
    before, check = profile_of(record.figures, "ref_profile"), record.checks.get("joules")
    before = replace(before, joules=check.old) if before and check and check.old else None
    if profile := record.figures.profile:
        yield record, flame.graph(profile, before)


def _flame_bytes(record: Record) -> int:
    return sum(_name_bytes(record) + 320 * graph["boxes"] for _, graph in _flames(record))


def _machines(results: Results) -> dict[str, Any]:
    keys = sorted({record.machine for record in results.records})
    used = {key: results.machines.get(key, {}) for key in keys}
    fields = list(dict.fromkeys(field for machine in used.values() for field in machine))
    rows = [("", [key, *(_plain(used[key].get(field, "")) for field in fields)]) for key in keys]
    return {"header": ["key", *fields], "rows": rows, "left_out": 0}


def _plain(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def render(results: Results, *, grid_intensity: float | None = None) -> str:
    """The whole page. With `grid_intensity`, in grams of CO₂ a kWh, its totals show CO₂ too."""
    records = results.records
    gated = findings.urgent_first(record for record in records if record.gated)
    others = findings.hungriest_first(record for record in records if not record.gated)
    charted = [*gated, *others[:_CHARTED_UNGATED]]
    added = list(added_sections(results))
    verdict, headline = findings.headline(results, answer_of(added))
    totals = describe_totals(records, grid_intensity)
    totals += describe_session(results.session, grid_intensity)
    totals += findings.caveats(results)
    found = findings.findings_of(results)
    worst = found.pop(0) if results.fails else None
    is_gate = findings.has_verdicts(results)
    uncharted = [finding for finding in found if finding.kind not in ("failed", "accepted")]
    with_domains = [record for record in charted if record.figures.domains]
    return load_template(
        "pytest_energy.reports", "page.html", also_from=["pytest_energy.profiles"]
    ).render(
        verdict=verdict,
        headline=headline,
        worst=worst,
        overview=findings.overview(results) if is_gate else totals,
        totals=_Fitted(totals if is_gate else [], _bytes),
        uncharted=_Fitted(uncharted, _finding_bytes),
        notes=_Fitted(results.notes, lambda note: 10 + _bytes(note)),
        changes=_changes(gated),
        flames=_charts(
            [r for r in charted if "profile" in r.figures.others], _flames, _flame_bytes
        ),
        script=flame.script(),
        added=added,
        gated=_figures(gated),
        changed_functions=any(record.incidental for record in gated),
        others=_figures(others),
        domains=_charts(with_domains, lambda record: [_domains(record)], _domain_bytes),
        trends=_charts([record for record in charted if record.history], _trends, _trend_bytes),
        remarks=_Fitted(findings.remarks([*gated, *others]), lambda remark: 10 + _bytes(remark)),
        machines=_machines(results),
        marks=findings.marks,
        some_of=findings.some_of,
        verdict_cell=verdict_cell,
        format_change=format_change,
        change_and_interval=change_and_interval,
    )
