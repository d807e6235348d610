"""Columns of volts and amps, which multiply to power."""

import re
import unicodedata

from .text import UNREADABLE
from .units import has_another_unit, has_factor, unit_in, words_of

VOLTS = {"mV": 1e-3, "V": 1.0, "kV": 1e3}
AMPS = {"nA": 1e-9, "uA": 1e-6, "µA": 1e-6, "μA": 1e-6, "mA": 1e-3, "A": 1.0}

_PREFIXES = {"nano": "n", "micro": "u", "milli": "m", "kilo": "k"}
_SPELLED = re.compile(rf"(?i)\b(?:({'|'.join(_PREFIXES)}) ?)?(?:(a)mp(?:ere)?|(v)olt)s?\b")
_JOINED = re.compile(r"(?i:(current|voltage))([nuμmk]) (?=[AV]\b)")
_BRACKETS = re.compile(r"[\[(]([^\])]*)[\])]")
_CURRENT = re.compile(r"(?i:current(?! ?power)|\bamp(?:ere)?s?\b)|[\[(] ?A ?[\])]|\b[nuµμm]A\b")


def _symbol(match: re.Match[str]) -> str:
    return _PREFIXES.get((match[1] or "").lower(), "") + (match[2] or match[3]).upper()


def _scale_in(words: list[str], units: dict[str, float]) -> tuple[float, list[str]] | None:
    """The factor of the last unit among the words, and the words that are no part of it."""
    for at in reversed(range(len(words))):
        if unit := next((u for u in units if words[at] in (u, u.lower())), None):
            before = words[at - 1] if at else ""
            if before and before + unit in units:
                return units[before + unit], words[: at - 1] + words[at + 1 :]
            if before and before.lower() + unit in units:
                return None  # M A may once have been mA
            return units[unit], words[:at] + words[at + 1 :]
    return None


def scale_of(name: str, units: dict[str, float]) -> float | None:
    """The factor to volts or to amps, if a column's name surely gives one of these units."""
    name = unicodedata.normalize("NFKC", name[:200])
    if has_factor(name) or re.search(f"{UNREADABLE} ?[AV]", name):
        return None

    def words(text: str) -> list[str]:
        return _SPELLED.sub(_symbol, _JOINED.sub(r"\1 \2", words_of(text))).split()

    for inner in reversed(_BRACKETS.findall(name)):
        if found := _scale_in(words(inner), units):
            return None if has_another_unit(f"({' '.join(found[1])} )") else found[0]
    found = None if has_another_unit(name) else _scale_in(words(name), units)
    return found[0] if found else None


def is_current(name: str) -> bool:
    """Whether a column is one of current, though its unit may not be understood."""
    if unit_in(name) or scale_of(name, VOLTS) or not _CURRENT.search(name.replace("_", " ")):
        return False
    # The word also means "present", as in "current load".
    bare = words_of(_BRACKETS.sub("", name)).lower()
    return bool(scale_of(name, AMPS) or re.search(r"current(?: \w{1,2})*$", bare))
