"""Users' ids, parameters and extras, made small enough and plain enough for a results file."""

import enum
import hashlib
import json
import math
import numbers
from collections.abc import Mapping
from typing import Any

LONGEST_ID = 1000
LARGEST_EXTRA_BYTES = 100_000
_LONGEST_PARAMETER = 200
_MOST_ITEMS = 16


def shorten(text: str, longest: int = LONGEST_ID) -> str:
    """Cut long text, and keep different texts different."""
    if len(text) <= longest:
        return text
    digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"{text[: longest - 15]}...{digest}"


def _scalar(value: object) -> bool | int | float | str | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value) if math.isfinite(value) else str(value)
    return str(value)


def parameter(value: object, depth: int = 0) -> Any:
    """A test's parameter. Objects give only their type or name: a repr may hold an address."""
    if isinstance(value, enum.Enum):
        return value.name
    if isinstance(value, str):
        return shorten(str(value), _LONGEST_PARAMETER)
    if value is None or isinstance(value, numbers.Real):
        return _scalar(value)
    if isinstance(value, list | tuple) and len(value) <= _MOST_ITEMS and depth < 2:
        return [parameter(item, depth + 1) for item in value]
    name = getattr(value, "__name__", None)
    return name if isinstance(name, str) else f"<{type(value).__name__}>"


def texts_of(value: object, depth: int = 0) -> list[str]:
    """What `parameter` would give away of a value, uncut."""
    if value is None or isinstance(value, bool):
        return []
    if isinstance(value, str | numbers.Real) and not isinstance(value, enum.Enum):
        return [str(value)]
    plain = parameter(value, depth)
    if isinstance(value, list | tuple) and isinstance(plain, list):
        return [text for item in value for text in texts_of(item, depth + 1)]
    return [] if plain == f"<{type(value).__name__}>" else [plain]


def _plain(value: object) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if hasattr(value, "tolist"):  # arrays, tensors and their scalars
        return _plain(value.tolist())
    return _scalar(value)


def extra(values: Mapping[str, Any]) -> dict[str, Any]:
    plain: dict[str, Any] = _plain(values)
    if len(json.dumps(plain)) > LARGEST_EXTRA_BYTES:
        raise ValueError(
            f"energy.extra takes over {LARGEST_EXTRA_BYTES:,} bytes as JSON, the limit"
        )
    return plain
