"""A report for a pull request or a job summary, in GitHub's Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..results.file import Results
from ..results.record import Record
from ..text.tables import printable
from ..text.units import counted
from . import findings
from .added import added_sections, answer_of
from .columns import table
from .sentences import Statement
from .totals import describe_session, describe_totals

LIMIT = 64_000
"""GitHub refuses a comment of over 65,536 characters; the rest is for a workflow's own words."""
HUNGRIEST = 10
_LONGEST_TEXT = 2000
_MOST_ROWS = LIMIT // 32
_FRAME = 300
"""Enough for a section's title, its tags and the line on what was left out."""
_ICONS = {"accepted": "☑️", "inconclusive": "⚠️", "pass": "✅", "improved": "✅"}

# GitHub finds mentions, issue numbers, links, emoji and formulas after it has undone
# backslashes, so only a code span keeps them text. A file's line number is none of those.
_NEEDS_CODE = re.compile(r"[@#$`]|:(?!\d+[).,]*$)\S|www\.|GH-\d|^(\d+[.)]|[-+]+)$", re.IGNORECASE)
# An underscore inside a word starts no emphasis.
_MARKUP = re.compile(r"[\\*\[\]<>&~|]|(?<![a-zA-Z0-9])_|_(?![a-zA-Z0-9])")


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
    unwritten: int = 0
    """How many further items were not worth writing, since they could never fit."""

    @property
    def size(self) -> int:
        return _FRAME + _size([*self.header, *self.items])

    def lines(self, room: int) -> list[str]:
        body = self.body(room)
        if self.collapsed:
            return [f"<details><summary>{self.title}</summary>", "", *body, "", "</details>", ""]
        return [f"### {self.title}", "", *body, ""]

    def body(self, room: int) -> list[str]:
        room -= _FRAME + _size(self.header)
        kept = [item for item in self.items if (room := room - _size([item])) >= 0]
        body = [*self.header, *kept] if kept else []
        total = len(self.items) + self.unwritten
        if left_out := total - len(kept):
            body += [
                "",
                f"_{left_out:,} of {total:,} left out to fit GitHub's size limit; "
                "the JSON report has everything._",
            ]
        return body


def _prose(statement: Statement) -> list[str]:
    return [as_text(text) for text in (statement.sentence, *statement.details)]


def _blame(statement: Statement) -> list[str]:
    return [
        f"- {_code(place)}: {as_text(growth.replace(' -> ', ' → '))}"
        for place, growth in statement.blame
    ]


def _item(finding: findings.Finding) -> str:
    """Blame follows all the sentences, since a list cannot stand in the middle of a paragraph."""
    subject = f"{findings.some_of(finding.labels, _code)}: " if finding.labels else ""
    text = "<br>".join(line for each in finding.statements for line in _prose(each))
    blame = [line for each in finding.statements for line in _blame(each)]
    return "\n  ".join([f"- {subject}{text}", *blame])


def _opening(results: Results, worst: findings.Finding | None) -> list[str]:
    """The worst failure in full, or else the verdict."""
    overview = ["<br>".join(map(as_text, findings.overview(results))), ""]
    if not worst:
        verdict, text = findings.headline(results)
        if verdict is None:
            return [f"## Energy: {as_text(answer_of(added_sections(results))) or text}", ""]
        return [f"## {_ICONS[verdict]} Energy: {text}", "", *overview]
    sentence, *rest = (line for each in worst.statements for line in _prose(each))
    subject = [findings.some_of(worst.labels, _code)] if worst.labels else []
    blame = [line for each in worst.statements for line in _blame(each)]
    body = _Section("", ["<br>".join([*subject, *rest]), *blame]).body(LIMIT // 4)
    return [f"## ❌ {sentence}", "", *body, "", *overview]


def _table(title: str, records: Sequence[Record]) -> _Section:
    header, *rows = table(records[:_MOST_ROWS])

    def line(first: str, cells: Sequence[str]) -> str:
        return f"| {' | '.join([first, *(as_text(cell, in_table=True) for cell in cells)])} |"

    return _Section(
        title,
        [line(_code(row[0], in_table=True), row[1:]) for row in rows],
        [line(header[0], header[1:]), "| --- " * len(header) + "|"],
        unwritten=len(records) - len(rows),
    )


def _sections(results: Results, found: Sequence[findings.Finding]) -> list[_Section]:
    gated = findings.urgent_first(record for record in results.records if record.gated)
    others = findings.hungriest_first(record for record in results.records if not record.gated)
    hungriest = others[:HUNGRIEST]
    tests = [record for record in gated if not record.incidental]
    incidental = [record for record in gated if record.incidental]
    notes = [*results.notes, *findings.remarks([*gated, *hungriest])]
    failed = [_item(finding) for finding in found if finding.kind == "failed"]
    unjudged = [_item(finding) for finding in found if finding.fails and finding.kind != "failed"]
    sections = [
        _Section("Other failures", failed, collapsed=False),
        _Section("What could not be judged", unjudged, collapsed=False),
        _Section("Let through", [_item(f) for f in found if not f.fails], collapsed=False),
        _Section("Notes", [f"- {as_text(note)}" for note in notes], collapsed=False),
        _table(f"{counted(len(tests), 'gated result')}, per call", tests),
        _table("Imports, and changed functions in their tests", incidental),
        _table(f"The {len(hungriest)} hungriest of {len(others):,} tests not gated", hungriest),
    ]
    return [section for section in sections if section.items]


def render(results: Results, *, grid_intensity: float | None = None) -> str:
    found = findings.findings_of(results)
    lines = _opening(results, found.pop(0) if results.fails else None)
    ending = [
        *describe_totals(results.records, grid_intensity),
        *describe_session(results.session, grid_intensity),
        *findings.caveats(results),
    ]
    footer = ["<br>\n".join(f"<sub>{as_text(line)}</sub>" for line in ending)]
    sections = _sections(results, found)
    for index, section in enumerate(sections, 1):
        # Earlier sections matter more, but none may crowd the later ones out altogether.
        reserved = sum(min(later.size, LIMIT // 16) for later in sections[index:])
        lines += section.lines(LIMIT - _size([*lines, *footer]) - reserved)
    return "\n".join([*lines, *footer]).rstrip() + "\n"
