"""Naming a test so that another process, in another tree, finds the same one."""

import contextlib
import hashlib
import inspect
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pytest

from ..results.rules import Rules
from ..results.values import shorten
from .cases import case_of, is_from_a_set
from .marker import FIXTURES, Marker, is_gated, read_marker
from .options import Options


@dataclass(frozen=True)
class GatedTest:
    """A collected test, as other processes know it."""

    id: str
    file: str
    """In the working tree, whichever side collected it."""
    function: str
    """Its key without the case's id."""
    case: str
    """A checksum of its parameters."""
    source_digest: str
    fixtures: frozenset[str]
    exclusive: bool
    rules: Rules
    is_from_a_set: bool
    """Whether its id numbers the items of a set, whose order is chance."""

    @property
    def names(self) -> tuple[str, ...]:
        """Those of its classes and its function."""
        return tuple(self.function.removeprefix(f"{self.file}::").split("::"))


Tests = Mapping[str, GatedTest]
"""By a key that is the same on both sides, which an id need not be."""


def id_of(item: pytest.Item) -> str:
    """What its results are called."""
    return shorten(_plain_id(item))


def _plain_id(item: pytest.Item) -> str:
    """Without the ``@group`` that some versions of xdist add under ``--dist loadgroup``."""
    stem, _, group = item.nodeid.rpartition(f"{item.name}@")
    return stem + item.name if stem and group else item.nodeid


def key_of_test(item: pytest.Item, tree: str = "", work: str = "") -> str:
    """Its file and name, as they would be in the working tree `work` for which `tree` stands."""
    key = f"{item.path.resolve()}::{_plain_id(item).partition('::')[2]}"
    return key.replace(tree, work)  # a parameter may be a path too


def gated_tests(
    items: Iterable[pytest.Item], options: Options, tree: str = "", work: str = ""
) -> dict[str, GatedTest]:
    found = {}
    for item in filter(is_gated, items):
        marker, file = _marker(item), str(Path(str(item.path.resolve()).replace(tree, work)))
        found[key_of_test(item, tree, work)] = GatedTest(
            id_of(item),
            file,
            f"{file}::{_plain_id(item).partition('::')[2].partition('[')[0]}",
            case_of(item, tree, work),
            source_digest(getattr(item, "function", None)),
            _own_fixtures(item),
            marker.exclusive,
            marker.rules(options),
            is_from_a_set(item),
        )
    return found


def counterparts(tests: Tests, found: Tests, by_case_alone: Collection[str] = ()) -> dict[str, str]:
    """The key of each of the `tests` among those that another process `found`.

    Parameters decide where they tell the cases apart. Where they match no case, as when they are
    random or were edited, the id does, except for the functions in `by_case_alone`.
    """
    cases = Counter((test.function, test.case) for test in tests.values())
    theirs = Counter((test.function, test.case) for test in found.values())
    by_case = {(test.function, test.case): key for key, test in found.items()}
    matched = {}
    for key, test in tests.items():
        case, namesake = (test.function, test.case), found.get(key)
        if namesake and namesake.case == test.case:
            matched[key] = key
        elif cases[case] == theirs[case] == 1:
            matched[key] = by_case[case]
        elif namesake and (test.function, namesake.case) not in cases:
            matched |= {} if test.function in by_case_alone else {key: key}
    return matched


def shuffled_functions(tests: Tests, matched: Mapping[str, str]) -> set[str]:
    """Those whose cases had other ids in a second process that ran the same code."""
    return {test.function for key, test in tests.items() if matched.get(key, key) != key}


@lru_cache(maxsize=1)  # parametrized tests come one after another
def source_digest(function: object) -> str:
    source = ""
    with contextlib.suppress(OSError, TypeError):
        source = inspect.getsource(function)  # type: ignore[arg-type]
    return hashlib.sha256(source.encode()).hexdigest()


def _own_fixtures(item: pytest.Item) -> frozenset[str]:
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    return frozenset(getattr(item, "fixturenames", ())) - {*FIXTURES, "request", *parameters}


def _marker(item: pytest.Item) -> Marker:
    with contextlib.suppress(ValueError):  # the test itself will say what is wrong
        return read_marker(item)
    return Marker()
