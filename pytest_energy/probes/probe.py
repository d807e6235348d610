"""The measuring of one test."""

import contextlib
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from gc import collect, isenabled
from typing import Any, cast

import pytest

from ..errors import EnergyError
from ..instruments.profile import PassProfiler
from ..instruments.protocol import Instrument, Setting, Turn
from ..instruments.registry import wanted
from ..measuring.awaiting import finish
from ..measuring.compare import Comparison, checked
from ..measuring.driver import Driver, Schedule, run, with_first_call, with_observation
from ..measuring.measure import measure
from ..measuring.panel import Panel
from ..measuring.schedules import OWN_PASSES, Plan, exactly
from ..measuring.window import OpenWindow
from ..results.average import average
from ..results.measurement import Benchmark, Measurement
from ..warning import CodedWarning
from .marker import Marker
from .unmeasured import call_each

MakeSchedule = Callable[[Sequence[Driver], Plan], Schedule]

_EXAMPLES = CodedWarning(
    "each of Hypothesis's examples was measured once, and the figure is their mean; they differ "
    "from run to run unless its settings have derandomize=True",
    "examples",
)


class Probe:
    """A test chooses what to measure through the fixture. If it doesn't, its body is measured.

    Args:
        has_examples: Hypothesis calls the test many times, and gives each call a deadline.
        known: By name, the results that have been measured in worker processes already.
    """

    def __init__(
        self,
        setting: Setting,
        plan: Plan,
        marker: Marker,
        schedule: MakeSchedule,
        has_examples: bool,
        known: Mapping[str, Measurement],
    ) -> None:
        self.known, self._timed_here = known, set[str | None]()
        self._setting, self._plan, self.marker = setting, plan, marker
        self._schedule, self._has_examples = schedule, has_examples
        self.extra: dict[str, Any] = {}
        self.group: object = None
        self.is_stand_in = False
        """For another plugin's fixture, which awaits nothing and sets no limit to `extra`."""
        self.first_candidates: dict[str | None, str] = {}
        self.first_calls: dict[str | None, dict[str, Any]] = {}
        """By name, the figures of the first call in this process of each benchmark in `known`."""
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
    ) -> Any:
        """Benchmark the functions by turns, and return what `give` makes of their results."""
        if self._replaying:
            return call_each(
                candidates,
                setup,
                lambda got: give({n: replace(self._earlier(n), value=got[n].value) for n in got}),
            )
        plan, once = replace(self._plan, **options), self._has_examples
        paced = self._claim(candidates) and self._setting.paced
        setting = replace(self._setting, memory=plan.memory, idle=plan.idle, paced=paced)
        setting = replace(setting, awaits=not self.is_stand_in)
        # Candidates are compared with each other, so they must take their turns here.
        known = self.known.get(next(iter(candidates)) or "") if len(candidates) == 1 else None
        if isenabled() and not once:
            collect()  # or a garbage collection that earlier tests made due may hit the first call
        drivers = [Driver(fn, setup, setting, n, once, True) for n, fn in candidates.items()]

        async def work() -> Any:
            for driver in drivers:
                await driver.finish_first_call()
            schedule = [(d, OWN_PASSES) for d in drivers] if once else self._schedule(drivers, plan)
            try:
                if known:
                    results = [self._from_workers(known, drivers[0])]
                else:
                    self._timed_here.update(candidates)
                    results = await run(drivers, schedule)
            except (EnergyError, pytest.exit.Exception):
                raise
            except Exception as error:  # without --energy, that call would never have been made
                results = [driver.first_call_alone(error) for driver in drivers]
            for result in results:
                self._keep(result)
            return give({result.name: result for result in results})

        self._work.append(coroutine := work())
        return finish(coroutine, any(driver.awaits for driver in drivers))

    def _from_workers(self, known: Measurement, driver: Driver) -> Benchmark[Any]:
        result = Benchmark(
            **vars(known.figures()),
            rounds=len(known.windows),
            calls=sum(window.calls for window in known.windows),
            value=driver.result().value,
        )
        if self._setting.first_call:
            here = with_first_call(result, driver.windows[0], self._setting)
            self.first_calls[driver.name] = here.others["first_call"]
        return result

    def call_exactly(
        self,
        function: Callable[..., Any],
        setup: Callable[[], Any] | None,
        warm_up: int,
        timed: int,
    ) -> Benchmark[Any]:
        """Benchmark it in just these calls. Memory is the first one's, and the value the last."""
        paced = self._claim([None]) and self._setting.paced
        driver = Driver(function, setup, replace(self._setting, paced=paced, awaits=False))
        finish(driver.finish_first_call(), False)
        schedule = list(exactly(driver, warm_up, timed))
        if self._setting.profile_windows or self._setting.sites:  # only to explain a regression
            schedule.append((driver, OWN_PASSES))
        result, first = finish(run([driver], schedule), False)[0], driver.windows[0]
        unseen = result.unseen | {n: room for n, room in first.unseen.items() if n != "joules"}
        peaks = {"peak_memory": first.peak_memory, "peak_gpu_memory": first.peak_gpu_memory}
        self._keep(kept := replace(result, unseen=unseen, **peaks))
        if known := self.known.get(""):
            self._from_workers(known, driver)
        return cast("Benchmark[Any]", kept)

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
        setting = replace(self._setting, memory=memory, idle=idle, settle=settle, paced=paced)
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
                mean = average([first] * self._setting.first_call + driver.windows)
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
            found.append(replace(mean, warnings=[*mean.warnings, _EXAMPLES]) if mean else runs[0])
        return found

    def check_awaited(self) -> None:
        forgotten = [w for w in self._work if inspect.getcoroutinestate(w) == inspect.CORO_CREATED]
        for work in forgotten:
            work.close()
        if forgotten:
            raise EnergyError("the function is async and was not measured: write `await energy(…)`")
