"""Naming a test so that another process, in another tree, finds the same one."""

import contextlib
import hashlib
import inspect
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import pytest

from ..results.values import shorten
from ..workers.messages import GatedTest
from .marker import FIXTURES, is_gated, read_marker


def plain_id(item: pytest.Item) -> str:
    """Without the ``@group`` that some versions of xdist add under ``--dist loadgroup``."""
    stem, _, group = item.nodeid.rpartition(f"{item.name}@")
    return stem + item.name if stem and group else item.nodeid


def key_of_test(item: pytest.Item, tree: str = "", work: str = "") -> str:
    """Its file and name, as they would be in the working tree `work` for which `tree` stands."""
    key = f"{item.path.resolve()}::{plain_id(item).partition('::')[2]}"
    return key.replace(tree, work)  # a parameter may be a path too


def gated_tests(
    items: Iterable[pytest.Item], tree: str = "", work: str = ""
) -> dict[str, GatedTest]:
    return {
        key_of_test(item, tree, work): GatedTest(
            shorten(item.nodeid),
            str(Path(str(item.path.resolve()).replace(tree, work))),
            _source_digest(getattr(item, "function", None)),
            _own_fixtures(item),
            _is_exclusive(item),
        )
        for item in items
        if is_gated(item)
    }


@lru_cache(maxsize=1)  # parametrized tests come one after another
def _source_digest(function: object) -> str:
    source = ""
    with contextlib.suppress(OSError, TypeError):
        source = inspect.getsource(function)  # type: ignore[arg-type]
    return hashlib.sha256(source.encode()).hexdigest()


def _own_fixtures(item: pytest.Item) -> frozenset[str]:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return frozenset(getattr(item, "fixturenames", ())) - {*FIXTURES, "request", *parameters}


def _is_exclusive(item: pytest.Item) -> bool:
    with contextlib.suppress(ValueError):  # the test itself will say what is wrong
        return read_marker(item).exclusive
    return False
