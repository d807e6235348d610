"""The measuring of one test."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from gc import collect, isenabled
from typing import Any

import pytest

from ..errors import EnergyError
from ..instruments.profile import PassProfiler
from ..instruments.protocol import Instrument, Observation, Setting, Turn
from ..instruments.registry import wanted
from ..measuring.awaiting import Ready, finish, in_event_loop, stream_of
from ..measuring.compare import Comparison, checked
from ..measuring.driver import Driver, Schedule, run, with_first_call, with_observation
from ..measuring.laps import Laps
from ..measuring.measure import measure
from ..measuring.panel import Panel
from ..measuring.schedules import OWN_PASSES, Plan, exactly
from ..measuring.unfinished import UsedUp
from ..measuring.window import OpenWindow
from ..results.average import average
from ..results.measurement import Benchmark, Measurement
from ..results.reference import Reference
from ..warning import CodedWarning
from .beside import REFERENCE, for_a_reference, is_unsettled, more_turns, references
from .marker import Marker
from .unmeasured import call_each, call_once

MakeSchedule = Callable[[Sequence[Driver], Plan], Schedule]
Work = Callable[[], Awaitable[list[Benchmark[Any]]]]
"""All of a benchmark that follows the first calls."""
Afterwards = Callable[[Driver, Benchmark[Any]], Awaitable[None]]
"""Runs once the figures are taken, in the benchmark's event loop if it has one."""

_EXAMPLES = CodedWarning(
    "each of Hypothesis's examples was measured once, and the figure is their mean; they differ "
    "from run to run unless its settings have derandomize=True",
    "examples",
)


class Probe:
    """Takes and holds the results of one gated test.

    The test chooses what to measure through the fixture. If it doesn't, its body is measured.

    Args:
        has_examples: Hypothesis calls the test many times, and gives each call a deadline.
        known: By name, the results that have been measured in worker processes already.
        is_judged: Whether a verdict is made in this process. A worker only supplies samples.
    """

    def __init__(
        self,
        setting: Setting,
        plan: Plan,
        marker: Marker,
        schedule: MakeSchedule,
        has_examples: bool,
        known: Mapping[str, Measurement],
        is_judged: bool = True,
    ) -> None:
        self._is_judged = is_judged
        self.known, self._timed_here = known, set[str | None]()
        self._setting, self._plan, self.marker = setting, plan, marker
        self._schedule, self._has_examples = schedule, has_examples
        self.extra: dict[str, Any] = {}
        self.own_figures: Mapping[str, float] = {}
        """By metric, what the test itself has worked out for its results."""
        self.group: object = None
        self.is_stand_in = False
        """For another plugin's fixture: it returns a coroutine as one, and `extra` has no limit."""
        self.first_candidates: dict[str | None, str] = {}
        self.references: dict[str | None, Reference] = {}
        """By name, for each result that took turns with a first candidate or a reference."""
        self.first_calls: dict[str | None, dict[str, Any]] = {}
        """By name, the figures of the first call in this process of each benchmark in `known`."""
        self.judges_first_calls = True
        """Whether those count. Beside a git ref, the pairs' own do."""
        self._runs: dict[str | None, list[Measurement]] = {}
        self._blocks: set[str | None] = set()
        self._latest: Measurement | None = None
        self._work: list[Coroutine[Any, Any, Any]] = []
        self._body: OpenWindow | None = None
        self._replaying: type[Instrument] | None = None

    def _claim(self, names: Iterable[str | None]) -> bool:
        """Tells whether the names are new, and not those of an earlier example."""
        __tracebackhide__ = True
        before = len(self._runs)
        for name in names:
            if name is not None and not (isinstance(name, str) and name):
                raise EnergyError(f"a result's name must be text, not {name!r}")
            if name in self._runs and not self._has_examples:
                which = "an unnamed result" if name is None else f"a result named {name!r}"
                raise EnergyError(
                    f"this test already has {which}: give each its own name, as in "
                    "energy.benchmark(fn, name=...) or energy.measure(name)"
                )
            self._runs.setdefault(name, [])
        self.drop_body()
        return len(self._runs) > before

    def _keep(self, result: Measurement) -> None:
        self._runs[result.name].append(result.figures() if self._has_examples else result)
        self._latest = result

    def benchmark(
        self,
        candidates: Mapping[Any, Callable[..., Any]],
        setup: Callable[[], Any] | None,
        options: Mapping[str, Any],
        give: Callable[[Mapping[Any, Any]], Any],
        reference: Callable[..., Any] | None = None,
    ) -> Any:
        """Benchmark the functions by turns, and return what `give` makes of their results."""
        if self._replaying:
            return call_each(
                candidates,
                setup,
                lambda got: give({n: replace(self._earlier(n), value=got[n].value) for n in got}),
            )
        drivers, work = self._begin(candidates, setup, options, reference)

        async def given() -> Any:
            return give({result.name: result for result in await work()})

        return self._finish(given(), drivers)

    def call(self, function: Callable[[], Any], afterwards: Afterwards | None = None) -> Any:
        """Benchmark it, and return what its first call returned."""
        if self._replaying:
            return call_once(function)
        (driver,), work = self._begin({None: function}, None, {})
        return self._value_of(driver, work, afterwards)

    def call_exactly(
        self,
        function: Callable[..., Any],
        setup: Callable[[], Any] | None,
        laps: Laps | None,
        warm_up: int,
        timed: int,
        afterwards: Afterwards,
    ) -> Any:
        """Benchmark it in just these calls. Memory is the first one's, and the value the last."""
        paced = self._claim([None]) and self._setting.paced
        driver = Driver(function, setup, replace(self._setting, paced=paced), laps=laps)

        async def work() -> list[Benchmark[Any]]:
            await driver.finish_first_call()
            schedule = list(exactly(driver, warm_up, timed))
            if self._setting.profile_windows or self._setting.sites:  # to explain a regression
                schedule.append((driver, OWN_PASSES))
            result, first = (await run([driver], schedule))[0], driver.windows[0]
            unseen = {name: room for name, room in first.unseen.items() if name != "joules"}
            result = replace(
                result,
                unseen=result.unseen | unseen,
                peak_memory=first.peak_memory,
                peak_gpu_memory=first.peak_gpu_memory,
            )
            self._keep(result)
            if "" in self.known:
                self._keep_first_call(result, driver)
            return [result]

        return self._value_of(driver, work, afterwards)

    def _begin(
        self,
        candidates: Mapping[Any, Callable[..., Any]],
        setup: Callable[[], Any] | None,
        options: Mapping[str, Any],
        reference: Callable[..., Any] | None = None,
    ) -> tuple[list[Driver], Work]:
        """Make the first calls, which tell whether the rest needs an event loop."""
        plan, once = replace(self._plan, **options), self._has_examples
        paced = self._claim(candidates) and self._setting.paced
        setting = replace(self._setting, memory=plan.memory, idle=plan.idle, paced=paced)
        names = [name or "" for name in candidates]
        is_known = len(names) == 1 and names[0] in self.known and not reference
        if is_known and not self.judges_first_calls:  # it is called only for its value
            setting = replace(setting, memory=False)
        elif isenabled() and not once:
            collect()  # or a garbage collection that earlier tests made due may hit the first call
        drivers = [Driver(fn, setup, setting, n, once, True) for n, fn in candidates.items()]
        if reference and self._is_judged:
            plain = for_a_reference(setting, drivers[0])
            drivers.insert(0, Driver(reference, setup, plain, REFERENCE, once, True))
        # Candidates are compared with each other, so they must take their turns here.
        known = self.known.get(next(iter(candidates)) or "") if len(drivers) == 1 else None

        async def work() -> list[Benchmark[Any]]:
            for driver in drivers:
                await driver.finish_first_call()
            if known:
                results = [_as_benchmark(known, await drivers[0].value())]
                self._keep_first_call(results[0], drivers[0])
            else:
                self._timed_here.update(candidates)
                results = (await self._take_turns(drivers, plan))[-len(candidates) :]
            for result in results:
                self._keep(result)
            return results

        return drivers, work

    async def _take_turns(self, drivers: Sequence[Driver], plan: Plan) -> list[Benchmark[Any]]:
        passes = [(driver, OWN_PASSES) for driver in drivers]
        results = await _repeat(
            drivers, passes if self._has_examples else self._schedule(drivers, plan)
        )
        for done, schedule in enumerate(more_turns(drivers, plan) if self._is_judged else ()):
            if not is_unsettled(self.marker, results, done):
                break
            results = await _repeat(drivers, schedule)
        self.references |= references(results)
        return results

    def _finish(self, work: Coroutine[Any, Any, Any], drivers: Sequence[Driver]) -> Any:
        self._work.append(work)
        return finish(work, any(driver.awaits for driver in drivers))

    def _value_of(self, driver: Driver, work: Work, afterwards: Afterwards | None) -> Any:
        """The function's value, in the form that the test would get it in without measuring."""

        async def value() -> Any:
            (result,) = await work()
            if afterwards:
                await afterwards(driver, result)
            return result.value

        outcome = self._finish(value(), [driver])
        if driver.streams:
            return stream_of(outcome) if in_event_loop() else outcome
        if self.is_stand_in and driver.awaits and not in_event_loop():
            return Ready(outcome)
        return outcome

    def _keep_first_call(self, result: Benchmark[Any], driver: Driver) -> None:
        if self._setting.first_call:
            here = with_first_call(result, driver.windows[0], self._setting)
            self.first_calls[driver.name] = here.others["first_call"]

    def compare(self, candidates: Mapping[str, Any], setup: Any, options: Mapping[str, Any]) -> Any:
        self.first_candidates |= dict.fromkeys(checked(candidates), next(iter(candidates)))
        return self.benchmark(candidates, setup, options, Comparison)

    def measure(
        self, name: str | None, memory: bool, idle: bool, settle: bool
    ) -> contextlib.AbstractContextManager[Measurement]:
        if self._replaying:
            return self._own_pass(name, self._replaying)
        # An outer block would count the yardsticks of an inner one.
        inside = any(not self._runs[other] for other in self._blocks)
        paced = self._claim([name]) and self._setting.paced and not inside
        idle = idle or self._setting.idle
        memory = memory and self._setting.memory
        setting = replace(self._setting, memory=memory, idle=idle, settle=settle, paced=paced)
        if memory and isenabled() and not (inside or self._has_examples):
            collect()  # old garbage that is freed in the block would hide its growth
        self._blocks.add(name)
        return measure(name, on_result=self._keep).with_setting(setting)

    def latest(self) -> Measurement:
        if self._latest is None:
            raise EnergyError("energy.result: nothing has been measured in this test yet")
        return self._latest

    def open_body(self, has_fixture: bool) -> None:
        if not self._runs:
            self._body_setting = replace(self._setting, settle=not has_fixture)
            self._body = OpenWindow(self._body_setting)

    def drop_body(self) -> Measurement | None:
        body, self._body = self._body, None
        return body.close() if body else None

    def close_body(self, run_test: Callable[[], None], rounds: int) -> None:
        """Then run the test again: for its further rounds, and for instruments that slow it."""
        if first := self.drop_body():
            self._runs[None] = [first]
            if rounds > 1:
                driver = Driver(run_test, None, self._body_setting, only_windows=True)
                finish(run([driver], [(driver, Turn("windows", rounds - 2))]), False)
                mean = average(
                    [first, *driver.windows] if self._setting.first_call else driver.windows
                )
                self._runs[None] = [with_first_call(mean, first, self._setting)]
        elif not self._blocks:
            return
        for kind in wanted(self._setting, "own pass"):
            # Of those that choose their calls, only a profile can make do with one.
            is_profile = kind is PassProfiler and not self._setting.profile_windows
            if is_profile or not ("window" in kind.watches or kind.chooses_calls):
                self._replaying = kind
                try:
                    with self._own_pass(None, kind) if first else contextlib.nullcontext():
                        run_test()
                except Exception as error:
                    if is_profile:
                        continue  # a test need not be able to run twice
                    labels = ", ".join(metric.label for metric in kind.metrics)
                    raise EnergyError(
                        f"the test passed, then failed in the run that takes its {labels}, which "
                        f"has the same fixture values: {error}"
                    ) from error

    @contextlib.contextmanager
    def _own_pass(self, name: str | None, kind: type[Instrument]) -> Iterator[Measurement]:
        earlier, panel = self._earlier(name), Panel(self._setting, "own pass", [kind])
        panel.start()
        try:
            yield earlier
        finally:
            self._runs[name][0] = with_observation(earlier, panel.stop())

    def _earlier(self, name: str | None) -> Any:
        if not self._runs.get(name):
            raise EnergyError(f"the test was run again, and only then did it measure {name!r}")
        return self._runs[name][0]

    def results(self) -> list[Measurement]:
        """One for each name that has a figure so far."""
        found: list[Measurement] = []
        for name, runs in self._runs.items():
            if not runs:
                continue
            if name not in self._timed_here and (known := self.known.get(name or "")):
                found.append(known)
                continue
            mean = average(runs, peak=max) if len(runs) > 1 else None
            result = replace(mean, warnings=[*mean.warnings, _EXAMPLES]) if mean else runs[0]
            if self.own_figures:
                result = with_observation(result, Observation(self.own_figures))
            found.append(result)
        return found

    def check_awaited(self) -> None:
        forgotten = [w for w in self._work if inspect.getcoroutinestate(w) == inspect.CORO_CREATED]
        for work in forgotten:
            work.close()
        if forgotten:
            fixture = "benchmark" if self.is_stand_in else "energy"
            raise EnergyError(
                f"the function is async and was not measured: write `await {fixture}(…)`, or "
                "`async for` over a generator's items"
            )


async def _repeat(drivers: Sequence[Driver], schedule: Schedule) -> list[Benchmark[Any]]:
    """A later call may raise without failing the test, which would never have made it itself."""
    try:
        return await run(drivers, schedule)
    except Exception as error:
        is_refusal = isinstance(error, EnergyError) and not isinstance(error, UsedUp)
        if is_refusal or isinstance(error, pytest.exit.Exception):
            raise
        if not any(driver.raised(error) for driver in drivers):
            raise EnergyError(
                f"internal error in pytest-energy, not the test: {error!r}"
            ) from error
        return [await driver.first_call_alone(error) for driver in drivers]


def _as_benchmark(figures: Measurement, value: object) -> Benchmark[Any]:
    rounds, calls = len(figures.windows), sum(window.calls for window in figures.windows)
    return Benchmark(**vars(figures.figures()), rounds=rounds, calls=calls, value=value)
