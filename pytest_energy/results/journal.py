"""The journal of ``--energy-resume``: finished tests, and what their results rest on."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from io import FileIO
from json import dumps, loads
from pathlib import Path
from typing import Any

from ..errors import ResultsFileError
from ..runtime.system import epoch
from .inputs import Stamp
from .metrics import Metric
from .record import Record

_HEADER = b'{"pytest-energy journal": 2}\n'
_READABLE = (_HEADER, b'{"pytest-energy journal": 1}\n', b"")


@dataclass
class Entries:
    """All that a journal holds. Each of its lines adds to some of the fields."""

    conditions: dict[str, str] = field(default_factory=dict)
    """Digests of the options, the machine and the like, by what a sentence calls them."""
    files: dict[str, Stamp] = field(default_factory=dict)
    loaded: dict[str, str] = field(default_factory=dict)
    outputs: set[str] = field(default_factory=set)
    ended: float = 0.0
    """When its run was last known to be going."""
    tests: dict[str, list[Record]] = field(default_factory=dict)


def read_journal(path: Path, metrics: Mapping[str, Metric]) -> Entries:
    entries = Entries()
    if not path.exists():
        return entries
    with path.open("rb") as file:
        if file.readline(len(_HEADER)) not in _READABLE:
            raise ResultsFileError(f"--energy-resume: {path} is not a journal; name a new file")
        for text in file:
            try:
                line = loads(text)
                line = {"records": line} if isinstance(line, list) else line  # as in format 1
                records = [Record.from_dict(each, metrics) for each in line.get("records", ())]
                for name in ("conditions", "files", "loaded", "outputs"):
                    getattr(entries, name).update(line.get(name, ()))
                entries.ended = float(line.get("time", 0))
            except (ValueError, TypeError, AttributeError):
                continue  # the run was killed while it wrote this, so that test runs again
            if records:
                entries.tests[records[0].id] = records
    return entries


class JournalWriter:
    """Adds lines to a journal. The file stays as it is until the first test has finished.

    Args:
        first: Further fields of the first line.
        goes_on: Whether the lines that the file has are kept.
    """

    def __init__(self, path: Path, first: Mapping[str, Any], goes_on: bool) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._name, self._first, self._is_ours = path, str(path), first, goes_on

    def add(self, records: Sequence[Record], loaded: Mapping[str, str]) -> None:
        line = {"time": epoch(), "loaded": loaded, "records": [r.to_dict() for r in records]}
        # Not open(), since a fixture of a wider scope may still be faking the file system.
        with FileIO(self._name, "a" if self._is_ours else "w") as file:
            file.write(
                (b"\n" if file.tell() else _HEADER) + dumps({**self._first, **line}).encode()
            )
        self._first, self._is_ours = {}, True

    def close(self) -> None:
        """Note the end of the run, up to which new files are its own."""
        if self._is_ours and self._path.is_file():
            with contextlib.suppress(OSError):  # then its last files count as changes
                self.add([], {})

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)
