"""The names that pytest keeps private, and that we cannot do without."""

from collections.abc import Sequence
from typing import Any

import pytest


def definitions_of(item: pytest.Item, fixture: str) -> Sequence[Any]:
    """Those that the name stands for in this test, the one that overrides the others last."""
    found: Sequence[Any] = vars(item)["_fixtureinfo"].name2fixturedefs.get(fixture, ())
    return found


def tear_down(session: pytest.Session, but_for: pytest.Item | None = None) -> None:
    """End the fixtures of every scope, except those that a test is about to use."""
    session._setupstate.teardown_exact(but_for)


def has_unraised_outcome(item: pytest.Item) -> bool:
    """A `unittest` test that fails or is skipped raises nothing: pytest notes that instead."""
    return bool(getattr(item, "_excinfo", None))
