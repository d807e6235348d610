"""Plain-text tables and paragraphs."""

import re
import textwrap
from collections.abc import Sequence

WIDTH = 80


def printable(text: str) -> str:
    """Spell out control characters, which would break a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def wrapped(text: str) -> list[str]:
    """Printable lines of at most `WIDTH`. An option stays whole, and a figure with its unit."""
    text = printable(text)
    if 0 < len(text) <= WIDTH:
        return [text]
    indent = " " * (len(text) - len(text.lstrip()) + 2)
    glued = re.sub(r"(?<=\d) (?=[a-zA-Zµ]?i?[JBWsg]\b)", "\0", text)
    lines = textwrap.wrap(glued, WIDTH, subsequent_indent=indent, break_on_hyphens=False)
    return [line.replace("\0", " ") for line in lines]


def align(rows: Sequence[Sequence[str]], widest: int = 100) -> list[str]:
    """Pad each column to its widest cell. A cell past `widest` moves only its own row."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= widest), default=0)
        for column in zip(*cells, strict=True)
    ]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
