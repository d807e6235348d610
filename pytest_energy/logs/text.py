"""Opening a log as text."""

import codecs
import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ..errors import PowerLogError

BOM = "\ufeff"
UNREADABLE = "\ufffd"
"""What stands for bytes that the encoding has no character for."""

_HEAD = 2**16
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # the first begins as UTF-16's does
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_NOT_TEXT = re.compile(rb"PK\x03\x04|\x1f\x8b|\0?(?:[^\0]\0){4}")
"""A workbook, an archive, or UTF-16 without its mark."""
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")


def uncoloured(text: str) -> str:
    """Without the codes that colour it in a terminal."""
    return _COLOUR.sub("", text) if "\x1b" in text else text


def _marked_encoding(head: bytes) -> str:
    """The encoding that a byte-order mark names, or else UTF-8."""
    if _NOT_TEXT.match(head):
        raise PowerLogError(
            "it is not UTF-8 text: save it as CSV, or give encoding= (--encoding), such as "
            "utf-16-le"
        )
    return next((name for name, marks in _MARKS.items() if head.startswith(marks)), "utf-8-sig")


@contextlib.contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """The file as text. Errors in the block get its name, and a word on unreadable characters."""
    hint = ""
    try:
        with path.open("rb") as raw:
            head = raw.read(_HEAD)
        encoding = encoding or _marked_encoding(head)
        if UNREADABLE in head.decode(encoding, "replace")[:-1]:  # the last may be cut in two
            hint = (
                f". Some of its text is not {encoding.removesuffix('-sig')}: if that is the cause, "
                "give encoding= (--encoding), such as cp1252"
            )
        with path.open(encoding=encoding, errors="replace") as file:
            yield file
    except (PowerLogError, UnicodeError) as error:
        raise PowerLogError(f"{path}: {error}{'' if 'encoding=' in str(error) else hint}") from None
    except OSError as error:
        raise PowerLogError(f"{path} cannot be read: {error.strerror}") from error
