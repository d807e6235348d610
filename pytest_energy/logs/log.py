"""A log that has been read, and the energy of any stretch of it."""

import math
import re
from array import array
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from datetime import datetime, time, tzinfo
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from .. import stats
from ..errors import PowerLogError
from ..provenance import Provenance
from ..text.units import format_seconds
from ..warning import CodedWarning
from .curve import Gap
from .options import Kind
from .samples import Meaning
from .timeline import Anchor
from .zones import DAY, YEARS, to_datetime, to_epoch, to_wall

Method = Literal["trapezoid", "median"]
Moment = datetime | time | str | float


class Stretch(NamedTuple):
    """The `joules` between two moments, or the `cause` of their being unknown."""

    joules: float | None
    cause: str = ""
    """Why the energy is unknown."""


def show_time(seconds: float, anchor: Anchor, zone: tzinfo | None) -> str:
    if anchor == "elapsed" or not -1e10 < seconds < 1e11:
        return f"{seconds:,.3f} s"
    if anchor == "date":
        return to_datetime(round(seconds), zone).isoformat(" ")
    day, rest = divmod(round(seconds), DAY)
    return f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}" + f" on day {day + 1}" * (
        day > 0
    )


@dataclass(frozen=True, eq=False)
class PowerLog:
    """A meter's log, as `read_power_log` gives it. Ask it for the energy of any stretch::

        log = read_power_log("meter.csv", timezone="Europe/Amsterdam")
        print(log.joules("2024-06-03 11:36", "2024-06-03 11:42"), log.warnings)

    `format`, `column`, `unit` and `meaning` say how it was read, and `warnings` what was assumed.
    `interval` is the usual seconds between rows. Its axis is the seconds that `times` holds.
    """

    path: Path
    column: str
    time_column: str
    unit: str
    kind: Kind
    anchor: Anchor
    zone: tzinfo | None
    """None for this machine's."""
    rows: int
    skipped: int
    """Lines below the header that held no valid sample."""
    interval: float
    max_gap: float
    gaps: list[Gap] = field(repr=False)
    warnings: list[CodedWarning]
    times: "array[float]" = field(repr=False)
    """Seconds since the epoch; in a log without dates, since its first midnight or its zero."""
    cumulative: "array[float]" = field(repr=False)
    samples: "array[float] | None" = field(repr=False)
    """Watts, in a log of power."""
    zone_is_known: bool = field(default=True, repr=False)
    format: str = "table"
    meaning: Meaning = "sample"
    provenance: Provenance = "measured"

    @property
    def start(self) -> datetime | None:
        """When it begins; None in a log without dates."""
        return to_datetime(self.times[0], self.zone) if self.anchor == "date" else None

    @property
    def end(self) -> datetime | None:
        """When it ends; None in a log without dates."""
        return to_datetime(self.times[-1], self.zone) if self.anchor == "date" else None

    def joules(
        self,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        method: Method = "trapezoid",
    ) -> float | None:
        """The energy between two moments, by default the log's own ends.

        It is None where a part lies in a gap or beyond the log; `stretch` tells which. A window
        wholly beyond the log is a `PowerLogError`.

        Args:
            start, end: Datetimes, ISO text or seconds on its axis. Naive ones are in its zone.
            method: "trapezoid" integrates the power. "median" is its median times the duration.
        """
        first, last = self.window(start, end)
        if last < self.times[0] or first > self.times[-1]:
            raise PowerLogError(self.no_overlap(first, last))
        return self.between(first, last, method).joules

    def stretch(
        self,
        start: Moment | None = None,
        end: Moment | None = None,
        *,
        method: Method = "trapezoid",
    ) -> Stretch:
        """As `joules`, but gives the `joules` with the `cause` where they are unknown."""
        return self.between(*self.window(start, end), method)

    def show(self, seconds: float) -> str:
        """A moment on the log's axis, as text."""
        return show_time(seconds, self.anchor, self.zone)

    def no_overlap(self, first: float, last: float) -> str:
        """The message for a window, on the log's axis, that lies wholly beyond the log."""
        return (
            f"{self.path} runs from {self.show(self.times[0])} to {self.show(self.times[-1])}, but "
            f"what was asked for from {self.show(first)} to {self.show(last)}. If the meter's "
            "clock is off or in another zone, give offset= or timezone= (--offset, --timezone)"
        )

    def place(self, epoch: float) -> float:
        """Seconds since the epoch, as a moment on the log's axis."""
        return epoch if self.anchor == "date" else self._at_time_of_day(to_wall(epoch, self.zone))

    def _at_time_of_day(self, wall: float) -> float:
        first, last = self.times[0], self.times[-1]
        if self.anchor != "time of day" or last - first >= DAY:
            raise PowerLogError(
                f"{self.path} has no dates: say when it began with origin= (--origin)"
                if self.anchor != "date"
                else "a time of day needs its date in a log that has dates"
            )
        return wall - DAY * round((wall - (first + last) / 2) / DAY)

    def _seconds(self, moment: Moment) -> float:
        if isinstance(moment, str) and not re.fullmatch(r"(?!\d{8}$)\d+(?:\.\d*)?", moment):
            text = moment.replace("Z", "+00:00")
            try:
                moment = (time if text[2:3] == ":" else datetime).fromisoformat(text)
            except ValueError:
                raise PowerLogError(f"{moment!r} is not like 2024-06-01 12:00:00") from None
        if isinstance(moment, time):
            seconds = moment.hour * 3600 + moment.minute * 60 + moment.second
            return self._at_time_of_day(seconds + moment.microsecond / 1e6)
        if not isinstance(moment, datetime):
            return float(moment)
        if moment.year not in YEARS:
            raise PowerLogError(f"{moment} is not between {YEARS[0]} and {YEARS[-1]}")
        if not (moment.tzinfo or self.zone_is_known):
            raise PowerLogError(f"the offset of {self.path} changes: give {moment} a zone")
        return self.place(to_epoch(moment, self.zone))

    def window(self, start: Moment | None, end: Moment | None) -> tuple[float, float]:
        """Two moments as `joules` takes them, on the log's axis."""
        first = self.times[0] if start is None else self._seconds(start)
        last = self.times[-1] if end is None else self._seconds(end)
        if start is not None and end is not None and not first <= last:
            raise PowerLogError(f"the window ends at {end}, before it starts at {start}")
        # With one end open, the other may lie beyond the log.
        return (first, max(first, last)) if end is None else (min(first, last), last)

    @cached_property
    def _holes(self) -> list[Gap]:
        return [gap for gap in self.gaps if not gap.bridged]

    def between(self, first: float, last: float, method: Method = "trapezoid") -> Stretch:
        """As `stretch`, for moments on the log's axis."""
        if method not in ("trapezoid", "median"):
            raise ValueError(f"method must be 'trapezoid' or 'median', not {method!r}")
        if first < self.times[0] - 1e-5:
            return Stretch(None, f"the log only starts at {self.show(self.times[0])}")
        if last > self.times[-1] + 1e-5:
            return Stretch(None, f"the log already ends at {self.show(self.times[-1])}")
        holes = self._holes
        for index in range(bisect_right(holes, first, key=lambda gap: gap.end), len(holes)):
            if (gap := holes[index]).start >= last:
                break
            # A counter goes on counting while nobody writes it down.
            if self.kind != "counter" or gap.start < first or gap.end > last:
                return Stretch(
                    None,
                    f"the log has a gap of {format_seconds(gap.end - gap.start)} after "
                    f"{self.show(gap.start)}, over max_gap={format_seconds(self.max_gap)}",
                )
        if method == "trapezoid":
            return Stretch(self._until(last) - self._until(first))
        rows = range(bisect_left(self.times, first) + 1, bisect_right(self.times, last))
        if not (watts := [value for row in rows if math.isfinite(value := self.watts_at(row))]):
            return Stretch(None, "the median needs two samples in the window")
        return Stretch(stats.median(watts) * (last - first))

    def watts_at(self, row: int) -> float:
        """The row's sample, or the mean power of the interval that it ends."""
        if self.samples is not None:
            return self.samples[row]
        seconds = self.times[row] - self.times[row - 1]
        gain = self.cumulative[row] - self.cumulative[row - 1]
        return gain / seconds if seconds > 0 else math.nan

    def _until(self, moment: float) -> float:
        row = max(0, bisect_right(self.times, moment) - 1)
        if row == len(self.times) - 1 or (reach := moment - self.times[row]) <= 0:
            return self.cumulative[row]
        watts = self.watts_at(row + 1)
        if self.samples is not None:
            share = reach / (self.times[row + 1] - self.times[row])
            watts = self.samples[row] + (watts - self.samples[row]) * share / 2
        return self.cumulative[row] + watts * reach

    def known_joules(self) -> float:
        """The energy of the whole log, but for the gaps that are not bridged."""
        holes = () if self.kind == "counter" else self._holes
        return self.cumulative[-1] - sum(self._until(g.end) - self._until(g.start) for g in holes)
