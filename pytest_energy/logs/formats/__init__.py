"""The logs of known tools, each recognised by its own signature. A format is one file here."""

import re
import unicodedata
from typing import TextIO

from ...errors import PowerLogError
from ..options import LogOptions
from ..text import BOM, uncoloured
from . import (
    codecarbon,
    dcgm,
    dcgm_table,
    energibridge,
    home_assistant,
    nvidia_dmon,
    perf,
    power_gadget,
    powermetrics,
    powermetrics_plist,
    powerstat,
    tasmota,
    tegrastats,
    turbostat,
)  # fmt: skip
from .known import Format

TABLE = "table"
_MODULES = (
    perf, turbostat, powerstat, power_gadget, energibridge, codecarbon, nvidia_dmon, dcgm,
    dcgm_table, tegrastats, powermetrics, powermetrics_plist, home_assistant, tasmota,
)  # fmt: skip
FORMATS: dict[str, Format] = {module.FORMAT.name: module.FORMAT for module in _MODULES}
_HEAD_CHARACTERS = 2**16


def format_of(file: TextIO, options: LogOptions) -> Format | None:
    """None for a plain table."""
    if options.format not in (None, TABLE, *FORMATS):
        raise PowerLogError(
            f"format: {options.format!r} is not one of {', '.join([TABLE, *FORMATS])}"
        )
    if options.format:
        return FORMATS.get(options.format)
    head = unicodedata.normalize("NFKC", uncoloured(file.read(_HEAD_CHARACTERS)).lstrip(BOM))
    found = next((f for f in FORMATS.values() if re.search(f.signature, head, re.MULTILINE)), None)
    # Whoever gives these has chosen to read it as the table that it also is.
    return None if found and found.is_table and (options.time_column or options.kind) else found
