"""Plain-text tables."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Spell out control characters, which would break a line or steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def align(rows: Sequence[Sequence[str]], widest: int = 100) -> list[str]:
    """Pad each column to its widest cell. A cell past `widest` moves only its own row."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [
        max((len(cell) for cell in column if len(cell) <= widest), default=0)
        for column in zip(*cells, strict=True)
    ]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
