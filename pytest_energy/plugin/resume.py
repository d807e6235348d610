"""Going on after an interruption, from a journal with a line for each finished test."""

from collections.abc import Sequence
from io import FileIO
from json import dumps, loads
from pathlib import Path

import pytest

from ..errors import ResultsFileError
from ..instruments.registry import declared_metrics
from ..results.machine import Machine, key_of
from ..results.record import Record
from ..results.values import shorten

_HEADER = b'{"pytest-energy journal": 1}\n'


class Resume:
    def __init__(self, path: Path, machine: Machine) -> None:
        self._path, self._name = path, str(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        self.machine = machine
        self.done: dict[str, list[Record]] = {}
        if not path.exists():
            return
        metrics = declared_metrics()
        with path.open("rb") as file:
            if file.readline(len(_HEADER)) not in (_HEADER, b""):
                raise ResultsFileError(f"--energy-resume: {path} is not a journal; name a new file")
            for line in file:
                try:
                    records = [Record.from_dict(entry, metrics) for entry in loads(line)]
                except (ValueError, TypeError, AttributeError):
                    continue  # the run was killed while it wrote this, so that test runs again
                if records and records[0].machine == key_of(machine):
                    self.done[records[0].id] = records

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if finished := [item for item in items if shorten(item.nodeid) in self.done]:
            items[:] = [item for item in items if shorten(item.nodeid) not in self.done]
            config.hook.pytest_deselected(items=finished)

    def note(self, records: Sequence[Record]) -> None:
        """A fixture of a wider scope may still be faking the file system."""
        line = dumps([record.to_dict() for record in records]).encode()
        with FileIO(self._name, "a") as file:
            file.write((b"\n" if file.tell() else _HEADER) + line)

    def finish(self) -> None:
        self._path.unlink(missing_ok=True)
