"""Between parsed JSON and typed records. Their annotations are the schema, for msgspec."""

import numbers
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

T = TypeVar("T")

_LARGEST_WHOLE, _LARGEST = 2**63 - 1, 1e100
Count = Annotated[int, Meta(ge=0, le=_LARGEST_WHOLE)]
Amount = Count | Annotated[float, Meta(ge=0, le=_LARGEST)]
"""A finite number of zero or more. A whole one stays whole."""
Signed = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]


def convert(data: object, kind: type[T], name: str = "") -> T:
    """Raises a ValueError that gives the path of the wrong field, after the `name` of the data."""
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise ValueError(f"{name}: {error}" if name else str(error)) from None


def given(data: Mapping[str, Any]) -> dict[str, Any]:
    """Without its nulls, so that those fields take their defaults."""
    return {name: value for name, value in data.items() if value is not None}


def _as_builtin(value: Any) -> object:
    """For their subclasses, such as NumPy's numbers and our warnings."""
    if isinstance(value, numbers.Real):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return dict(value) if isinstance(value, Mapping) else str(value)


def plain(value: object) -> Any:
    """Records as the dicts, sequences and scalars that JSON has."""
    return msgspec.to_builtins(value, enc_hook=_as_builtin)
