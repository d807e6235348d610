"""A power log that another program is appending to."""

import codecs
import os
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import PowerLogError, SourceError
from ..logs import series
from ..logs.formats import format_of
from ..logs.log import show_time
from ..logs.options import PARSERS, parse_log_options
from ..logs.parser import Parser, meaning_of_energy
from ..logs.text import BOM, opened
from ..logs.zones import DAY, to_wall
from ..runtime.system import epoch, time
from ..text.units import WATTS, format_seconds
from .protocol import Domain, Sample
from .settings import Settings

_PATIENCE_SECONDS = 5.0
_TAIL_BYTES = 2**16
_LATE_INTERVALS = 4
_ROWS_TO_TELL_DEVICES = 200


class GrowingLog:
    """A source that follows a meter's log as rows are added to it."""

    name = "log"

    def __init__(self, target: str) -> None:
        settings = Settings(
            self.name, target, [n for n in PARSERS if n not in ("max_gap", "origin", "interval")]
        )
        if not settings.place:
            raise SourceError("log needs a file, as in log:power.csv")
        self._path = Path(settings.place).expanduser().absolute()
        given = {name: settings.get(name, str, None) for name in PARSERS}
        try:
            self._options = parse_log_options(given)
        except PowerLogError as error:
            raise SourceError(f"log: {error}") from None
        self._last: tuple[float, float] | None = None
        self._first: list[Sample] = []

    def _attach(self) -> tuple["array[float]", "array[float]"]:
        """Understand the file, and give the samples at its end."""
        with opened(self._path, self._options.encoding) as file:
            if (known := format_of(file, self._options)) and not (
                known.is_table and self._options.column
            ):
                raise PowerLogError(
                    f"a log of {known.title} is not read live: join it to the results afterwards, "
                    "or give format=table (--format) if its rows are plain samples"
                )
            try:
                self._parser = Parser(file, self._options)
            except PowerLogError as error:
                if "dayfirst=True" not in str(error):
                    raise
                self._parser = self._dated_today()
            status = os.fstat(file.fileno())
            self._decoder = codecs.getincrementaldecoder(file.encoding)("replace")
        if self._parser.timeline.anchor == "elapsed":
            raise PowerLogError(f"{self._path}: elapsed times do not tell when a row was taken")
        self._watch_afresh()
        self._identity, self._pending = status.st_ino, ""
        self._position = max(0, status.st_size - _TAIL_BYTES) // 4 * 4
        if not self._position:
            return self._new_rows(self._parser.table.lines_above)
        with self._path.open("rb") as raw:
            self._decoder.decode(raw.read(4))  # the byte order mark
        return self._new_rows(1)

    def _watch_afresh(self) -> None:
        self._devices, self._recent = self._parser.device_watch(), array("d")

    def _dated_today(self) -> Parser:
        """A log that is being written now settles its own date order."""
        for dayfirst in (True, False):
            with opened(self._path, self._options.encoding) as file:
                parser = Parser(file, replace(self._options, dayfirst=dayfirst))
                times = parser.read(file).times
            if times and abs(times[-1] - epoch()) < 2 * DAY:
                break
        return parser

    def _new_rows(self, lines_to_skip: int = 0) -> tuple["array[float]", "array[float]"]:
        with self._path.open("rb") as raw:
            raw.seek(self._position)
            data = raw.read()
        text = (self._pending + self._decoder.decode(data)).replace("\r\n", "\n")
        # The last line may be half written.
        *lines, pending = text.replace("\r", "\n").split("\n")
        parser = self._parser
        found = parser.parse("".join(f"{line}\n" for line in lines[lines_to_skip:]).lstrip(BOM))
        times, values = array("d", found[0]), array("d", found[1])
        self._devices.see(found[2])
        self._recent.extend(times)
        if len(self._recent) > 1:
            self._devices.check(self._recent)
        if len(self._recent) > _ROWS_TO_TELL_DEVICES:
            self._watch_afresh()
        # Only now, so that rows which cannot be read keep those after them from being misread.
        self._position, self._pending = self._position + len(data), pending
        if times and parser.timeline.settle(times, self._last and self._last[0]) == "time of day":
            now = epoch()
            behind = (to_wall(now, parser.timeline.zone) - times[-1] + DAY / 2) % DAY - DAY / 2
            times = array("d", [moment - times[-1] + now - behind for moment in times])
        return times, values

    def open(self) -> Sequence[Domain]:
        deadline = time.perf_counter() + _PATIENCE_SECONDS
        while True:  # the logger may have been started a moment ago
            try:
                times, values = self._attach()
                if len(set(times)) < 2:
                    raise PowerLogError(f"{self._path} has fewer than two samples")
                column = self._parser.column
                self._kind = (
                    "sample"
                    if column.unit in WATTS
                    else meaning_of_energy(values, column.name, self._options, [])
                )
                break
            except PowerLogError as error:
                if time.perf_counter() > deadline or "(--" in str(error):
                    raise SourceError(f"log: {error}") from None
                time.sleep(0.1)
        interval = series.usual_interval(series.steps_of(times))
        behind, zone = epoch() - times[-1], self._parser.timeline.zone
        if not -max(1, interval) < behind < max(2, _LATE_INTERVALS * interval):
            raise SourceError(
                f"log: the last row of {self._path} is from {show_time(times[-1], 'date', zone)}, "
                f"and it is now {show_time(epoch(), 'date', zone)}, with a row every "
                f"{format_seconds(interval)}. Check that the logger runs and flushes each row; if "
                "its clock is off or in another zone, add ?offset= or ?timezone="
            )
        self._first = self._as_power(times, values)[-1:]
        return [Domain("wall", "watts", interval, poll_seconds=min(0.1, interval / 2))]

    def _as_power(self, times: "array[float]", values: "array[float]") -> list[Sample]:
        samples = []
        for moment, value in zip(times, values, strict=True):
            last, watts = self._last, value
            if last and moment <= last[0] + 1e-4:
                continue
            self._last = moment, value
            if self._kind != "sample":
                if not last or (self._kind == "counter" and (value < last[1] or not last[1])):
                    continue  # around a reset, the rise is not the energy
                watts = (value - last[1] * (self._kind == "counter")) / (moment - last[0])
            samples.append(Sample("wall", watts, moment))
        return samples

    def read(self) -> list[Sample]:
        first, self._first = self._first, []
        status = self._path.stat()
        if status.st_ino != self._identity or status.st_size < self._position:
            try:
                return self._as_power(*self._attach())
            except PowerLogError:
                return []  # it was rotated, and the new file has no rows yet
        skipped = self._parser.skipped
        samples = self._as_power(*self._new_rows()) if status.st_size > self._position else []
        return first + [Sample("wall", None)] * (self._parser.skipped - skipped) + samples

    def close(self) -> None:
        """The file is open only while it is read, so that the logger can rotate it on Windows."""
