"""Text, lists and tables as HTML."""

from collections.abc import Iterable, Sequence
from html import escape

from ..tables import printable

OPEN_ROWS = 25
"""Further rows are folded away, and a browser does not lay out what is folded."""


def html_text(text: object) -> str:
    return escape(printable(str(text)))


def folded(rows: Sequence[str], before: str = "", after: str = "", shown: int = OPEN_ROWS) -> str:
    def block(part: Sequence[str]) -> str:
        return "\n".join([before, *part, after]) if part else ""

    if len(rows) <= shown:
        return block(rows)
    summary = f"<summary>{len(rows) - shown:,} more</summary>"
    return f"{block(rows[:shown])}<details>{summary}{block(rows[shown:])}</details>"


def html_list(lines: Iterable[str]) -> str:
    return folded([f"<li>{html_text(line)}</li>" for line in lines], "<ul>", "</ul>")


def html_table(header: Sequence[str], rows: Iterable[tuple[str, Sequence[object]]]) -> str:
    """Each row comes with its CSS class."""
    titles = "".join(f"<th>{html_text(title)}</th>" for title in header)
    lines = [
        f'<tr class="{kind}">{"".join(f"<td>{html_text(cell)}</td>" for cell in cells)}</tr>'
        for kind, cells in rows
    ]
    before = f'<div class="wide"><table><thead><tr>{titles}</tr></thead><tbody>'
    return folded(lines, before, "</tbody></table></div>")
