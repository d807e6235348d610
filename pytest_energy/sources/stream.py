"""Meters that send records unasked."""

from abc import abstractmethod
from collections import deque

import serial

from .. import stats
from ..runtime.system import epoch, time
from .port import SerialMeter
from .protocol import Sample

_LONGEST_RECORD = 4096
_LONGEST_PAUSE_SECONDS = 0.25


class StreamingMeter(SerialMeter):
    """A serial meter that sends its records unasked. A subclass parses them."""

    streams = True
    timeout = 0.02
    terminator: bytes
    _pending = b""
    _torn = False
    _heard = _stamped = 0.0

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self._intervals: deque[float] = deque(maxlen=9)

    @abstractmethod
    def parse(self, record: str) -> list[float | None]:
        """The watts in a record, None for a bad one, or nothing for one about something else."""

    def greet(self, port: serial.Serial) -> None:
        self._pending, self._heard, self._stamped = b"", time.perf_counter(), 0.0

    def take(self, port: serial.Serial) -> list[Sample]:
        data = port.read(1)
        # A socket:// port tells only whether anything waits, not how much.
        while data and len(data) < 2**16 and (waiting := port.in_waiting):
            data += port.read(waiting)
        now = time.perf_counter()
        if not data:
            # What follows a pause may be a new record, and joined digits make a plausible number.
            pause = min(_LONGEST_PAUSE_SECONDS, self.interval / 2)
            self._torn |= bool(self._pending.strip()) and now - self._heard > pause
            return []
        self._heard = now
        text = (self._pending + data).replace(b"\0", b"").replace(b"\r", b"\n")
        *records, self._pending = text.split(self.terminator)
        values: list[float | None] = []
        for record in records:
            if self._torn:
                self._torn = False
                values += self.salvage(record.decode(errors="replace"))
            elif line := record.decode(errors="replace").strip():
                self.last_heard = line
                values += self.parse(line)
        if not self.last_heard or len(self._pending) > _LONGEST_RECORD:
            self.last_heard = data.decode(errors="replace")
        if len(self._pending) > _LONGEST_RECORD:
            self._pending, self._torn = b"", True
        return self._stamp(values)

    def salvage(self, record: str) -> list[float | None]:
        """What a record is worth whose start may be that of another."""
        return [None]

    def _stamp(self, values: list[float | None]) -> list[Sample]:
        """Records that queued up, while a long call held the GIL, get back their own times."""
        good = [value for value in values if value is not None]
        samples = [Sample("wall", None)] * (len(values) - len(good))
        if good:
            now, step = epoch(), self.interval
            if self._stamped:
                self._intervals.append((now - self._stamped) / len(good))
                step = min(self._intervals[-1], 1.5 * self.interval)
                self.interval = max(0.001, stats.median(self._intervals))
            self._stamped = now
            samples += [
                Sample("wall", v, now + i * step) for i, v in enumerate(good, 1 - len(good))
            ]
        return samples
