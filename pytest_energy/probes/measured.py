"""What measuring one test gave, and the results that are made of it."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any
from zlib import crc32

import pytest

from .. import stats
from ..errors import EnergyError
from ..instruments.registry import declared_metrics
from ..results import values
from ..results.machine import Machine, describe, key_of
from ..results.measurement import Benchmark, Measurement
from ..results.pairs import RESULT
from ..results.record import Record
from ..sources.sensors import Sensors
from ..warning import CodedWarning
from .identity import id_of
from .parameters import parameters_of
from .probe import Probe

_TRACED = CodedWarning(
    "coverage, a debugger or a profiler was tracing: compared only with figures traced too",
    "traced",
)


@dataclass(frozen=True)
class Measured:
    """A test's results, as they travel with its last report."""

    records: Sequence[Record] = ()
    machine: Machine = field(default_factory=dict)
    problem: str | None = None
    """Why the test gave no verdict, where its own failure does not tell."""
    traceback: str | None = None
    """Where that was an error of ours."""


class Scribe:
    """Turns one process's measurements into results."""

    def __init__(self, sensors: Sensors) -> None:
        # Described now, since a test may be faking the platform when it is needed.
        machines = {traced: describe(sensors, traced) for traced in (False, True)}
        self._machines = {traced: (key_of(each), each) for traced, each in machines.items()}
        self._metrics = cache(declared_metrics)  # a conftest.py further down may add instruments
        self._tests_run, self._latest_tests = 0, deque[str](maxlen=8)

    def has_run(self, item: pytest.Item) -> None:
        self._tests_run += 1
        self._latest_tests.append(item.nodeid)

    def of_ordinary_test(self, item: pytest.Item, result: Measurement, traced: bool) -> Measured:
        return Measured([self._record(item, result, traced, False)], self._machines[traced][1])

    def of_gated_test(self, item: pytest.Item, probe: Probe, traced: bool) -> Measured:
        records = [self._detailed(item, probe, result, traced) for result in probe.results()]
        return Measured(records, self._machines[traced][1])

    def _record(self, item: pytest.Item, result: Measurement, traced: bool, gated: bool) -> Record:
        key, params = self._machines[traced][0], parameters_of(item)
        return Record(id_of(item), key, result, gated, params=params, metrics=self._metrics())

    def _detailed(
        self, item: pytest.Item, probe: Probe, result: Measurement, traced: bool
    ) -> Record:
        first = probe.first_candidates.get(result.name)
        rounds = result.round_joules if isinstance(result, Benchmark) else []
        latest = (crc32(test.encode(errors="replace")) % 2**16 for test in self._latest_tests)
        figures = result.figures(warnings=[*result.warnings, *([_TRACED] if traced else [])])
        return replace(
            self._record(item, figures, traced, True),
            group=None if probe.group is None else values.shorten(str(probe.group)),
            rounds=getattr(result, "rounds", 1),
            spread=stats.deviation(rounds) / result.joules
            if rounds[1:] and result.joules
            else None,
            ran_after={"count": self._tests_run, "latest": " ".join(f"{n:04x}" for n in latest)},
            relative_to=probe.marker.relative_to or ({RESULT: first} if first else {}),
            reference=probe.references.get(result.name),
        )


def extra_of(probe: Probe) -> dict[str, Any]:
    try:
        return values.extra(probe.extra) if probe.extra else {}
    except ValueError as error:
        if not probe.is_stand_in:
            raise EnergyError(str(error)) from None
        return {"left out": f"extra_info takes over {values.LARGEST_EXTRA_BYTES:,} bytes as JSON"}


def only_first_call(record: Record, first_call: dict[str, Any]) -> Record:
    """A run that has no figures but these."""
    others = {"first_call": first_call, "pace": record.figures.figure("pace")}
    nothing = dict.fromkeys(["joules", "peak_memory", "peak_gpu_memory"])
    return replace(record, figures=record.figures.figures(seconds=0.0, others=others, **nothing))
