"""The unit that a column's name gives, however it is spelled."""

import re
import unicodedata

from ..text.units import JOULES, WATTS
from .text import UNREADABLE

UNKNOWN = "?"
FACTORS = {**WATTS, **JOULES}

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
    (r"\bM (Wh?|J)\b", "Mw"),  # it may once have been mW
)  # fmt: skip
_FACTOR = re.compile(
    r"(?i)\b0[.,]0*1 ?[mk]?(?:[WJ]|[AV]\b)|[\[(]10+ ?[mk]?(?:[WJ]|[AV]\b)|(?:\bx|[×*]) ?10+\b"
    r"|[WJAV]h?[x/]10+\b"
)
# A rate, a prefix that stands apart and is none of ours, or a sign that decoding has garbled.
_ALTERED = re.compile(
    r"(?i:\bk?w(?:att)?[-·* ]?min(?:utes?)?\b|\b[mk]?W/(?!s\b)\w"
    r"|(?:pico|nano|centi|deci|mega|giga)[-_ ][wj]|[\[(][^\W\dkmuμ] [wj])"
    rf"|[?{UNREADABLE}] ?[WJ]|\b[mk]?[WJ]{UNREADABLE}(?![hs]\b)"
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


def has_factor(name: str) -> bool:
    """Whether a name scales its unit, as ``0.1 W`` and ``A x10`` do."""
    return bool(_FACTOR.search(name))


def unit_in(text: str) -> str | None:
    """`UNKNOWN` where the text has a unit, but not surely one of power or energy that we know."""
    text = unicodedata.normalize("NFKC", text[:200])
    is_electrical = re.search(r"[AV](?: ?[x×/]10+)?\W*$", text)
    if _ALTERED.search(text) or (has_factor(text) and not is_electrical):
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
