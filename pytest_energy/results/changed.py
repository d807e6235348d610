"""The functions that a change touched, and whether any gated test measured them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from .codec import Count


@dataclass(frozen=True)
class ChangedFunction:
    """One that is new or was edited. It is `measured` if it ran inside a gated figure."""

    function: str
    file: str
    line: Count
    measured: bool
    why_not: str | None = None
    """Why ordinary tests could not measure it either, if they were tried."""


def combined(rows: Iterable[ChangedFunction]) -> tuple[ChangedFunction, ...]:
    """The rows of several parts of a run: a function is measured if any part measured it."""
    found: dict[tuple[str, int], ChangedFunction] = {}
    for row in rows:
        known = found.get((row.file, row.line), row)
        measured, why_not = row.measured or known.measured, row.why_not or known.why_not
        found[row.file, row.line] = replace(
            row, measured=measured, why_not=None if measured else why_not
        )
    return tuple(found[place] for place in sorted(found))
