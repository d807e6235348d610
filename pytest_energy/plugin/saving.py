"""``--energy-save``: merging a run's results into a baseline."""

from collections.abc import Sequence
from pathlib import Path

from ..results.file import Results, merge_into
from ..results.keeper import Keeper
from ..results.machine import Machine
from ..results.record import Record
from ..text.units import counted


class Saver:
    """Takes the gated results of each test that passed, as soon as that test has ended.

    They reach the baseline even if the run crashes. Make it before any test runs.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._keeper, self._count = path, Keeper(path), 0
        self._unwritten: list[Record] = []
        self._machines: dict[str, Machine] = {}

    def add(self, records: Sequence[Record], machine: Machine) -> None:
        """It touches no file and no clock, which a fixture may still be faking."""
        # Counts hold whatever the sensor did.
        known = tuple(r for r in records if r.figures.joules is not None or r.counts)
        machines = {record.machine: machine for record in known}
        self._count += len(known)
        self._unwritten += known
        self._machines |= machines
        if known and self._keeper.keep(Results(machines, known)):
            self._unwritten.clear()

    def finish(self, run: Results) -> str:
        """Gives a line for the summary. Raises `EnergyError` if the file could not be written.

        The file names the tests that were left out, so that nobody takes it for a run that passed.
        """
        self._keeper.dismiss()
        failed = {
            record.id: "it failed, so it was not saved" for record in run.records if record.fails
        }
        missing = {**failed, **run.missing} if self._count else {}
        if self._unwritten or missing:
            merge_into(self._path, Results(self._machines, tuple(self._unwritten), missing=missing))
        return f"saved {counted(self._count, 'gated result')} to {self._path}"
