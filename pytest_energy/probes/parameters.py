"""A test's parameters, as its results show them: no more than pytest's ids do.

People give a case an id of its own to keep its values, such as a password, out of sight. Such a
value gets a stand-in, which is the same in every case that has that value, so siblings still match.
"""

import json
from collections.abc import Generator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pytest

from ..results.pairs import RESULT
from ..results.values import parameter, shorten, texts_of

PUBLIC = pytest.StashKey[bool]()
"""Set on an item whose parameters are known to hold no secret."""
_UNMATCHED = "<none>"


class _Cases:
    """All the cases of one test function, selected or not, as pytest's `callspec` objects."""

    def __init__(self, cases: Sequence[Any]) -> None:
        self._cases = {id(case): case for case in cases}

    def __contains__(self, case: object) -> bool:
        return id(case) in self._cases

    @cached_property
    def _keys(self) -> dict[int, dict[str, str]]:
        """Each case's values as JSON. They are taken once, since a test may change a list."""
        return {
            identity: {name: json.dumps(parameter(value)) for name, value in case.params.items()}
            for identity, case in self._cases.items()
        }

    @cached_property
    def shown(self) -> dict[str, dict[str, Any]]:
        """By a parameter's name, and then by a value as JSON: what results show of it."""
        having: dict[str, dict[str, list[Any]]] = {}
        for identity, keys in self._keys.items():
            for name, key in keys.items():
                having.setdefault(name, {}).setdefault(key, []).append(self._cases[identity])
        everywhere = _common_words(list(self._cases.values()))
        return {name: _shown(name, values, everywhere) for name, values in having.items()}

    def of(self, case: object) -> dict[str, Any]:
        return {name: self.shown[name][key] for name, key in self._keys[id(case)].items()}


def _is_in_id(value: object, case_id: str) -> bool:
    return all(
        text in case_id or text.encode("unicode_escape").decode() in case_id
        for text in texts_of(value)
    )


def _common_words(cases: Sequence[Any]) -> list[str]:
    common = set.intersection(*(set(case.id.split("-")) for case in cases))
    return [word for word in cases[0].id.split("-") if word in common]


def _shown(name: str, values: Mapping[str, Sequence[Any]], everywhere: list[str]) -> dict[str, Any]:
    """A stand-in is what the ids of a value's cases share, or else the value's number."""
    shown, labels = {}, {}
    for key, cases in values.items():
        if any(_is_in_id(case.params[name], case.id) for case in cases):
            shown[key] = json.loads(key)
        else:
            words = _common_words(cases)
            labels[key] = "-".join([word for word in words if word not in everywhere] or words)
    if not all(labels.values()) or len(set(labels.values())) < len(labels):
        labels = {key: f"{name}{number}" for number, key in enumerate(values) if key in labels}
    return shown | {key: f"<{shorten(label)}>" for key, label in labels.items()}


_FUNCTIONS = pytest.StashKey[dict[str, _Cases]]()


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, name: str) -> Generator[None, Any, Any]:
    """Note a function's cases before any is deselected, so that stand-ins are alike in all runs."""
    made = yield
    if isinstance(made, list):
        cases = [item.callspec for item in made if hasattr(item, "callspec")]
        collector.stash.setdefault(_FUNCTIONS, {})[name] = _Cases(cases)
    return made


def _cases_of(item: pytest.Item, case: object) -> _Cases:
    functions = item.parent.stash.get(_FUNCTIONS, {}) if item.parent else {}
    found = functions.get(getattr(item, "originalname", ""))
    return found if found and case in found else _Cases([case])


def parameters_of(item: pytest.Item) -> dict[str, Any]:
    """A result's `params`."""
    if (case := getattr(item, "callspec", None)) is None:
        return {}
    if PUBLIC in item.stash:
        return {name: parameter(value) for name, value in case.params.items()}
    return _cases_of(item, case).of(case)


def siblings_parameters(item: pytest.Item, wanted: Mapping[str, Any]) -> dict[str, Any]:
    """A result's `relative_to`: the marker's values, as the sibling's `params` show them."""
    if PUBLIC in item.stash:
        return {name: parameter(value) for name, value in wanted.items()}
    case = getattr(item, "callspec", None)
    shown = _cases_of(item, case).shown if case else {}
    found = {
        name: shown.get(name, {}).get(json.dumps(parameter(value)), _UNMATCHED)
        for name, value in wanted.items()
    }
    if RESULT in wanted and RESULT not in shown:
        found[RESULT] = parameter(wanted[RESULT])
    return found
