"""``--energy-changed``: results for a change's functions and for the project's imports."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from ..errors import EnergyError
from ..gate.accept import Patterns, accepted_by
from ..gate.incidental import TOLERANCE
from ..gate.judge import judge
from ..gate.samples import Samples
from ..results.blame import Blame
from ..results.changed import ChangedFunction
from ..results.machine import Machine, describe, key_of
from ..results.measurement import Measurement
from ..results.record import Record
from ..results.rules import Rules
from ..sources.estimate import Estimate
from ..sources.sensors import Sensors
from ..sources.shared_state import this_process
from ..text.units import counted
from .change import Change, change_of, is_product
from .changed_functions import ChangedFunctions
from .function_costs import FunctionCosts
from .job import Job
from .loaded import LoadedCode, is_compiled
from .start_up import StartUp, modules_to_import

_NAMED_FILES = 5
_FINE_SECONDS = 1e-4
"""A coarser clock of CPU time misses most calls, so wall time stands in for it."""


@dataclass
class WithoutBenchmarks:
    """Gates a change through ordinary tests. It fills in `records` and `changed` on the way."""

    sensors: Sensors
    accepted: Patterns
    records: list[Record] = field(default_factory=list)
    changed: list[ChangedFunction] = field(default_factory=list)

    def __post_init__(self) -> None:
        # No sensor is quick enough for the inside of a function.
        if not isinstance(self.sensors.channels[0], Estimate):
            self.sensors = this_process().pool.sensors("estimate")
        self.machine: Machine = describe(self.sensors, traced=False)
        self._machine_key = key_of(self.machine)

    def run(self, job: Job, code: LoadedCode) -> None:
        change = change_of(code.layout, job.invocation.inifile, job.options.outputs)
        functions = ChangedFunctions(job, code, change, self._record)
        modules = modules_to_import(code.layout, functions.find_tests())
        count = len(modules) + sum(bool(each.seconds_in) for each in functions.functions)
        for module in modules:
            try:
                finding, today = StartUp(job, code, module, self._record).compare(count)
            except EnergyError as error:
                job.notes.append(f"import {module} was not judged: {error}")
            else:
                self.records.append(
                    finding.explaining(self._judged(job, finding.samples[""], today))
                )
        functions.compare(count)
        for each in functions.functions:
            self._conclude(job, code, each)
        job.notes += _unjudged_files(code, change, {each.file for each in self.changed})

    def _conclude(self, job: Job, code: LoadedCode, each: FunctionCosts) -> None:
        samples, why_not = each.samples, each.why_not
        alone = self._record(str(each.place), each.alone.cpu_seconds, each.alone.seconds)
        if each.obstacle and not samples.pairs:
            samples = Samples(obstacles=[each.obstacle])
        elif each.is_new and each.alone.calls and not samples.pairs:
            lacking = f"{code.ref} lacks it, so it counts only in changed functions that call it"
            samples, why_not = Samples(lacking=lacking), None
        row = ChangedFunction(each.place.name, each.place.file, each.line, not why_not, why_not)
        self.changed.append(row)
        if samples.pairs or samples.obstacles or samples.lacking:
            record = self._judged(job, samples, samples.today() or alone)
            self.records.append(_explained(record, each, job.invocation.rootdir))

    def _judged(self, job: Job, samples: Samples, today: Record) -> Record:
        tolerance = max(TOLERANCE, job.options.tolerance)
        accepted = accepted_by(self.accepted, today.id)
        rules = Rules(tolerance, True, accepted=accepted, strict=job.options.strict)
        return judge(rules, samples, today).record

    def _record(self, name: str, cpu_seconds: float, seconds: float) -> Record:
        (estimate,) = [each for each in self.sensors.channels if isinstance(each, Estimate)]
        if estimate.resolution_seconds > _FINE_SECONDS:  # as on Windows
            cpu_seconds = seconds
        reading = estimate.reading(estimate.terms.joules(seconds, cpu_seconds))
        figures = Measurement(
            name=None,
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            joules=reading.joules,
            uncertainty=None,
            provenance="estimated",
            domains={"cpu": reading},
        )
        return Record(name, self._machine_key, figures, incidental=True)


def _explained(record: Record, function: FunctionCosts, rootdir: Path) -> Record:
    """With where the function is, and the test that shows its growth best."""
    if not (growth := function.growth_in):
        return record
    file, _, test = max(growth, key=growth.__getitem__).partition("::")
    test = f"{Path(os.path.relpath(file, rootdir)).as_posix()}::{test}"
    record = replace(record, reached=f"{counted(len(growth), 'test')} ran it on both sides")
    for name, check in record.checks.items():
        if check.verdict in ("regressed", "accepted") and check.new:
            place, shown = function.place, check.noting(f"{record.reached}; it grew most in {test}")
            row = Blame(name, place.name, place.file, function.line, check.old, check.new)
            return replace(record, checks={**record.checks, name: shown}, blame=(row,))
    return record


def _unjudged_files(code: LoadedCode, change: Change, with_functions: set[str]) -> Iterator[str]:
    """A note on the project's changed code and data in which no Python function changed."""
    paths = {*change.modules, *change.data}
    files = [
        name
        for path, name in change.names.items()
        if path in paths or is_compiled(PurePosixPath(name))
        if name not in with_functions and is_product(code.layout, PurePosixPath(name))
        if any(part in code.layout.packages for part in PurePosixPath(name).with_suffix("").parts)
        or is_compiled(PurePosixPath(name))
    ]
    if files:
        more = f" and {len(files) - _NAMED_FILES:,} more" if files[_NAMED_FILES:] else ""
        yield (
            f"no Python function changed in {', '.join(files[:_NAMED_FILES])}{more}, so "
            "--energy-changed judged only the import"
        )
