"""Dates and times of day, as text."""

import contextlib
import math
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, timedelta
from functools import partial
from itertools import repeat

from ..errors import PowerLogError
from .zones import DAY, EPOCH, YEARS

_MONTHS = (
    "jan ene gen", "feb fév fev", "mar mär mrz mrt", "apr avr abr", "may mai mei mag",
    "jun juin giu", "jul juil lug", "aug aoû ago", "sep set", "oct okt ott out", "nov",
    "dec dez déc dic",
)  # fmt: skip
_WORD = r"[^\W\d_]{3,10}\.?"
_YEAR_FIRST = re.compile(r"(\d{4})[-/.年] ?(\d\d?)[-/.月] ?(\d\d?)[日.]?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)")
_NAMED = (
    re.compile(rf"(?:{_WORD},? )?(?P<day>\d\d?)\.?[- /](?P<month>{_WORD})[- /](?P<year>\d{{2,4}})"),
    re.compile(rf"(?:{_WORD},? )?(?P<month>{_WORD}) +(?P<day>\d\d?),? (?P<year>\d{{4}})"),
)
_HEAD = re.compile(r"(?:(.*?)[\sT_,]+)?(\d{1,3}):([0-5]\d)")
_TAIL = re.compile(
    r"(?::([0-6]\d(?:[.,]\d+)?))?\s*(?:([AaPp])\.? ?[Mm]\.?)?\s*"
    r"(?:(Z|UTC|GMT)?(?:([-+])(\d\d?):?(\d\d)?)?|([A-Z]{2,4}T|MES?Z|MSK))\]?\s*"
)
_RESPELLINGS = [
    (re.compile(pattern), usual)
    for pattern, usual in (
        (rf"\s*({_WORD} {_WORD} +\d\d?) (\d\d?:.*) (\d{{4}})\s*", r"\1 \3 \2"),  # `date`
        (r"(?<=\d:\d\d:\d\d):(\d{3})\b", r".\1"),  # milliseconds after a colon
        (r"(?<=\d:)\d(?!\d)", r"0\g<0>"),  # HWiNFO's 9:5:3.120
        (r"(?<=\d{4} )(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),  # Finnish and Danish
        (r"^(20\d\d)(\d\d)(\d\d)[-T_ ]?(\d\d)(\d\d)(\d\d)(Z?)$", r"\1-\2-\3 \4:\5:\6\7"),
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:[\d:.]+")
_LONGEST = 64
_MOST_CACHED = 70_000


def _day(year: int, month: int, day: int) -> int | None:
    year += 2000 * (year < 100)
    try:
        return date(year, month, day).toordinal() - EPOCH.toordinal() if year in YEARS else None
    except ValueError:
        return None


def days_of(text: str) -> tuple[int | None, int | None]:
    """Days since the epoch: with the day first, and with the month first."""
    text = text.strip().lstrip("[")
    if match := _YEAR_LAST.fullmatch(text):
        a, b, year = int(match[1]), int(match[3]), int(match[4])
        return _day(year, b, a), _day(year, a, b)
    day = None
    if match := _YEAR_FIRST.fullmatch(text):
        day = _day(*map(int, match.groups()))
    elif match := _NAMED[0].fullmatch(text) or _NAMED[1].fullmatch(text):
        for month, names in enumerate(_MONTHS, 1):
            if match["month"].lower().startswith(tuple(names.split())):
                day = _day(int(match["year"]), month, int(match["day"]))
    return day, day


def _respelled(text: str) -> str:
    for pattern, usual in _RESPELLINGS if len(text) <= _LONGEST else ():
        text = pattern.sub(usual, text)
    return text


def speller(samples: Sequence[str]) -> Callable[[Iterable[str]], Iterable[str]]:
    """What brings cells like these to the usual form. Most need nothing, which is far faster."""
    # One such cell alone is a torn line.
    unusual = sum(_respelled(cell) != cell for cell in samples) > (len(samples) > 1)
    return partial(map, _respelled) if unusual else iter


def _split(text: str) -> tuple[str, str]:
    """Up to the minute, and the rest. Both recur, so each is parsed once."""
    cut = text.find(":") + 3
    return (text[:cut], text[cut:]) if cut > 2 else (text, "")


def shape_of(text: str) -> str | None:
    """``datetime``, ``date``, ``time``, or None for any other text."""
    head, tail = _split(_respelled(text.strip()))
    if len(text) > _LONGEST or not _TAIL.fullmatch(tail):
        return None
    match = _HEAD.fullmatch(head)
    if match and not match[1]:
        return "time"
    if any(days_of(match[1] if match else head)):
        return "datetime" if match else "date"
    return None


class _Memo(dict[str, float]):
    def __init__(self, parse: Callable[[str], float]) -> None:
        self._parse = parse

    def __missing__(self, text: str) -> float:
        if len(text) > _LONGEST:
            return math.nan
        if len(self) > _MOST_CACHED:
            self.clear()
        value = self[text] = self._parse(text)
        return value


class Stamps:
    """The reader of a column of time stamps.

    Reads a column as wall times, or as epoch times if it has zones. Bad cells give NaN.
    """

    def __init__(self, samples: Sequence[str], dayfirst: bool) -> None:
        if not (example := next(filter(shape_of, samples), "")):
            raise PowerLogError(f"{samples[0][:_LONGEST]!r} is not a date or a time")
        self._spell = speller(samples)
        tail = _TAIL.fullmatch(_split(_respelled(example.strip()))[1])
        assert tail
        self._twelve_hours = bool(tail[2])
        self.zoned = bool(tail[3] or tail[4])
        self.dated = shape_of(example) != "time"
        self._iso = bool(_ISO.fullmatch(example))
        self.offsets: set[int] = set()
        self.abbreviations: set[str] = set()
        self._dayfirst = dayfirst
        self._heads, self._tails = _Memo(self._head), _Memo(self._tail)
        self._days = _Memo(self._date)

    def __call__(self, cells: Sequence[str]) -> list[float]:
        if self._iso:
            with contextlib.suppress(ValueError, TypeError):
                walls = map(operator.sub, map(datetime.fromisoformat, cells), repeat(EPOCH))
                seconds = list(map(timedelta.total_seconds, walls))
                if seconds and min(seconds) > 366 * DAY and max(seconds) < 3e10:
                    return seconds
        heads, tails = self._heads, self._tails
        return [
            heads[cell[:cut]] + tails[cell[cut:]]
            if (cut := cell.find(":") + 3) > 2
            else heads[cell]
            for cell in self._spell(cells)
        ]

    def _date(self, text: str) -> float:
        both = days_of(text)
        day, other = both if self._dayfirst else both[::-1]
        if day is None and other is not None:
            order = "day" if self._dayfirst else "month"
            raise PowerLogError(
                f"the date {text.strip()!r} cannot have its {order} first, as the other dates or "
                "the dayfirst option say"
            )
        return math.nan if day is None else day * DAY

    def _head(self, text: str) -> float:
        if not (match := _HEAD.fullmatch(text.strip())):
            # Spreadsheets leave the time off at midnight.
            return self._days[text] if self.dated and not self.zoned else math.nan
        if bool(match[1]) != self.dated or (self.dated and int(match[2]) > 24):
            return math.nan
        hour = int(match[2]) % 12 if self._twelve_hours else int(match[2])
        return (self._days[match[1]] if self.dated else 0) + hour * 3600 + int(match[3]) * 60

    def _tail(self, text: str) -> float:
        if not (match := _TAIL.fullmatch(text)):
            return math.nan
        seconds, half, utc, sign, hours, minutes, abbreviation = match.groups()
        if bool(half) != self._twelve_hours or bool(utc or sign) != self.zoned:
            return math.nan
        if abbreviation:
            self.abbreviations.add(abbreviation)
        value = float(seconds.replace(",", ".")) if seconds else 0.0
        if self.zoned:
            ahead = int(hours or 0) * 3600 + int(minutes or 0) * 60
            if ahead >= DAY:
                return math.nan
            self.offsets.add(ahead := -ahead if sign == "-" else ahead)
            value -= ahead
        return value + DAY / 2 if half and half in "Pp" else value


def find_order(cells: Iterable[str]) -> bool | str:
    """Whether the day comes first. Gives a date in doubt if nothing in the cells tells."""
    doubtful, votes = "", [0, 0]
    last_head, last_text = "", ""
    last_days: tuple[int, ...] = ()
    last_minute = 0
    for cell in cells:
        if (head := cell[: cell.find(":") + 3] if ":" in cell else cell) == last_head:
            continue
        last_head, match = head, _HEAD.fullmatch(head.strip()[:_LONGEST])
        text = (match[1] or "") if match else head[:_LONGEST]
        hour = int(match[2]) if match else 0
        if half := re.search(r"\d\s*([AP])\.? ?M", cell.upper()):
            hour = hour % 12 + 12 * (half[1] == "P")
        minute = hour * 60 + int(match[3]) if match else 0
        if text != last_text:
            first, second = days_of(text)
            if first is None or second is None:
                if first is second:
                    continue
                return second is None
            if first == second and not _YEAR_LAST.fullmatch(text.strip()):
                return True
            doubtful = doubtful or text.strip() * (first != second)
            # A log that runs through midnight goes on a few hours later, not a month later.
            for order, (now, before) in enumerate(zip((first, second), last_days, strict=False)):
                votes[order] += abs((now - before) * 1440 + minute - last_minute) <= 720
            last_text, last_days = text, (first, second)
        last_minute = minute
    if not doubtful or bool(votes[0]) != bool(votes[1]):
        return not votes[1]
    return doubtful
