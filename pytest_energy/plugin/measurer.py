"""The hooks that measure tests, in whichever process runs them."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import replace
from traceback import format_exception
from typing import Any

import pytest

from ..errors import EnergyError
from ..gate.accept import accepted_by
from ..instruments.protocol import Setting
from ..measuring.schedules import Plan, standard
from ..measuring.window import OpenWindow
from ..probes.identity import gated_tests, id_of
from ..probes.marker import group_of, is_benchmark, is_gated, read_marker, uses_fixture
from ..probes.measured import Measured, Scribe, extra_of, only_first_call
from ..probes.options import Options
from ..probes.private import has_unraised_outcome, tear_down
from ..probes.probe import MakeSchedule, Probe
from ..probes.verdicts import Verdicts
from ..reports.sentences import failure_lines
from ..results.machine import is_traced
from ..results.record import Record
from ..sources.sensors import Sensors
from ..text.tables import printable
from ..workers.invocation import Invocation
from ..workers.process import run_alone

Sink = Callable[[pytest.TestReport, Measured], None]
"""Takes a test's results along with its last report."""

IS_BENCHMARK, GATED_ID = "energy_is_benchmark", "energy_gated_id"
"""Attributes of a report, so that they reach the xdist controller."""
_ONE_SIDED = (
    "Not compared: it runs on {}, and is skipped today, since {}.\n"
    "If that is meant, name it in --energy-accept."
)
_PROBE = pytest.StashKey[Probe]()
_KNOWN = pytest.StashKey[Mapping[str, Record]]()
_MEASURED = pytest.StashKey[Measured]()


class Measurer:
    """Measures each test and, if it is given the `verdicts`, fails those that the judge fails.

    `changes` to each `Setting`, and `schedule`, are for a worker to set.
    """

    def __init__(
        self,
        sensors: Sensors,
        options: Options,
        sink: Sink,
        verdicts: Verdicts | None = None,
        invocation: Invocation | None = None,
    ) -> None:
        self._sensors, self._options, self._sink = sensors, options, sink
        self._verdicts, self._invocation = verdicts, invocation
        self.profile_seconds = max(0.1, 0.8 * options.benchmark_seconds)
        self.changes: dict[str, Any] = {
            "paced": True,
            "profile": self.profile_seconds if options.profile else 0.0,
        }
        self.schedule: MakeSchedule = standard
        self._quick, self._scribe = Setting(sensors, quick=True), Scribe(sensors)
        self._traced_from_the_start = is_traced()
        self._left_tracing = False

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._verdicts:
            self._verdicts.read_count_files(filter(is_gated, session.items))

    def probe(self, item: pytest.Item) -> Probe:
        if _PROBE not in item.stash:
            try:
                marker = read_marker(item)
            except ValueError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            options = self._options
            min_time = options.min_time if marker.min_time is None else marker.min_time
            plan = Plan(
                min_time, marker.rounds, marker.memory, options.idle, options.hold, options.tick
            )
            setting = Setting(
                self._sensors, marker.memory, options.idle, ops=marker.ops, gated=True
            )
            setting = replace(setting, first_call=marker.first_call, **self.changes)
            examples = getattr(getattr(item, "obj", None), "is_hypothesis_test", None) is True
            known = {name: record.figures for name, record in item.stash.get(_KNOWN, {}).items()}
            item.stash[_PROBE] = Probe(
                setting, plan, marker, self.schedule, examples, known, bool(self._verdicts)
            )
            item.stash[_PROBE].group = group_of(item)
            item.stash[_PROBE].judges_first_calls = not options.against
        return item.stash[_PROBE]

    # Outermost, so that a plugin that traces each test has not begun.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self) -> Generator[None, object, object]:
        self._left_tracing = not self._traced_from_the_start and is_traced()
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not (self._verdicts and self._invocation and is_gated(item)):
            return
        known = self._verdicts.measured_already(id_of(item))
        if self._crash_of(item):  # which may be a fixture's doing
            vars(item).update(setup=lambda: None, teardown=lambda: None)
        elif self._left_tracing and not known:
            # Earlier code has slowed this process. To undo that could break later tests.
            tear_down(item.session)
            known = run_alone(self._invocation, gated_tests([item], self._options)).records
        item.stash[_KNOWN] = known

    def refuse_one_sided_skip(self, item: pytest.Item, reason: str) -> None:
        """For a test whose skip may be the doing of the code under test."""
        verdicts, test = self._verdicts, id_of(item)
        is_lost = verdicts and verdicts.finding_of(test).runs_only_on_the_ref
        if verdicts and is_lost and not accepted_by(verdicts.accepted, test):
            text = _ONE_SIDED.format(self._options.compared_with, reason)
            raise pytest.fail.Exception(text, pytrace=False) from None

    def _crash_of(self, item: pytest.Item) -> str | None:
        return self._verdicts.finding_of(id_of(item)).crash if self._verdicts else None

    # Innermost, so that other plugins' wrappers stay out of the window.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        traced = is_traced()  # tracing that the test itself starts is part of its cost
        try:
            if is_gated(item):
                outcome = yield from self._gated_call(item, traced)
            elif not self._verdicts:  # a worker has no use for an ordinary test's figures
                outcome = yield
            else:
                window = OpenWindow(self._quick)
                try:
                    outcome = yield
                finally:
                    measured = self._scribe.of_ordinary_test(item, window.close(), traced)
                    item.stash[_MEASURED] = measured
            # It may have asked for the fixture while it ran.
            if _PROBE in item.stash and not has_unraised_outcome(item):
                self._conclude(item, item.stash[_PROBE], traced)
            return outcome
        finally:
            self._scribe.has_run(item)

    def _gated_call(self, item: pytest.Item, traced: bool) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if crash := self._crash_of(item):
            item.stash[_MEASURED] = Measured(problem=crash)
            pytest.fail(f"Not run here, since it ran in a worker and {crash}.", pytrace=False)
        probe = self.probe(item)
        try:
            probe.open_body(has_fixture := uses_fixture(item))
            outcome = yield
            probe.close_body(item.runtest, 1 if has_fixture else probe.marker.rounds or 1)
        except BaseException:
            probe.drop_body()
            item.stash[_MEASURED] = self._scribe.of_gated_test(item, probe, traced)
            raise
        return outcome

    def _conclude(self, item: pytest.Item, probe: Probe, traced: bool) -> None:
        try:
            probe.check_awaited()
            if self._verdicts:
                probe.marker.check_ratios(probe.references)
            measured = self._scribe.of_gated_test(item, probe, traced and not probe.known)
            item.stash[_MEASURED] = measured = self._on_its_own_machine(item, measured)
            records = [self._judged(item, probe, each, measured) for each in measured.records]
            lines = [line for record in records for line in failure_lines(record)]
        except EnergyError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except Exception as error:  # no fault of the test's, so the run fails in its place
            problem = f"an internal error of pytest-energy ({type(error).__name__})"
            traceback = "".join(format_exception(error))
            item.stash[_MEASURED] = Measured(problem=problem, traceback=traceback)
            return
        item.stash[_MEASURED] = replace(measured, records=records)
        if lines:
            pytest.fail("\n".join(lines), pytrace=False)

    def _on_its_own_machine(self, item: pytest.Item, measured: Measured) -> Measured:
        """Under xdist, its pairs may have run on another machine than this."""
        known = item.stash.get(_KNOWN, {})
        if not (self._verdicts and measured.records):
            return measured
        records = []
        for record in measured.records:
            theirs = known.get(record.key[1])
            if not theirs or theirs.figures.windows != record.figures.windows:
                return measured
            records.append(replace(record, machine=theirs.machine))
        machine = self._verdicts.finding_of(id_of(item)).machine or measured.machine
        return replace(measured, records=records, machine=machine)

    def _judged(self, item: pytest.Item, probe: Probe, own: Record, measured: Measured) -> Record:
        record, name = replace(own, extra=extra_of(probe)), own.figures.name
        if not self._verdicts:
            return record
        known = item.stash.get(_KNOWN, {}).get(name or "")
        if known and known.figures.windows == own.figures.windows:  # it was not measured again
            record = replace(
                record, rounds=known.rounds, spread=known.spread, ran_after=known.ran_after
            )
        first = only_first_call(own, probe.first_calls[name]) if name in probe.first_calls else None
        rules, counts_from = probe.marker.rules(self._options), probe.marker.counts_from
        if record.reference:
            rules = replace(rules, budgets={**rules.budgets, **probe.marker.ratios_of(name)})
        return self._verdicts.judged(rules, record, measured.machine, counts_from, first)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "setup" and is_benchmark(item):
            vars(report)[IS_BENCHMARK] = True
        if _PROBE in item.stash or is_gated(item):
            vars(report)[GATED_ID] = id_of(item)
        # Only the teardown report comes exactly once, and after every phase's outcome.
        if call.when == "teardown":
            if _MEASURED in item.stash:
                gated = [record for record in item.stash[_MEASURED].records if record.gated]
                report.user_properties += [p for record in gated for p in _properties(record)]
                self._sink(report, item.stash[_MEASURED])
                del item.stash[_MEASURED]
            if _PROBE in item.stash:
                del item.stash[_PROBE]  # a test that is rerun starts afresh
        return report


def _properties(record: Record) -> list[tuple[str, Any]]:
    """What JUnit XML shows of a result."""
    prefix = f"energy.{printable(record.figures.name)}" if record.figures.name else "energy"
    names = (*record.metrics, "uncertainty", "provenance")
    found = {name: record.figures.figure(name) for name in names} | {"verdict": record.verdict}
    return [(f"{prefix}.{name}", value) for name, value in found.items() if value is not None]
