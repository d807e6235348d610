"""Any device that prints its power in lines of text, such as an Arduino or a SmartPower 3."""

import re
from collections import deque

import serial

from ..errors import PowerLogError, SourceError
from ..logs.numbers import NUMBER, Numbers
from ..logs.options import PARSERS
from ..runtime.system import math, time
from ..text.units import WATTS
from .protocol import Sample
from .settings import whole_number
from .stream import StreamingMeter

_UNIT = "|".join(WATTS)
_UNIT_BEHIND = re.compile(rf"\s*(?:{_UNIT})\b(?!\s*=|/)")
_WITH_UNIT = re.compile(rf"(?<![\w.−-])(?<!\d[,:'’])(?:{NUMBER}|nan|inf|ovf){_UNIT_BEHIND.pattern}")
_BARE = re.compile(rf"{NUMBER}|[-+.\d]\S*|nan|inf|ovf")
_SPACED = re.compile(r"\d\s\d")
_WHOLE_AFTER_SECONDS = 0.02


def _scale(text: str) -> float:
    if text not in WATTS:
        raise ValueError(f"the units are {', '.join(WATTS)}")
    return WATTS[text]


class Lines(StreamingMeter):
    """A serial device that prints its watts as a field of each line."""

    name = "serial"
    options = ("field", "fields", "pattern", "unit", "decimal")
    baud = 115200
    interval = 2.0
    terminator = b"\n"
    silence = (
        "that field= or pattern= picks the power. 1,234 needs decimal=, and a slow device interval="
    )
    samples_to_open = 2  # which tell the interval

    def __init__(self, target: str) -> None:
        super().__init__(target)
        self._field: int | None = self.settings.get("field", whole_number(0), None)
        self._fields: int | None = self.settings.get("fields", whole_number(1), None)
        self._pattern: re.Pattern[str] | None = self.settings.get("pattern", re.compile, None)
        self._scale = self.settings.get("unit", _scale, 1.0)
        mark: str | None = self.settings.get("decimal", PARSERS["decimal"], None)
        self._numbers = Numbers(mark, ",", {unit: w / self._scale for unit, w in WATTS.items()})
        if self._pattern and (self._field is not None or self._pattern.groups > 1):
            raise SourceError("serial: give either field=, or a pattern= with one (group) at most")
        self._widths: deque[int] = deque(maxlen=4)
        self._usual = 0
        self._label: list[str] | None = None
        self._opened = 0.0

    def greet(self, port: serial.Serial) -> None:
        super().greet(port)
        # The port may have opened in the middle of a line, unless it starts with a pause.
        self._torn, self._opened = True, time.perf_counter()

    def take(self, port: serial.Serial) -> list[Sample]:
        if self._heard <= self._opened and not port.in_waiting:
            self._torn = time.perf_counter() - self._opened < _WHOLE_AFTER_SECONDS
        return super().take(port)

    def parse(self, record: str) -> list[float | None]:
        if self._field is not None:
            return [self._in_field(record, self._field)]
        if self._pattern:
            if not (match := self._pattern.search(record)):
                return []
            unit = _UNIT_BEHIND.match(record, match.end(group := self._pattern.groups))
            return [self._watts((match[group] or "") + (unit[0] if unit else ""))]
        if len(found := _WITH_UNIT.findall(record)) > 1:
            return [None]
        if not (found or _BARE.fullmatch(record)):
            return []
        # Lines of two channels, taken as one, would give their mean.
        text, previous = found[0] if found else record, self._label
        before = record.rpartition(text)[0].rstrip()
        self._label = re.findall(r"\b[^\W\d]\w*", before)
        if _SPACED.search(text) and before and before[-1] not in ":=":
            return [None]  # in "CH 1 234.5 mW", the 1 may belong to either side
        return [self._watts(text) if previous in (None, self._label) else None]

    def _in_field(self, record: str, index: int) -> float | None:
        delimiter = next((d for d in "\t;," if d in record.rstrip(";")), None)
        fields = record.rstrip(";").split(delimiter)
        if index >= len(fields) or (watts := self._watts(fields[index])) is None:
            return None
        # In a line that lacks fields, the index finds a plausible number from another channel.
        self._widths.append(len(fields))
        if len(self._widths) == self._widths.maxlen and len(set(self._widths)) == 1:
            self._usual = max(self._usual, len(fields))
        return watts if len(fields) == (self._fields or self._usual or max(self._widths)) else None

    def _watts(self, text: str) -> float | None:
        try:
            (value,) = self._numbers([text])
        except PowerLogError:  # 1,234, before any line has shown the decimal mark
            return None
        return value * self._scale if 0 <= value < math.inf else None
