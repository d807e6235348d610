"""CodeCarbon's emissions.csv. A row is a run so far, at its end or at a flush along the way."""

from collections.abc import Iterator
from typing import TextIO

from ...errors import PowerLogError
from ..options import LogOptions
from .known import Entry, Format, Quantity, header_with, table_rows, value_of

_ENERGIES = ("energy_consumed", "cpu_energy", "gpu_energy", "ram_energy")
_NAMES = ("timestamp", "project_name", "run_id", "task_name", "duration", *_ENERGIES)


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    runs: dict[str, dict[str, float]] = {}
    for number, cells in table_rows(file, options, _NAMES):
        names = ["duration", *(name for name in _ENERGIES if name in cells)]
        now = {name: value_of(number, name, cells) for name in names}
        # A file of tasks has each one's own figures.
        run = "" if "task_name" in cells else cells.get("run_id", "")
        before, runs[run] = runs.get(run, {}) if run else {}, now
        gains = {name: value - before.get(name, 0) for name, value in now.items()}
        if not gains["duration"] >= 0:
            raise PowerLogError(
                f"line {number}: its duration is missing, or less than its run's was"
            )
        if now != before:
            gained = cells | {name: repr(gain) for name, gain in gains.items()}
            yield Entry(number, cells.get("timestamp"), gained, gains["duration"])


FORMAT = Format(
    "codecarbon",
    "CodeCarbon",
    header_with("project_name", "duration", "energy_consumed"),
    _entries,
    lambda name, cells: Quantity("kWh", "amount") if name in _ENERGIES else None,
    totals=("energy_consumed",),
    time_name="timestamp",
    is_table=True,
    slack_seconds=2.0,
    on_overlap=(
        "Runs side by side may each count the whole machine: choose by run_id or project_name "
        "with where= (--where)"
    ),
    sums_its_runs=True,
    provenance="mixed",  # it models the memory, and any processor that it cannot read
)
