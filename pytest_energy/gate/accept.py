"""Naming the tests that may regress, or go uncompared."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

Patterns = Mapping[str, str]
"""Each with where it was given, such as ``--energy-accept``."""


def matches(pattern: str, label: str) -> bool:
    """Whether it names a test or a result, or whole parts of its id: a folder, a file, a function.

    Ids are full of brackets, so those also stand for themselves.
    """
    wild = re.escape(re.sub(r"\*+", "*", pattern)).replace(r"\*", ".*").replace(r"\?", ".")
    parts = re.search(rf"(^|::|/){wild}($|::|/|(?<=/)|\[| \()", label, re.DOTALL)
    return bool(pattern and parts) or fnmatchcase(label, pattern)


def accepted_by(patterns: Patterns, *labels: str) -> str | None:
    """The first pattern that names any of these, with where it was given."""
    found = (p for p in patterns if any(matches(p, label) for label in labels))
    return next((f"{patterns[pattern]} {pattern}" for pattern in found), None)


def unmatched(patterns: Patterns, labels: Sequence[str]) -> list[str]:
    """A note for each pattern that is probably mistyped."""
    return [
        f"{where} {pattern} matches no gated test"
        for pattern, where in patterns.items()
        if not any(matches(pattern, label) for label in labels)
    ]
