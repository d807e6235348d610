"""Typed access to parsed JSON, with errors that name the field."""

import math
from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

_NAMES = {str: "text", dict: "an object", list: "a list", bool: "true or false"}


def typed(data: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    value = data.get(key)
    if value is None or isinstance(value, kind):
        return value
    raise ValueError(f"{key!r} should be {_NAMES[kind]}, not {value!r:.40}")


def required(data: Mapping[str, Any], key: str, kind: type[T]) -> T:
    value = typed(data, key, kind)
    if value is None:
        raise ValueError(f"{key!r} is missing")
    return value


def number(data: Mapping[str, Any], key: str, signed: bool = False) -> float | None:
    value: float | None = data.get(key)
    lowest = -math.inf if signed else 0
    if value is None or (type(value) in (int, float) and value >= lowest and abs(value) < 1e100):
        return value
    raise ValueError(f"{key!r} should be a number of zero or more, not {value!r:.40}")


def whole(data: Mapping[str, Any], key: str) -> int | None:
    value = number(data, key)
    return None if value is None else round(value)


def choice(data: Mapping[str, Any], key: str, allowed: tuple[T, ...]) -> T:
    for value in allowed:
        if data.get(key) == value:
            return value
    raise ValueError(f"{key!r} should be one of {allowed}, not {data.get(key)!r:.40}")


def objects(data: Mapping[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """An object whose values are all objects."""
    found = typed(data, key, dict) or {}
    return {name: required(found, name, dict) for name in found}


def numbers(data: Mapping[str, Any], key: str) -> dict[str, float | None]:
    """An object whose values are all numbers or null."""
    found = typed(data, key, dict) or {}
    return {name: number(found, name) for name in found}
