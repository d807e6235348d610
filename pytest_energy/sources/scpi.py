"""Bench meters with Yokogawa's SCPI commands: the WT300 series, and GW Instek's GPM."""

import serial

from ..runtime.system import epoch
from .port import SerialMeter
from .protocol import Sample

# The makers shorten NUMBER differently, so it is spelled out.
_SETUP = (":COMM:HEAD OFF", ":NUM:FORM ASCII", ":NUM:NORM:ITEM1 P", ":NUMERIC:NORMAL:NUMBER 1")
_NO_DATA = 9.9e37


class Scpi(SerialMeter):
    """A bench meter that is asked for its watts with SCPI commands."""

    name = "scpi"
    baud = 9600
    interval = 0.25
    silence = "that the meter is set to RS-232 with CR LF, on a null-modem cable"
    _ready = False

    def _ask(self, port: serial.Serial, query: str) -> str | None:
        port.reset_input_buffer()  # a late answer would pass for this one
        port.write(f"{query}\r\n".encode())
        line = port.read_until(b"\n", 4096)
        text = line.decode(errors="replace").strip()
        self.last_heard = text or self.last_heard
        return text if line.endswith(b"\n") else None

    def greet(self, port: serial.Serial) -> None:
        if not self.device:
            # Maker and model. The serial number and the firmware change no figure.
            *names, _, _ = ["", "", *(self._ask(port, "*IDN?") or "").split(",")]
            self.device = " ".join(names[2:4]).strip()
        for command in _SETUP:
            port.write(f"{command}\r\n".encode())
        self._ready = True

    def take(self, port: serial.Serial) -> list[Sample]:
        if not self._ready:
            self.greet(port)
        answer = self._ask(port, ":NUM:NORM:VAL?")
        try:
            watts = float((answer or "").rpartition(" ")[2])  # after the header, if one is echoed
        except ValueError:
            self._ready = False  # it was switched off, and may be back to its own list of items
            return [Sample("wall", None)]
        return [Sample("wall", watts if 0 <= watts < _NO_DATA else None, epoch())]
