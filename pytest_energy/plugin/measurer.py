"""The hooks that measure tests, in whichever process runs them."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any
from zlib import crc32

import pytest

from .. import stats
from ..errors import EnergyError
from ..instruments.protocol import Setting
from ..instruments.registry import declared_metrics
from ..measuring.schedules import Plan, standard
from ..measuring.window import OpenWindow
from ..probes.marker import group_of, is_benchmark, is_gated, read_marker, uses_fixture
from ..probes.options import Options
from ..probes.parameters import parameters_of
from ..probes.probe import MakeSchedule, Probe
from ..reports.sentences import failure_lines
from ..results import values
from ..results.machine import Machine, describe, is_traced, key_of
from ..results.measurement import Benchmark, Measurement
from ..results.pairs import RESULT
from ..results.record import Record
from ..sources.sensors import Sensors
from ..text.tables import printable
from ..warning import CodedWarning
from .judge import Judge
from .unpatched import Originals

Sink = Callable[[pytest.TestReport, Sequence[Record], Machine], None]
"""Takes a test's records along with its last report."""

IS_BENCHMARK = "energy_is_benchmark"
"""An attribute of a report, so that it reaches the xdist controller."""
_PROBE = pytest.StashKey[Probe]()
_RECORDS = pytest.StashKey[tuple[Sequence[Record], Machine]]()
_TRACED = CodedWarning(
    "coverage, a debugger or a profiler was tracing: compared only with figures traced too",
    "traced",
)


class Measurer:
    """`changes` to each `Setting`, and `schedule`, are for a worker to set."""

    def __init__(self, sensors: Sensors, options: Options, judge: Judge | None, sink: Sink) -> None:
        self._sensors, self._options, self._judge, self._sink = sensors, options, judge, sink
        self.profile_seconds = max(0.1, 0.8 * Plan(options.min_time).seconds)
        self.changes: dict[str, Any] = {
            "paced": True,
            "profile": options.profile * self.profile_seconds,
        }
        self.schedule: MakeSchedule = standard
        self._quick = Setting(sensors, quick=True)
        self._metrics = cache(declared_metrics)  # a conftest.py further down may add instruments
        self._machine = cache(lambda traced: (key_of(m := describe(sensors, traced)), m))
        self._traced_from_the_start = is_traced()
        self._left_tracing = False
        self._originals = Originals()
        self._tests_run, self._latest_tests = 0, deque[str](maxlen=8)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if any(map(is_gated, session.items)):
            self._originals.remember()

    def probe(self, item: pytest.Item) -> Probe:
        if _PROBE not in item.stash:
            try:
                marker = read_marker(item)
            except ValueError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            options = self._options
            min_time = options.min_time if marker.min_time is None else marker.min_time
            plan = Plan(min_time, marker.rounds, True, options.idle, options.hold, options.tick)
            setting = Setting(self._sensors, idle=options.idle, ops=marker.ops)
            setting = replace(setting, first_call=marker.first_call, **self.changes)
            examples = getattr(getattr(item, "obj", None), "is_hypothesis_test", None) is True
            known = self._judge.figures_of(item) if self._judge else {}
            item.stash[_PROBE] = Probe(setting, plan, marker, self.schedule, examples, known)
            item.stash[_PROBE].group = group_of(item)
        return item.stash[_PROBE]

    # Outermost, so that a plugin that traces each test has not begun.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._left_tracing = not self._traced_from_the_start and is_traced()
        return (yield)

    # Innermost, so that other plugins' wrappers stay out of the window.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        traced = is_traced()  # tracing that the test itself starts is part of its cost
        try:
            if is_gated(item):
                outcome = yield from self._gated_call(item, self.probe(item), traced)
            else:
                window = OpenWindow(self._quick)
                try:
                    outcome = yield
                finally:
                    self._note(item, traced, [window.close()], None)
            if _PROBE in item.stash:  # it may have asked for the fixture while it ran
                with self._originals.restored():
                    self._conclude(item, item.stash[_PROBE], traced)
            return outcome
        finally:
            self._tests_run += 1
            self._latest_tests.append(item.nodeid)

    def _gated_call(
        self, item: pytest.Item, probe: Probe, traced: bool
    ) -> Generator[None, object, object]:
        __tracebackhide__ = True
        try:
            probe.open_body(has_fixture := uses_fixture(item))
            outcome = yield
            probe.close_body(item.runtest, 1 if has_fixture else probe.marker.rounds or 1)
        except BaseException:
            probe.drop_body()
            self._note(item, traced, probe.results(), probe)
            raise
        return outcome

    def _note(
        self, item: pytest.Item, traced: bool, results: Sequence[Measurement], probe: Probe | None
    ) -> None:
        key, machine = self._machine(traced)
        params = parameters_of(item)
        test, metrics, records = values.shorten(item.nodeid), self._metrics(), []
        for result in results:
            record = Record(test, key, result, bool(probe), params=params, metrics=metrics)
            records.append(self._with_details(record, probe, traced) if probe else record)
        item.stash[_RECORDS] = records, machine

    def _with_details(self, record: Record, probe: Probe, traced: bool) -> Record:
        result, first = record.figures, probe.first_candidates.get(record.figures.name)
        rounds = result.round_joules if isinstance(result, Benchmark) else []
        latest = (crc32(test.encode(errors="replace")) % 2**16 for test in self._latest_tests)
        return replace(
            record,
            figures=result.figures(warnings=[*result.warnings, *[_TRACED] * traced]),
            group=None if probe.group is None else values.shorten(str(probe.group)),
            rounds=getattr(result, "rounds", 1),
            spread=stats.deviation(rounds) / result.joules
            if rounds[1:] and result.joules
            else None,
            ran_after={"count": self._tests_run, "latest": " ".join(f"{n:04x}" for n in latest)},
            relative_to=probe.marker.relative_to or ({RESULT: first} if first else {}),
        )

    def _conclude(self, item: pytest.Item, probe: Probe, traced: bool) -> None:
        try:
            probe.check_awaited()
            self._note(item, traced and not probe.known, probe.results(), probe)
            extra, (records, machine) = _extra(probe), item.stash[_RECORDS]
            if self._judge and self._left_tracing and not probe.known:
                records, machine = self._judge.measured_afresh(item, records, machine)
            records = [replace(record, extra=extra) for record in records]
            if self._judge:
                judged = self._judge.judge(item, records, machine, probe.marker)
                records = list(map(self._judge.policy.blocking, judged))
        except (EnergyError, ValueError) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        item.stash[_RECORDS] = records, machine
        if self._judge and (lines := [x for r in records for x in failure_lines(r)]):
            pytest.fail("\n".join(lines), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "setup" and is_benchmark(item):
            vars(report)[IS_BENCHMARK] = True
        # Only the teardown report comes exactly once, and after every phase's outcome.
        if call.when == "teardown":
            if _RECORDS in item.stash:
                records, machine = item.stash[_RECORDS]
                del item.stash[_RECORDS]
                report.user_properties += [p for r in records if r.gated for p in _properties(r)]
                self._sink(report, records, machine)
            if _PROBE in item.stash:
                del item.stash[_PROBE]  # a test that is rerun starts afresh
        return report


def _extra(probe: Probe) -> dict[str, Any]:
    try:
        return values.extra(probe.extra)
    except ValueError:
        if not probe.is_stand_in:
            raise
        return {"left out": f"extra_info takes over {values.LARGEST_EXTRA_BYTES:,} bytes as JSON"}


def _properties(record: Record) -> list[tuple[str, Any]]:
    """What JUnit XML shows of a result."""
    prefix = f"energy.{printable(record.figures.name)}" if record.figures.name else "energy"
    names = (*record.metrics, "uncertainty", "provenance", "seconds")
    found = {name: record.figures.figure(name) for name in names} | {"verdict": record.verdict}
    return [(f"{prefix}.{name}", value) for name, value in found.items() if value is not None]
