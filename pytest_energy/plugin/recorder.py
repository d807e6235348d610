"""The hooks that measure tests, in whichever process runs them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import pytest

from .. import stats
from ..errors import EnergyError
from ..measuring.measurement import Benchmark, Measurement
from ..measuring.meter import Meter
from ..measuring.window import OpenWindow
from ..results import values
from ..results.checks import METRICS
from ..results.machine import TRACED_WARNING, Machine, describe, is_traced, key_of
from ..results.pairs import RESULT
from ..results.record import Record
from .counting import count_warnings
from .judge import Judge
from .marker import Marker, read_marker
from .options import Options
from .probe import Probe

Sink = Callable[[pytest.TestReport, Iterable[Record], Machine], None]
"""Takes a test's records along with its last report."""

_PROBE = pytest.StashKey[Probe]()
_RECORDS = pytest.StashKey[tuple[Iterable[Record], Machine]]()


def is_gated(item: pytest.Item) -> bool:
    return "energy" in getattr(item, "fixturenames", ()) or bool(item.get_closest_marker("energy"))


def _params(item: pytest.Item) -> dict[str, Any]:
    callspec = getattr(item, "callspec", None)
    return {k: values.parameter(v) for k, v in callspec.params.items()} if callspec else {}


def _spread(result: Measurement) -> float | None:
    if not isinstance(result, Benchmark) or len(result.round_joules) < 2 or not result.joules:
        return None
    return stats.deviation(result.round_joules) / result.joules


def _properties(record: Record) -> list[tuple[str, object]]:
    """What JUnit XML shows of a result."""
    prefix = f"energy.{record.figures.name}" if record.figures.name else "energy"
    data = record.to_dict()
    names = (*METRICS, "uncertainty", "provenance", "seconds", "verdict")
    return [(f"{prefix}.{name}", data[name]) for name in names if data.get(name) is not None]


class _Ungated:
    """An ordinary test's record. Making thousands is far cheaper in one go, after the tests."""

    __slots__ = ("_item", "_machine", "_window")

    def __init__(self, item: pytest.Item, machine: str, window: OpenWindow) -> None:
        self._item, self._machine, self._window = item, machine, window

    def __iter__(self) -> Iterator[Record]:
        test, figures = values.shorten(self._item.nodeid), self._window.result()
        yield Record(test, self._machine, figures, False, "passed", params=_params(self._item))


class Recorder:
    def __init__(
        self,
        meter: Meter,
        options: Options,
        judge: Judge | None,
        sink: Sink,
        make_probe: Callable[[Meter, Options, Marker], Probe] = Probe,
    ) -> None:
        self._meter = meter
        self._options = options
        self._judge = judge
        self._sink = sink
        self._make_probe = make_probe
        self._machine = cache(self._describe)

    def _describe(self, traced: bool) -> tuple[str, Machine]:
        machine = describe(self._meter, traced)
        return key_of(machine), machine

    def probe(self, item: pytest.Item) -> Probe:
        if _PROBE not in item.stash:
            try:
                marker = read_marker(item)
            except ValueError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            item.stash[_PROBE] = self._make_probe(self._meter, self._options, marker)
        return item.stash[_PROBE]

    # Innermost, so that other plugins' wrappers stay out of the window.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        __tracebackhide__ = True
        if not is_gated(item):
            window = OpenWindow(self._meter, frugal=True)
            try:
                outcome = yield
            finally:
                window.close()
                key, machine = self._machine(is_traced())
                item.stash[_RECORDS] = _Ungated(item, key, window), machine
            if _PROBE in item.stash:  # the test asked for the fixture while it ran
                self._conclude(item, item.stash[_PROBE])
            return outcome
        probe = self.probe(item)
        alone = "energy" not in getattr(item, "fixturenames", ())
        try:
            for _ in range((probe.marker.rounds or 1) - 1 if alone else 0):
                probe.open_body(settle=alone)
                item.runtest()
                probe.close_body()
            probe.open_body(settle=alone)
            outcome = yield
            probe.close_body()
            probe.count_the_rest(item.runtest)
        except BaseException:
            probe.close_body(abandon=True)
            item.stash[_RECORDS] = self._records(item, probe, probe.results, {})
            raise
        self._conclude(item, probe)
        return outcome

    def _records(
        self, item: pytest.Item, probe: Probe, results: Sequence[Measurement], extra: dict[str, Any]
    ) -> tuple[list[Record], Machine]:
        key, machine = self._machine(is_traced())
        records = []
        for result in results:
            first = probe.first_candidates.get(result.name)
            counts = probe.counts.get(result.name, {})
            warnings = [*result.warnings, *count_warnings(counts)]
            warnings += [TRACED_WARNING] if machine["traced"] else []
            records.append(
                Record(
                    values.shorten(item.nodeid),
                    key,
                    result.figures(warnings=warnings),
                    rounds=result.rounds if isinstance(result, Benchmark) else 1,
                    spread=_spread(result),
                    pace=probe.pace_of(result),
                    counts=counts,
                    params=_params(item),
                    relative_to=probe.marker.relative_to or ({RESULT: first} if first else {}),
                    extra=extra,
                )
            )
        return records, machine

    def _conclude(self, item: pytest.Item, probe: Probe) -> None:
        try:
            records, machine = self._records(item, probe, probe.finish(), values.extra(probe.extra))
        except (EnergyError, ValueError) as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        item.stash[_RECORDS] = records, machine
        if self._judge is None:
            return
        try:
            records = self._judge.judge(item, records, machine, probe.marker)
        except EnergyError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        item.stash[_RECORDS] = records, machine
        if failures := [line for record in records for line in self._judge.failures(record)]:
            pytest.fail("\n".join(failures), pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        # Only the teardown report comes exactly once, and after every phase's outcome.
        if call.when == "teardown":
            stash = item.stash
            if _RECORDS in stash:
                records, machine = stash[_RECORDS]
                del stash[_RECORDS]
                if not isinstance(records, _Ungated):
                    report.user_properties += [p for r in records for p in _properties(r)]
                self._sink(report, records, machine)
            if _PROBE in stash:
                del stash[_PROBE]  # a test that is rerun starts afresh
        return report
