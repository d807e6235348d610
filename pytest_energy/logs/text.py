"""Opening a log as text."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from ..errors import PowerLogError

BOM = "\ufeff"
_HEAD_BYTES = 2**16
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "cp1251", "cp932"]


def _encoding_of(path: Path) -> str:
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).rstrip(bytes(range(128, 256)))  # not half a character
    if not (match := from_bytes(head, cp_isolation=_ENCODINGS, threshold=1.0).best()):
        raise PowerLogError("it is not text; save it as CSV, or give encoding= (--encoding)")
    return match.encoding


@contextlib.contextmanager
def opened(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Errors in the block get the file's name."""
    try:
        with path.open(encoding=encoding or _encoding_of(path), errors="replace") as file:
            yield file
    except (PowerLogError, UnicodeError) as error:
        raise PowerLogError(f"{path}: {error}") from None
    except OSError as error:
        raise PowerLogError(f"{path} cannot be read: {error.strerror}") from error
