"""The measuring of one test."""

import contextlib
import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from ..errors import EnergyError
from ..measuring.benchmark import run_benchmark
from ..measuring.compare import Comparison, make_runners, run_comparison
from ..measuring.driving import drive
from ..measuring.measure import measure
from ..measuring.measurement import Benchmark, Measurement
from ..measuring.meter import Meter
from ..measuring.pace import Pace, Pacer
from ..measuring.plan import Plan
from ..measuring.runner import Runner
from ..measuring.summary import average
from ..measuring.window import OpenWindow
from .counting import counting
from .marker import Marker
from .options import Options
from .unmeasured import call_each

_PACE_AS_FOR_SECONDS = 0.05


class Probe:
    def __init__(self, meter: Meter, options: Options, marker: Marker) -> None:
        self.marker = marker
        self.results: list[Measurement] = []
        self.extra: dict[str, Any] = {}
        self.counts: dict[str | None, dict[str, Any]] = {}
        self.first_candidates: dict[str | None, str] = {}
        self._replaying = False
        self._meter = meter
        min_time = options.min_time if marker.min_time is None else marker.min_time
        self._plan = Plan(
            min_time, marker.rounds, idle=options.idle, hold=options.hold, tick=options.tick
        )
        self._names: set[str | None] = set()
        self._work: list[Coroutine[Any, Any, Any]] = []
        self._body: OpenWindow | None = None
        self._body_runs: list[Measurement] = []
        self._pacers: dict[str | None, Pacer] = {}

    @property
    def used(self) -> bool:
        """Whether the test chose what to measure. If it doesn't, its whole body is measured."""
        return bool(self._names)

    def _claim(self, names: Iterable[str | None]) -> None:
        __tracebackhide__ = True
        for name in names:
            if name is not None and not (isinstance(name, str) and name):
                raise EnergyError(f"a result's name must be text, not {name!r}")
            if name in self._names:
                which = "an unnamed result" if name is None else f"a result named {name!r}"
                raise EnergyError(
                    f"this test already has {which}: give each its own name, as in "
                    "energy.benchmark(fn, name=...) or energy.measure(name)"
                )
            self._names.add(name)
        self.close_body(abandon=True)

    def _drive(self, work: Coroutine[Any, Any, Any], awaits: bool) -> Any:
        self._work.append(work)
        return drive(work, awaits)

    async def run_benchmark(self, runner: Runner, name: str | None, plan: Plan) -> Benchmark[Any]:
        runner.pacer = self._pacers[name] = Pacer()
        return await run_benchmark(runner, name, plan)

    async def run_comparison(self, runners: Mapping[str, Runner], plan: Plan) -> Comparison:
        for name, runner in runners.items():
            runner.pacer = self._pacers[name] = Pacer()
        return await run_comparison(runners, plan)

    def benchmark(
        self,
        fn: Callable[..., Any],
        setup: Callable[[], Any] | None,
        name: str | None,
        options: Mapping[str, Any],
        finish: Callable[[Benchmark[Any]], Any],
    ) -> Any:
        if self._replaying:
            return call_each(
                {name: fn},
                setup,
                lambda r: finish(replace(self._earlier(name), value=r.popitem()[1].value)),
            )
        plan = replace(self._plan, **options)
        self._claim([name])
        runner = Runner(fn, setup, self._meter)

        async def work() -> Any:
            result = await self.run_benchmark(runner, name, plan)
            self.results.append(result)
            await self._count({name: runner})
            return finish(result)

        return self._drive(work(), runner.awaits)

    def compare(
        self,
        candidates: Mapping[str, Callable[..., Any]],
        setup: Callable[[], Any] | None,
        options: Mapping[str, Any],
    ) -> Any:
        if self._replaying:
            return call_each(
                candidates, setup, lambda names: Comparison({n: self._earlier(n) for n in names})
            )
        plan = replace(self._plan, **options)
        self._claim(candidates)
        runners = make_runners(candidates, setup, self._meter)
        self.first_candidates.update(dict.fromkeys(runners, next(iter(runners))))

        async def work() -> Comparison:
            comparison = await self.run_comparison(runners, plan)
            self.results += comparison.values()
            await self._count(runners)
            return comparison

        return self._drive(work(), any(runner.awaits for runner in runners.values()))

    async def _count(self, runners: Mapping[Any, Runner]) -> None:
        for name, runner in runners.items() if self.marker.ops else ():
            await runner.call_within(counting(self.counts, name))

    def count_the_rest(self, run_test: Callable[[], None]) -> None:
        """A block or a body cannot be called alone, so the whole test runs once more."""
        if not self.marker.ops:
            return
        try:
            if not self.used:
                with counting(self.counts, None):
                    run_test()
            elif not self._names <= self.counts.keys():
                self._replaying = True
                run_test()
        except Exception as error:
            raise EnergyError(
                "the test passed, then failed in the run that counts its operations, which has "
                f"the same fixture values: {error}"
            ) from error

    def _earlier(self, name: str | None) -> Any:
        for result in self.results:
            if result.name == name:
                return result
        raise EnergyError(f"ops=True ran the test again, and only then did it measure {name!r}")

    @contextlib.contextmanager
    def _replay_block(self, name: str | None) -> Iterator[Measurement]:
        with counting(self.counts, name):
            yield self._earlier(name)

    def measure(
        self, name: str | None, memory: bool, idle: bool, settle: bool
    ) -> contextlib.AbstractContextManager[Measurement]:
        if self._replaying:
            return self._replay_block(name)
        self._claim([name])
        self.take_pace(name)

        def keep(result: Measurement) -> None:
            self.take_pace(name)
            self.results.append(result)

        return measure(
            name,
            sources=self._meter,
            memory=memory,
            idle=idle or self._plan.idle,
            settle=settle,
            on_result=keep,
        )

    def take_pace(self, name: str | None) -> None:
        """Sample the machine's speed beside a window that is measured once."""
        if name not in self._pacers:
            self._pacers[name] = Pacer()
        self._pacers[name].sample(_PACE_AS_FOR_SECONDS)

    def pace_of(self, result: Measurement) -> Pace | None:
        pacer = self._pacers.get(result.name)
        rounds = result.round_joules if isinstance(result, Benchmark) else ()
        return pacer.pace(rounds) if pacer else None

    def latest(self) -> Measurement:
        if not self.results:
            raise EnergyError("energy.result: nothing has been measured in this test yet")
        return self.results[-1]

    def open_body(self, settle: bool) -> None:
        if not self.used:
            if not self._body_runs:
                self.take_pace(None)
            self._body = OpenWindow(self._meter, idle=self._plan.idle, settle=settle)

    def close_body(self, abandon: bool = False) -> None:
        body, self._body = self._body, None
        if body and abandon:
            body.release()
        elif body:
            body.close()
            self._body_runs.append(body.result())
            self.take_pace(None)

    def finish(self) -> list[Measurement]:
        forgotten = [w for w in self._work if inspect.getcoroutinestate(w) == inspect.CORO_CREATED]
        for work in forgotten:
            work.close()
        if forgotten:
            raise EnergyError("the function is async and was not measured: write `await energy(…)`")
        if not self.used:
            return [average(self._body_runs)] if self._body_runs else []
        return self.results
