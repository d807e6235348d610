"""The names that pytest keeps private, and that we cannot do without."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NoReturn

import pytest


def definitions_of(item: pytest.Item, fixture: str) -> Sequence[Any]:
    """Those that the name stands for in this test, the one that overrides the others last."""
    found: Sequence[Any] = vars(item)["_fixtureinfo"].name2fixturedefs.get(fixture, ())
    return found


def give_case(item: pytest.Item, case_id: str, params: Mapping[str, object]) -> None:
    """Make it look as if ``parametrize`` had made it."""
    vars(item)["callspec"] = SimpleNamespace(
        id=case_id, params=params, indices={}, marks=[], _arg2scope=dict.fromkeys(params)
    )


def skip_in_place(reason: str) -> NoReturn:
    """Skip the running test, and have the report point at the test and not at our code."""
    raise pytest.skip.Exception(reason, _use_item_location=True) from None


def tear_down(session: pytest.Session, but_for: pytest.Item | None = None) -> None:
    """End the fixtures of every scope, except those that a test is about to use."""
    session._setupstate.teardown_exact(but_for)


def has_unraised_outcome(item: pytest.Item) -> bool:
    """A `unittest` test that fails or is skipped raises nothing: pytest notes that instead."""
    return bool(getattr(item, "_excinfo", None))
