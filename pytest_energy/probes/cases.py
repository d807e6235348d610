"""Telling a test's cases apart by their parameters, since a set hands out ids by chance."""

import contextlib
import enum
import hashlib
import inspect
import re
from collections.abc import Mapping
from itertools import islice

import pytest

_MOST_ITEMS, _DEEPEST, _LONGEST_TEXT = 20, 3, 2000
_ADDRESS = re.compile(r"0x[0-9a-fA-F]{6,}")


def case_of(item: pytest.Item, tree: str = "", work: str = "") -> str:
    """A checksum of its parameters that is the same in every process. It is never stored."""
    text = _describe(getattr(getattr(item, "callspec", None), "params", {}), 0).replace(tree, work)
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()


def is_from_a_set(item: pytest.Item) -> bool:
    """pytest numbers the cases whose values it cannot name, as in ``case1``."""
    case = getattr(item, "callspec", None)
    given = (each for mark in item.iter_markers("parametrize") for each in mark.args[1:2])
    if not (case and any(isinstance(values, set | frozenset) for values in given)):
        return False
    return any(re.search(rf"(^|-){name}\d+($|-)", case.id) for name in case.params)


def _describe(value: object, depth: int) -> str:
    kind = type(value).__name__
    with contextlib.suppress(Exception):  # a user's object may refuse to be looked at
        if inspect.isroutine(value) or inspect.isclass(value):
            held = [cell.cell_contents for cell in getattr(value, "__closure__", None) or ()]
            code = getattr(value, "__code__", None)
            if code and value.__name__ == "<lambda>":
                held += [code.co_code, code.co_names, code.co_consts]
            return f"{value.__module__}.{value.__qualname__}" + _describe(held, depth + 1)
        if isinstance(value, str | bytes):
            return f"{len(value)} {value[:_LONGEST_TEXT]!r}"
        if isinstance(value, Mapping):
            items = (
                f"{_describe(k, depth + 1)}: {_describe(v, depth + 1)}" for k, v in value.items()
            )
        elif isinstance(value, list | tuple):
            items = (_describe(each, depth + 1) for each in value)
        elif isinstance(value, set | frozenset):  # which of its items come first is chance
            fitting = value if len(value) <= _MOST_ITEMS else ()
            items = (text for text in sorted(_describe(each, depth + 1) for each in fitting))
        elif getattr(value, "__dict__", None) and not isinstance(value, enum.Enum):
            return kind + (_describe(vars(value), depth + 1) if depth <= _DEEPEST else "")
        else:
            return _ADDRESS.sub("", repr(value)[:_LONGEST_TEXT])
        return f"{kind} {len(value)} {list(islice(items, _MOST_ITEMS if depth <= _DEEPEST else 0))}"
    return kind
