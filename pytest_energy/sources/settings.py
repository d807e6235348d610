"""The options that follow a ``?`` in a source's name."""

import re
from collections.abc import Callable, Collection
from typing import TypeVar

from ..errors import SourceError
from ..text.units import SECONDS, parse_quantity

T = TypeVar("T")


class Settings:
    """The options in one source's name, by key."""

    def __init__(self, scheme: str, target: str, known: Collection[str]) -> None:
        self._scheme = scheme
        self.place, _, query = target.partition("?")
        # Not a URL's rules, so that a pattern keeps its + and its %.
        pairs = [part.partition("=") for part in re.split(r"&(?=\w+(?:=|&|$))", query) if part]
        self._values = {name: value for name, _, value in pairs if name in known}
        if others := ["".join(pair) for pair in pairs if pair[0] not in known]:
            if "://" not in self.place:
                raise SourceError(
                    f"{scheme}: there is no option {others[0].partition('=')[0]!r}; "
                    f"the options are {', '.join(known)}"
                )
            self.place += "?" + "&".join(others)  # a pyserial URL has options of its own

    def get(self, name: str, parse: Callable[[str], T], default: T) -> T:
        if name not in self._values:
            return default
        try:
            return parse(self._values[name])
        except (ValueError, re.error) as error:
            raise SourceError(f"{self._scheme}: {name}={self._values[name]}: {error}") from None


def whole_number(lowest: int, highest: int = 10**9) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if re.fullmatch(r"\d{1,10}|0x[\da-f]{1,8}", text, re.IGNORECASE):
            value = int(text, 10 if text.isdecimal() else 16)
            if lowest <= value <= highest:
                return value
        raise ValueError(f"expected a whole number from {lowest} to {highest:,}")

    return parse


def interval_seconds(text: str) -> float:
    if not 0.001 <= (seconds := parse_quantity(text, SECONDS)) <= 3600:
        raise ValueError("expected a time from 1 ms to 1 h")
    return seconds
