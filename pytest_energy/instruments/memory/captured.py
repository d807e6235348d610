"""What pytest keeps of a test's logging, warnings and output, which is in the test's memory."""

import io
import sys
import warnings
from typing import Any

from ...text.units import format_bytes
from ...warning import CodedWarning

_NOTICEABLE_BYTES = 2**20
_RECORD_BYTES, _WARNING_BYTES = 700, 400
"""Roughly what each takes beside its text."""
_REMEDIES = {
    "log records": "log less, or raise the logger's level",
    "warnings": "warn less, or ignore them with a filter",
    "output": "print less, or use --capture=fd and capfd",
}


def log_handlers() -> list[Any]:
    """Those with which pytest keeps every record."""
    handlers = sys.modules["logging"].root.handlers if "_pytest.logging" in sys.modules else ()
    return [each for each in handlers if type(each).__name__ == "LogCaptureHandler"]


def captured_bytes() -> dict[str, int]:
    """An estimate for each kind of capture."""
    if "_pytest" not in sys.modules:
        return {}
    handlers = log_handlers()
    records = max((len(handler.records) for handler in handlers), default=0)
    recorded = getattr(getattr(warnings, "_showwarnmsg_impl", None), "__self__", None)
    return {
        "log records": records * _RECORD_BYTES + sum(_held(h.stream) for h in handlers),
        "warnings": len(recorded) * _WARNING_BYTES if isinstance(recorded, list) else 0,
        "output": sum(_held(getattr(s, "buffer", None)) for s in (sys.stdout, sys.stderr)),
    }


def _held(stream: object) -> int:
    return (
        stream.tell() if isinstance(stream, io.StringIO | io.BytesIO) and not stream.closed else 0
    )


def capture_warnings(before: dict[str, int]) -> list[CodedWarning]:
    """One for each kind of capture that has grown noticeably."""
    found = []
    for kind, size in captured_bytes().items() if before else ():
        if (growth := size - before[kind]) > _NOTICEABLE_BYTES:
            text = f"peak memory includes pytest's capture of {kind}, about {format_bytes(growth)}"
            found.append(CodedWarning(f"{text}: {_REMEDIES[kind]}", "captured"))
    return found
