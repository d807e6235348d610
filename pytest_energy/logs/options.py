"""What a user can say about a log, where the file itself does not tell."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, Literal

from ..errors import PowerLogError
from ..text.units import JOULES, SECONDS, WATTS, parse_quantity
from .electrical import AMPS, VOLTS
from .zones import YEARS, parse_zone

Kind = Literal["power", "counter", "interval"]

TIME_UNITS = {"ns": 1e-9, "us": 1e-6, **SECONDS, "days": 86400.0}


@dataclass(frozen=True)
class LogOptions:
    """The user's options for reading a log, parsed."""

    column: str | int | None = None
    unit: str | None = None
    timezone: tzinfo | None = None
    dayfirst: bool | None = None
    offset: float = 0.0
    max_gap: float | None = None
    kind: Kind | None = None
    decimal: str | None = None
    time_column: str | int | None = None
    origin: datetime | None = None
    where: Mapping[str, str] = field(default_factory=dict)
    format: str | None = None
    encoding: str | None = None
    interval: float | None = None
    time_unit: str | None = None
    volts: float | None = None


def _one_of(*allowed: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        if value not in allowed:
            raise ValueError(f"{value!r} is not one of {', '.join(map(repr, allowed))}")
        return str(value)

    return parse


def _flag(value: Any) -> bool:
    words = ("true", "yes", "1", "false", "no", "0")
    return _one_of(*words)(str(value).lower()) in words[:3]


def _duration(value: Any) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    return float("inf") if str(value) == "inf" else parse_quantity(value, SECONDS)


def _offset(value: Any) -> float:
    text = str(value.total_seconds() if isinstance(value, timedelta) else value).strip()
    seconds = parse_quantity(re.sub(r"^[-+]", "", text), SECONDS)
    if seconds > 4e9:
        raise ValueError(f"{value!r} is over a century")
    return -seconds if text.startswith("-") else seconds


def _interval(value: Any) -> float:
    if not 0 < (seconds := _duration(value)) < 1e7:
        raise ValueError(f"{value!r} is not a time between two rows")
    return seconds


def _volts(value: Any) -> float:
    if not (volts := parse_quantity(value, VOLTS)) > 0:
        raise ValueError(f"{value!r} is not a voltage such as 3.3")
    return volts


def _encoding(value: Any) -> str:
    try:
        "a".encode(str(value))
    except LookupError:
        raise ValueError(f"{value!r} is not an encoding such as utf-8 or cp1252") from None
    return str(value)


def _origin(value: date | str) -> datetime:
    moment = datetime.fromisoformat(str(value).replace("Z", "+00:00"))
    if moment.year not in YEARS:
        raise ValueError(f"{moment} is not between {YEARS[0]} and {YEARS[-1]}")
    return moment


def _where(value: Any) -> dict[str, str]:
    if isinstance(value, Mapping):
        return {str(name): str(text) for name, text in value.items()}
    if isinstance(value, list):
        return {name: text for each in value for name, text in _where(each).items()}
    name, equals, text = str(value).partition("=")
    if not equals:
        raise ValueError(f"{value!r} is not COLUMN=VALUE")
    return {name: text}


PARSERS: dict[str, Callable[[Any], Any]] = {
    "column": lambda value: value,
    "unit": _one_of(*WATTS, *JOULES, *AMPS),
    "timezone": parse_zone,
    "dayfirst": _flag,
    "offset": _offset,
    "max_gap": _duration,
    "kind": _one_of("power", "counter", "interval"),
    "decimal": _one_of(".", ","),
    "time_column": lambda value: value,
    "origin": _origin,
    "where": _where,
    "format": str,
    "encoding": _encoding,
    "interval": _interval,
    "time_unit": _one_of(*TIME_UNITS),
    "volts": _volts,
}


def parse_log_options(given: Mapping[str, Any]) -> LogOptions:
    values = {}
    for name, value in given.items():
        try:
            if value is not None:
                values[name] = PARSERS[name](value)
        except ValueError as error:
            raise PowerLogError(f"{name}: {error}") from None
    return LogOptions(**values)
