"""What moments the cells of a log's clock stand for."""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta, timezone, tzinfo
from itertools import pairwise
from typing import Literal, NamedTuple

from .. import stats
from ..errors import PowerLogError
from ..warning import CodedWarning
from .numbers import Numbers, find_mark, split_number
from .options import TIME_UNITS, LogOptions
from .stamps import Stamps, find_order, shape_of, speller
from .units import words_of
from .zones import DAY, EPOCH, check_abbreviations, localize, to_epoch, zone_named_in

Anchor = Literal["date", "time of day", "elapsed"]
"""How much a log tells of when it was written."""

_TIME_UNITS = (
    (r"\b(?:ns|nsecs?|nanos\w*)\b", 1e-9), (r"\b(?:[uµμ]s(?:ecs?)?|micros\w*)\b", 1e-6),
    (r"\b(?:ms|msecs?|millis\w*)\b", 1e-3), (r"\b(?:s|secs?|seconds?)\b", 1.0),
    (r"\b(?:mins?|minutes?)\b", 60.0), (r"\b(?:h|hrs?|hours?)\b", 3600.0), (r"\bdays\b", DAY),
)  # fmt: skip
_EPOCH_RANGE = (9e8, 4.2e9)
_YEAR_2015, _STEP_OF_MILLISECONDS = 1.42e9, 100
_SHORT_YEAR = re.compile(r"\W*((?:1[3-9]|[23]\d)[-/][01]\d[-/]([0-2]\d|3[01]))(?!\d)")
SERIAL_RANGE = (36526, 73051)
"""A spreadsheet's day numbers of this century."""
SERIAL_OF_EPOCH = 25569


class Hints(NamedTuple):
    """What the rest of the file says about its clock."""

    is_number: bool
    mark: str | None = "."
    delimiter: str = ","
    dayfirst: bool | None = None
    """For dates of which no row tells."""


def epoch_scale(cells: Sequence[str]) -> float | None:
    """The seconds in one unit of these numbers, if they could count from 1970."""
    digits = re.match(r"\d*", cells[len(cells) // 2].strip())
    value = float(digits[0] or 0) if digits else 0
    scales = (1.0, 1e-3, 1e-6, 1e-9)
    return next((s for s in scales if _EPOCH_RANGE[0] < value * s < _EPOCH_RANGE[1]), None)


class Timeline:
    """A log's clock, which turns its time cells into seconds."""

    def __init__(
        self,
        name: str,
        sample: Sequence[str],
        every_cell: Iterable[str],
        hints: Hints,
        options: LogOptions,
        notes: list[CodedWarning],
    ) -> None:
        """`every_cell` is read only as far as it takes to tell the day from the month."""
        self.name, self._options, self._notes = name, options, notes
        self.anchor: Anchor = "date"
        self._stamps: Stamps | None = None
        self._wall = True
        self.read: Callable[[Sequence[str]], list[float]]
        if hints.is_number:
            self.read = self._from_numbers(sample, hints)
        else:
            self.read = self._from_text(sample, every_cell, hints)
        self._named_zone = zone_named_in(name, options.timezone) if self._wall else None

    def _assume(self, text: str, code: str = "time-format-assumed") -> None:
        self._notes.append(CodedWarning(text, code))

    def _from_text(self, sample: Sequence[str], every_cell: Iterable[str], hints: Hints) -> Stamps:
        dayfirst = self._options.dayfirst
        if dayfirst is None and next(filter(None, map(shape_of, sample)), None) != "time":
            dayfirst = self._order(speller(sample)(every_cell), hints)
        self._stamps = stamps = Stamps(sample, bool(dayfirst))
        self._wall = not stamps.zoned
        if not stamps.dated:
            self.anchor = "time of day"
            if all(cell.count(":") == 1 for cell in sample):
                self._assume(f"column {self.name!r} is read as hours and minutes")
        elif short := _SHORT_YEAR.match(sample[0]):
            text = f"{short[1]} is read with the year last, as 20{short[2]}"
            self._assume(text, "date-order-assumed")
        return stamps

    def _order(self, cells: Iterable[str], hints: Hints) -> bool:
        if isinstance(found := find_order(cells), bool):
            return found
        if hints.dayfirst is not None:
            return hints.dayfirst
        if "." in found:
            text = f"{found} is read with the day first, as dates with dots have it"
            self._assume(text, "date-order-assumed")
            return True
        raise PowerLogError(
            f"the date {found} may have the day or the month first, and no row tells which: "
            "give dayfirst=True or dayfirst=False (--dayfirst, --monthfirst)"
        )

    def _from_numbers(
        self, sample: Sequence[str], hints: Hints
    ) -> Callable[[Sequence[str]], list[float]]:
        mark = find_mark(sample) or self._options.decimal or hints.mark
        _, suffix = split_number(sample[0]) or ("", "")
        suffix = suffix if suffix in TIME_UNITS else ""
        numbers = Numbers(mark, hints.delimiter, {suffix or "s": 1.0}, suffix)
        name = words_of(self.name).lower()
        unit = next((scale for words, scale in _TIME_UNITS if re.search(words, name)), None)
        unit = TIME_UNITS.get(self._options.time_unit or suffix, unit)
        values = [value for value in numbers(sample) if math.isfinite(value)]
        step = stats.median([abs(b - a) for a, b in pairwise(values) if a != b] or [0.0])
        scale = epoch_scale(sample)
        if scale and _counts_from_1970(values, step, scale, unit, name):
            self._wall, (low, high) = False, _EPOCH_RANGE
        elif unit in (None, DAY) and _are_day_numbers(values, step, bool(unit) or "dat" in name):
            self._assume(f"column {self.name!r} is read as a spreadsheet's day numbers")
            return lambda cells: [
                round((day - SERIAL_OF_EPOCH) * DAY, 2) if 3e4 < day < 8e4 else math.nan
                for day in numbers(cells)
            ]
        else:
            if not unit and step >= _STEP_OF_MILLISECONDS:
                raise PowerLogError(
                    f"column {self.name!r} rises by {step:g} a row, which may be seconds or "
                    "milliseconds: give time_unit='s' or time_unit='ms' (--time-unit)"
                )
            if not unit:
                self._assume(
                    f"column {self.name!r} is read as elapsed seconds; time_unit= changes that"
                )
            self.anchor, self._wall, scale, low, high = "elapsed", False, unit or 1.0, -1e9, 1e9
        return lambda cells: [
            seconds if low < (seconds := value * scale) < high else math.nan
            for value in numbers(cells)
        ]

    @property
    def zone(self) -> tzinfo | None:
        offsets = self._stamps.offsets if self._stamps else set()
        if self._options.timezone or len(offsets) != 1:
            return self._options.timezone or self._named_zone
        return timezone(timedelta(seconds=next(iter(offsets))))

    @property
    def zone_is_known(self) -> bool:
        """False where the rows' own offset changes, and no zone was given to say when."""
        return bool(self.zone or not self._stamps or len(self._stamps.offsets) < 2)

    @property
    def follows_summer_time(self) -> bool:
        """Whether its times are a wall clock's, whose zone the file does not give."""
        return self._wall and not self._named_zone

    def settle(self, times: "array[float]", previous: float | None = None) -> Anchor:
        """Turn what `read` gave into seconds since the epoch, where the log has dates."""
        origin, shift, anchor = self._options.origin, self._options.offset, self.anchor
        if self._stamps:
            check_abbreviations(self._stamps.abbreviations, self._named_zone or self.zone)
        if anchor == "time of day":
            _unroll(times)
        if origin and anchor != "date":
            day = (origin.toordinal() - EPOCH.toordinal()) * DAY
            _add(times, to_epoch(origin, self.zone) if anchor == "elapsed" else day)
            anchor = "date"
        if self._wall and anchor == "date":
            localize(
                times, self._named_zone or self.zone, None if previous is None else previous - shift
            )
        elif self._named_zone and self._options.timezone and anchor == "time of day":
            raise PowerLogError("its times of day have a zone but no date: give origin= (--origin)")
        elif not self._wall and anchor == "time of day":
            _add(times, max(self._stamps.offsets) if self._stamps else 0)
        _add(times, shift)
        return anchor


def _counts_from_1970(
    values: Sequence[float], step: float, scale: float, unit: float | None, name: str
) -> bool:
    """Milliseconds since boot look like such seconds after 11 days, and nanoseconds after 1 s."""
    if unit:
        return scale <= unit
    is_old_and_sparse = max(values, default=0) * scale < _YEAR_2015 and step * scale > DAY
    return not (is_old_and_sparse or re.search(r"elapsed|uptime|monotonic|duration", name))


def _are_day_numbers(values: Sequence[float], step: float, is_called_a_date: bool) -> bool:
    """Elapsed seconds pass through the same range, but in round steps."""
    in_range = all(SERIAL_RANGE[0] < value < SERIAL_RANGE[1] for value in values)
    seconds = step * DAY
    in_whole_seconds = 0 < step < 1 and abs(seconds - round(seconds)) < 0.02
    is_round = abs(step - round(step, 3)) < 1e-7
    return bool(values) and in_range and (is_called_a_date or (in_whole_seconds and not is_round))


def _add(times: "array[float]", seconds: float) -> None:
    for first in range(0, len(times) if seconds else 0, 2**16):
        part = slice(first, first + 2**16)
        times[part] = array("d", [time + seconds for time in times[part]])


def _unroll(times: "array[float]") -> None:
    """A time of day that jumps by over half a day has passed midnight."""
    head = [b - a for a, b in pairwise(times[:200]) if a != b]
    direction = 1 if 2 * sum(step > 0 for step in head) >= len(head) else -1
    days, previous = 0, times[0]
    for index, time in enumerate(times):
        if (time - previous) * direction < -DAY / 2:
            days += direction
        previous = time
        if days:
            times[index] = time + days * DAY
    _add(times, -min(0, days) * DAY)
