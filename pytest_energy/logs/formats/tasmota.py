"""Tasmota's telemetry, from its console or from MQTT: an object with a sample of power a line."""

import re
from collections.abc import Iterator
from typing import TextIO

from ..cells import json_cells
from ..options import LogOptions
from .known import Cells, Entry, Format, Quantity, damaged, lines_of

_TOPIC = re.compile(r"(\S+)/(?:SENSOR|STATUS\d+)\b")
_WRAPPERS = re.compile(r"^(?:payload\.)?(?:StatusSNS\.)?")


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    for number, line in lines_of(file):
        before, brace, rest = line.partition("{")
        fields = json_cells(brace + rest.rstrip().removesuffix("(retained)"))
        cells = {_WRAPPERS.sub("", key): value for key, value in fields.items()}
        if (
            not cells
            and (brace or not line.endswith("\n"))
            and re.search(r'"(?:Ti|ENERGY)|^\W*$', line)
        ):
            raise damaged(number, line)
        if any(name.startswith("ENERGY.") for name in cells):
            topic = _TOPIC.search(before)
            device = topic[1].removeprefix("tele/").removeprefix("stat/") if topic else ""
            # Without topics, the moment at which a total began tells two plugs apart.
            labels = (
                {"topic": device} if topic else {"since": cells.get("ENERGY.TotalStartTime", "")}
            )
            yield Entry(number, cells.get("Time"), cells | labels)


def _quantity(name: str, cells: Cells) -> Quantity | None:
    if re.fullmatch(r"ENERGY\.Power(?:\.\d+)?", name):
        return Quantity("W", "sample")
    return Quantity("kWh", "counter") if re.fullmatch(r"ENERGY\.Total(?:\.\d+)?", name) else None


FORMAT = Format(
    "tasmota",
    "Tasmota",
    r'^(?=.*"Time"\s*:).*"ENERGY"\s*:\s*\{',
    _entries,
    _quantity,
    totals=(r"ENERGY\.Power",),
    devices=("topic", "device", "host", "name", "since"),
    time_name="Time",
)
