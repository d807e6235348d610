"""What all watt meters on a serial port share: opening it, losing it and finding it again."""

import contextlib
import errno
from abc import ABC, abstractmethod
from collections.abc import Sequence

import serial

from ..errors import SourceError
from ..runtime.system import time
from ..text.units import format_seconds
from .protocol import Domain, Sample
from .settings import Settings, interval_seconds, whole_number

_PATIENCE_SECONDS = 5.0
_FIXES = {
    errno.EACCES: "join the group that owns it, usually dialout or uucp",
    errno.ENOENT: "`python -m serial.tools.list_ports` lists the ports",
    errno.EAGAIN: "another program, or another source, has it open",
    errno.EBUSY: "another program has it open",
}


class SerialMeter(ABC):
    """A watt meter on a serial port. A subclass speaks its protocol."""

    name: str
    device = ""
    options: tuple[str, ...] = ()
    baud: int
    interval: float
    """Seconds between two samples."""
    timeout = 1.0
    streams = False
    """Whether the meter sends unasked, so that reading waits for it."""
    silence: str
    """What to check when the port opens, but no sample comes."""
    samples_to_open = 1

    def __init__(self, target: str) -> None:
        self.settings = Settings(self.name, target, ("baud", "interval", *self.options))
        if not self.settings.place:
            raise SourceError(f"{self.name} needs a port, as in {self.name}:/dev/ttyUSB0")
        self.baud = self.settings.get("baud", whole_number(1), self.baud)
        self.interval = self.settings.get("interval", interval_seconds, self.interval)
        self.last_heard = ""
        self._port: serial.Serial | None = None
        self._first: list[Sample] = []

    @abstractmethod
    def greet(self, port: serial.Serial) -> None:
        """Set a meter up that has just been connected."""

    @abstractmethod
    def take(self, port: serial.Serial) -> list[Sample]: ...

    def farewell(self, port: serial.Serial) -> None:  # noqa: B027
        """Leave the meter as it was found."""

    def open(self) -> Sequence[Domain]:
        patience = _PATIENCE_SECONDS + self.samples_to_open * self.interval
        deadline = time.perf_counter() + patience
        valid: list[Sample] = []
        try:
            while len(valid) < self.samples_to_open:
                if time.perf_counter() > deadline:
                    heard = f"it last sent {self.last_heard[:80]!r}" if self.last_heard else ""
                    raise SourceError(
                        f"{self.name}: no valid sample came from {self.settings.place} in "
                        f"{format_seconds(patience)}; {heard or 'it sent nothing'}. "
                        f"Check baud={self.baud}, and {self.silence}"
                    )
                valid += [sample for sample in self.read() if sample.value is not None]
                time.sleep(0 if self.streams or valid else 0.05)
        except BaseException:
            self.close()
            raise
        self._first = valid[self.samples_to_open - 1 :]
        poll = 0 if self.streams else None
        return [Domain("wall", "watts", self.interval, device=self.device, poll_seconds=poll)]

    def read(self) -> list[Sample]:
        if first := self._first:
            self._first = []
            return first
        try:
            if self._port is None:
                self._port = serial.serial_for_url(
                    self.settings.place,
                    baudrate=self.baud,
                    timeout=self.timeout,
                    exclusive=True,
                    # An RFC 2217 port refuses to have one.
                    write_timeout=None if self.settings.place.startswith("rfc2217:") else 1,
                )
                self.greet(self._port)
            return self.take(self._port)
        except Exception as error:  # a vanished port raises termios.error and TypeError too
            state = "was lost" if self._port else "cannot be opened"
            self._drop()
            fix = _FIXES.get(getattr(error, "errno", 0))
            cause = getattr(error, "strerror", None) or error
            raise SourceError(
                f"{self.name}: {self.settings.place} {state} ({cause})" + f": {fix}" * bool(fix)
            ) from error

    def _drop(self) -> None:
        port, self._port = self._port, None
        if port:
            with contextlib.suppress(Exception):
                port.close()

    def close(self) -> None:
        if self._port:
            with contextlib.suppress(Exception):
                self.farewell(self._port)
        self._drop()
