"""Letting an intended regression through."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ..results.record import Record

Patterns = Mapping[str, str]
"""Each with where it was given, such as ``--energy-accept``."""


def matches(pattern: str, record: Record) -> bool:
    """Whether it names the result, or whole parts of its id: a folder, a file, a function.

    Ids are full of brackets, so those also stand for themselves.
    """
    wild = re.escape(re.sub(r"\*+", "*", pattern)).replace(r"\*", ".*").replace(r"\?", ".")
    parts = re.search(rf"(^|::|/){wild}($|::|/|(?<=/)|\[| \()", record.label, re.DOTALL)
    return bool(pattern and parts) or fnmatchcase(record.id, pattern)


def accept(record: Record, patterns: Patterns) -> Record:
    """A budget is a limit and no comparison, so it still fails."""
    pattern = next((each for each in patterns if matches(each, record)), None)
    if pattern is None:
        return record
    accepted = {
        name: replace(check, verdict="accepted").noting(f"by {patterns[pattern]} {pattern}")
        for name, check in record.checks.items()
        if check.verdict == "regressed" and not record.is_budget(name)
    }
    return replace(record, checks={**record.checks, **accepted})


def unmatched(patterns: Patterns, records: Sequence[Record]) -> Iterable[str]:
    """A note for each pattern that is probably mistyped."""
    return [
        f"{where} {pattern} matches no gated test"
        for pattern, where in patterns.items()
        if not any(record.gated and matches(pattern, record) for record in records)
    ]
