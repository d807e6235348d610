"""Apple's powermetrics with ``-f plist``: one property list for each sample."""

import plistlib
from collections.abc import Iterator
from typing import TextIO
from xml.parsers.expat import ExpatError

from ...errors import PowerLogError
from ..options import LogOptions
from .known import Cells, Entry, Format, Quantity, lines_of

_BY_ENDING = {
    "_power": Quantity("mW", "mean"),
    "_energy": Quantity("mJ", "amount"),
    "_watts": Quantity("W", "mean"),
    "_joules": Quantity("J", "amount"),
}


def _figures(section: object) -> dict[str, str]:
    items = section.items() if isinstance(section, dict) else ()
    return {k: str(v) for k, v in items if isinstance(v, int | float) and _quantity(k, {})}


def _entry(number: int, text: str) -> Entry | None:
    try:
        sample = plistlib.loads(text.strip().encode(), fmt=plistlib.FMT_XML)
        if sample.get("is_delta") is False:  # the summary of them all
            return None
        # With --samplers gpu_power alone there is no processor, whose figures include the GPU's.
        cells = _figures(sample.get("processor")) or _figures(sample.get("gpu"))
        entry = Entry(number, f"{sample['timestamp']:%F %T}Z", cells, sample["elapsed_ns"] / 1e9)
    except (ExpatError, ValueError, KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else "it is no whole list"
        raise PowerLogError(f"the sample at line {number} is damaged or cut: {cause}") from None
    if not cells:
        raise PowerLogError(
            f"the sample at line {number} holds no power: run it with --samplers cpu_power"
        )
    return entry


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    first, text = 0, list[str]()
    for number, line in lines_of(file):
        *whole, rest = line.split("</plist>")
        for part in whole:
            if entry := _entry(first or number, "".join([*text, part, "</plist>"])):
                yield entry
            first, text = 0, []
        if rest.strip():
            first = first or number
            text.append(rest)
    if text:
        _entry(first, "".join(text))


def _quantity(name: str, cells: Cells) -> Quantity | None:
    return next((each for ending, each in _BY_ENDING.items() if name.endswith(ending)), None)


FORMAT = Format(
    "powermetrics-plist",
    "powermetrics -f plist",
    r"<key>elapsed_ns</key>",
    _entries,
    _quantity,
    totals=("package_energy", "package_joules", "package_watts", "combined_power",
            "(?:cpu|gpu|ane|dram)_energy", "(?:cpu|gpu|ane|dram)_power"),
    time_name="timestamp",
    slack_seconds=2.0,
)  # fmt: skip
