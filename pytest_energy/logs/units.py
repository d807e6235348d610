"""The unit that a column's name gives, however it is spelled."""

import re
import unicodedata

from ..text.units import JOULES, WATTS

UNKNOWN = "?"
FACTORS = {**WATTS, **JOULES}
VOLTS = {"mV": 1e-3, "V": 1.0, "kV": 1e3}
AMPS = {"nA": 1e-9, "uA": 1e-6, "μA": 1e-6, "mA": 1e-3, "A": 1.0}

_SPELLED = {
    "watt": "W", "watts": "W",
    "joule": "J", "joules": "J", "ws": "J",
    **{unit.lower(): unit for unit in FACTORS if not unit.startswith("M")},
}  # fmt: skip
_RESPELLINGS = (
    (r"(?i)\bквт", "kW"), (r"\bмВт", "mW"), (r"\bМВт", "MW"), (r"(?i)\bвт", "W"),
    ("千瓦", " kW"), ("毫瓦", " mW"), ("瓦", " W"), (r"(?<=W) ?[ч时]", "h"),
    (r"(?i:(power|energy))([mku]) (?=[WJ])", r"\1 \2"),
    (r"(?i)(power|energy)([mku]wh?)\b", r"\1 \2"), (r"(?i)^ws (?=\w)", ""),  # a workstation
    (r"(?i)w(?:att)? ?(?:hours?|hrs?|h)\b", "Wh"),
    (r"(?i:watt ?sec(?:ond)?s?)\b|W ?s\b", "J"),
    (r"(?i)j(?:oules?)?/s(?:ec)?\b", "W"),
    (r"(?i)\b(?:k ?|kilo ?)(wh?|j)(?:atts?|oules?)?\b", r"k\1"),
    (r"\b(?:m ?|[Mm]illi ?)(?i:(wh?|j)(?:atts?|oules?)?)\b", r"m\1"),
    (r"(?i)\b(?:[uμ]|micro) ?(w|j)(?:atts?|oules?)?\b", r"u\1"),
    (r"\bM (?=Wh?\b|J\b)", "M"),
)  # fmt: skip
# A factor, a rate, or a sign before the unit that decoding has garbled.
_ALTERED = re.compile(
    r"(?i:\b0[.,]0*1 ?[mk]?[WJ]|[\[(]10+ ?[mk]?[WJ]|(?:\bx|[×*]) ?10+\b|[WJ]h?[x/]10+\b"
    r"|\bk?w(?:att)?[-·* ]?min(?:utes?)?\b|\b[mk]?W/(?!s\b)\w)|[?\ufffd] ?[WJ]"
)
_LIKE_A_UNIT = re.compile(
    r"\w{1,2}(?:Wh?|J)|\S*[^\x00-\x7f](?:Wh?|J)|(?i:[dcnpg]w|hp|btu\w*|k?cal|\w+(?:watt|joule)s?)"
)
_REMARK = re.compile(
    r"(?i)(?:[a-z]*\.? ?\d+|avg|average|mean|total|sum|inst\w*|ac|dc|rms|real|active|in|out|input"
    r"|output|cpu|gpu|pkg|package|system|wall|[abc]|\W)*"
)


def words_of(name: str) -> str:
    """``activePower_kW`` as ``active Power kW``."""
    return " ".join(re.sub(r"(?<=[a-z]{2})(?=[A-Z])|[^\w%/]|_", " ", name).split())


def unit_in(text: str) -> str | None:
    """`UNKNOWN` where the text has a unit, but not surely one of power or energy that we know."""
    if _ALTERED.search(text := unicodedata.normalize("NFKC", text[:200])):
        return UNKNOWN
    spaced = words_of(text)
    for pattern, spelling in _RESPELLINGS:
        spaced = re.sub(pattern, spelling, spaced)
    words = spaced.replace("/", " ").split()
    for word in reversed(words):
        if word.startswith("M") and word.lower() in _SPELLED:
            # In a header in capitals, MW may well have been mW.
            return word if word in FACTORS and not (text.isupper() and text != word) else UNKNOWN
        if word.lower() in _SPELLED:
            return _SPELLED[word.lower()]
    return None


def has_another_unit(name: str) -> bool:
    """For a name in which `unit_in` finds none: whether something there may yet be one."""
    name = unicodedata.normalize("NFKC", name[:200])
    bracketed = re.findall(r"[\[(]([^\])]{1,24})[\])]", name)
    words = [word for word in words_of(name).split() if not (word.isupper() and len(word) > 2)]
    return any(map(_LIKE_A_UNIT.fullmatch, words)) or not all(map(_REMARK.fullmatch, bracketed))


def electrical_unit(name: str, units: dict[str, float], word: str) -> float | None:
    """The factor to volts or to amps, if the name has one of these units or their word."""
    for each in reversed(words_of(unicodedata.normalize("NFKC", name)).split()):
        if re.fullmatch(rf"{word}(?:ere)?s?", each, re.IGNORECASE):
            return 1e-3 if "milli" in name.lower() else 1.0
        if found := next((f for unit, f in units.items() if each in (unit, unit.lower())), None):
            return found
    return None
