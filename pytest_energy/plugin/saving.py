"""``--energy-save``: merging a run's results into a baseline."""

from collections.abc import Sequence
from pathlib import Path

from ..results.file import Results, merge_into
from ..results.machine import Machine
from ..results.record import Record


class Saver:
    """Takes the gated results of each test that passed, as soon as that test has ended."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._records: list[Record] = []
        self._machines: dict[str, Machine] = {}

    def add(self, records: Sequence[Record], machine: Machine) -> None:
        # Counts hold whatever the sensor did.
        self._records += [r for r in records if r.figures.joules is not None or r.counts]
        self._machines |= {record.machine: machine for record in records}

    def finish(self) -> str:
        """Gives a line for the summary. Raises `EnergyError` if the file could not be written."""
        if self._records:
            merge_into(self._path, Results(self._machines, tuple(self._records)))
        return f"saved {len(self._records)} gated results to {self._path}"
