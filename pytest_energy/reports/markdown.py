"""A report for a pull request or a job summary, in GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..results.checks import Verdict
from ..results.file import Results
from ..results.record import Record
from ..text.tables import printable
from ..text.units import counted
from . import findings
from .added import added_sections, answer_of
from .columns import table
from .sentences import explain, statement
from .totals import describe_session, describe_totals

LIMIT = 64_000
"""GitHub refuses a comment of over 65,536 characters; the rest is for a workflow's own words."""
HUNGRIEST = 10
_LONGEST_TEXT = 2000
_FRAME = 300
"""Enough for a section's title, its tags and the line on what was left out."""
_ICONS = {"regressed": "❌", "accepted": "☑️", "inconclusive": "⚠️", "pass": "✅", "improved": "✅"}

# GitHub finds mentions, issue numbers, links, emoji and formulas after it has undone
# backslashes, so only a code span keeps them text.
_NEEDS_CODE = re.compile(r"[@#$`]|:\S|www\.|GH-\d|^(\d+[.)]|[-+]+)$", re.IGNORECASE)
_MARKUP = re.compile(r"[\\*_\[\]<>&~|]")


def _clip(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _code(text: str, in_table: bool = False) -> str:
    text = _clip(text)
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " if "`" in text or not text else ""
    # A table is cut into cells before its code spans are read.
    return fence + padding + (text.replace("|", "\\|") if in_table else text) + padding + fence


def as_text(text: str, in_table: bool = False) -> str:
    """Markdown that shows these very words, on one line."""
    return " ".join(
        _code(word, in_table) if _NEEDS_CODE.search(word) else _MARKUP.sub(r"\\\g<0>", word)
        for word in _clip(text).split()
    )


def _size(lines: Iterable[str]) -> int:
    """In bytes, which are never fewer than the characters, however those are counted."""
    return sum(len(line.encode()) + 1 for line in lines)


@dataclass(frozen=True)
class _Section:
    title: str
    items: Sequence[str]
    header: Sequence[str] = ()
    collapsed: bool = True

    @property
    def size(self) -> int:
        return _FRAME + _size([*self.header, *self.items])

    def lines(self, room: int) -> list[str]:
        room -= _FRAME + _size(self.header)
        kept = [item for item in self.items if (room := room - _size([item])) >= 0]
        body = [*self.header, *kept] if kept else []
        if left_out := len(self.items) - len(kept):
            body += [
                "",
                f"_{left_out:,} of {len(self.items):,} left out to fit GitHub's size limit; "
                "the JSON report has everything._",
            ]
        if self.collapsed:
            return [f"<details><summary>{self.title}</summary>", "", *body, "", "</details>", ""]
        return [f"### {self.title}", "", *body, ""]


def _explained(title: str, records: Sequence[Record], verdict: Verdict) -> _Section:
    several_machines = len({record.machine for record in records}) > 1
    items = [
        f"- {_code(record.label)}"
        + (f" on {_code(record.machine)}" if several_machines else "")
        + "".join(f" ({mark})" for mark in findings.marks(record))
        + f": {as_text(explain(record, name).replace(' -> ', ' → '))}"
        + "".join(
            f"\n  - {_code(place)}: {as_text(growth.replace(' -> ', ' → '))}"
            for place, growth in statement(record, [name]).blame
        )
        for record, name in findings.explanations(records, verdict)
    ]
    return _Section(title, items, collapsed=False)


def _table(title: str, records: Sequence[Record]) -> _Section:
    header, *rows = table(records)
    notes = ["; ".join(findings.check_notes(record)) for record in records]
    if any(notes):
        header, rows = [*header, "note"], [[*r, n] for r, n in zip(rows, notes, strict=True)]

    def line(first: str, cells: Sequence[str]) -> str:
        return f"| {' | '.join([first, *(as_text(cell, in_table=True) for cell in cells)])} |"

    return _Section(
        title,
        [line(_code(row[0], in_table=True), row[1:]) for row in rows],
        [line(header[0], header[1:]), "| --- " * len(header) + "|"],
    )


def _sections(results: Results) -> list[_Section]:
    gated = findings.urgent_first(record for record in results.records if record.gated)
    others = findings.hungriest_first(record for record in results.records if not record.gated)
    hungriest = others[:HUNGRIEST]
    notes = [*results.notes, *findings.remarks([*gated, *hungriest])]
    sections = [
        _explained("Regressed", gated, "regressed"),
        _explained("Accepted", gated, "accepted"),
        _explained("Inconclusive", gated, "inconclusive"),
        _Section("Notes", [f"- {as_text(note)}" for note in notes], collapsed=False),
        _table(f"{counted(len(gated), 'gated result')}, per call", gated),
        _table(f"The {len(hungriest)} hungriest of {len(others):,} tests not gated", hungriest),
    ]
    return [section for section in sections if section.items]


def render(results: Results, *, grid_intensity: float | None = None) -> str:
    verdict, headline = findings.headline(results.records)
    if verdict is None:
        headline = as_text(answer_of(added_sections(results))) or headline
    lines = [" ".join(filter(None, ["##", _ICONS.get(verdict or ""), "Energy:", headline])), ""]
    if counts := findings.tally(results.records):
        lines += [counts, ""]
    ending = [
        *describe_totals(results.records, grid_intensity),
        *describe_session(results.session, grid_intensity),
        *findings.caveats(results.records),
    ]
    footer = ["<br>\n".join(f"<sub>{as_text(line)}</sub>" for line in ending)]
    sections = _sections(results)
    for index, section in enumerate(sections, 1):
        # Earlier sections matter more, but none may crowd the later ones out altogether.
        reserved = sum(min(later.size, LIMIT // 16) for later in sections[index:])
        lines += section.lines(LIMIT - _size([*lines, *footer]) - reserved)
    return "\n".join([*lines, *footer]).rstrip() + "\n"
