"""The Watts Up? Pro, which streams records such as ``#d,-,18,416,...;``."""

import serial

from ..runtime.system import time
from .protocol import Sample
from .settings import whole_number
from .stream import StreamingMeter


class WattsUp(StreamingMeter):
    """A Watts Up? Pro meter."""

    name = "wattsup"
    device = "Watts Up"
    baud = 115200
    interval = 1.0
    terminator = b";"
    silence = "that the meter has mains power"

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self._seconds = self.settings.get("interval", whole_number(1, 3600), 1)
        self._asked = 0.0

    def greet(self, port: serial.Serial) -> None:
        super().greet(port)
        port.write(b"#L,W,3,E,,%d;" % self._seconds)
        self._asked = time.perf_counter()

    def take(self, port: serial.Serial) -> list[Sample]:
        if samples := super().take(port):
            self._asked = time.perf_counter()
        elif time.perf_counter() - self._asked > 1 + 2 * self._seconds:
            self.greet(port)  # a meter that lost mains forgets to stream, and its port stays open
        return samples

    def parse(self, record: str) -> list[float | None]:
        # Each record starts with a #, so one that was cut short spoils only itself.
        _, *packets = record.split("#")
        if not packets:
            return [None]
        found: list[float | None] = [None] * (len(packets) - 1)
        kind, *fields = (field.strip() for field in packets[-1].split(","))
        if kind == "d":
            whole = len(fields) > 2 and fields[1] == str(len(fields) - 2)
            found.append(int(fields[2]) / 10 if whole and fields[2].isdecimal() else None)
        return found

    salvage = parse

    def farewell(self, port: serial.Serial) -> None:
        port.write(b"#L,W,0;")
