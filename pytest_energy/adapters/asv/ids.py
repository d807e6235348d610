"""The ids of a benchmark's cases. asv shows each value's repr, which may differ in each process."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import Enum
from numbers import Number

_LONGEST = 60


def case_ids(cases: Sequence[Mapping[str, tuple[int, object]]]) -> list[str]:
    """A case has, by each parameter's name, the position of its value and the value."""
    ids = ["-".join(_label(name, *each) for name, each in case.items()) for case in cases]
    counts = Counter(ids)
    return [text if counts[text] == 1 else f"{text}#{n}" for n, text in enumerate(ids)]


def _label(name: str, position: int, value: object) -> str:
    text = _text(value)
    if text is None or len(text) > _LONGEST:
        return f"{name}{position}"
    return text if text.isprintable() else repr(text)[1:-1]


def _text(value: object) -> str | None:
    """None for a value that has no name, and no text that is sure to be the same next time."""
    if isinstance(value, Enum):
        return value.name
    if value is None or isinstance(value, str | Number | range | slice):
        return str(value)
    if isinstance(value, list | tuple | dict):
        items = list(value)[:_LONGEST]
        parts = [_text(each) for each in items]
        if isinstance(value, dict):
            values = (_text(value[key]) for key in items)
            parts = [k and v and f"{k}={v}" for k, v in zip(parts, values, strict=True)]
        return None if None in parts else f"({','.join(map(str, parts))})"
    names = (getattr(value, attribute, None) for attribute in ("__name__", "name"))
    return next((n for n in names if isinstance(n, str) and n.isidentifier()), None)
