"""The ``benchmark`` fixture, as tests for pytest-benchmark and pytest-codspeed expect it."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, NoReturn, TypeVar, cast

import pytest

from ..errors import EnergyError
from ..measuring.awaiting import finish, in_event_loop
from ..measuring.driver import Driver
from ..measuring.laps import Laps
from ..probes.probe import Probe
from ..results.measurement import Benchmark
from .options import timing_options
from .timings import Timings

T = TypeVar("T")

_FEW_ROUNDS = 20


class BenchmarkFixture:
    """The stand-in for both plugins' fixture: ``benchmark(fn, *args)`` is ``energy(fn, *args)``."""

    enabled, disabled, skipped, has_error = True, False, False, False

    def __init__(self, probe: Probe, item: pytest.Item) -> None:
        self._probe, self.name, self.fullname = probe, item.name, item.nodeid
        case = getattr(item, "callspec", None)
        self.param: str | None = case.id if case else None
        self.params: Mapping[str, Any] | None = case.params if case else None
        self._options = timing_options(item)
        self._stats: Timings | None = None
        self._untimed: tuple[Driver, int, int, float] | None = None
        """What `stats` has yet to time: the calls in a round, the fewest rounds, and seconds."""
        probe.is_stand_in = True

    @property
    def extra_info(self) -> dict[str, Any]:
        """Saved as the result's `extra`."""
        return self._probe.extra

    @extra_info.setter
    def extra_info(self, values: dict[str, Any]) -> None:
        self._probe.extra = values

    @property
    def group(self) -> object:
        return self._probe.group

    @group.setter
    def group(self, name: object) -> None:
        self._probe.group = name

    @property
    def stats(self) -> Timings | None:
        """The times of single calls, which a gated round does not show. They take further calls."""
        if self._untimed:
            driver = self._untimed[0]
            if driver.awaits and in_event_loop():
                raise EnergyError(
                    "benchmark.stats cannot await further calls here: read it in the function "
                    "that awaits benchmark(...)"
                )
            finish(self._time(*self._untimed), driver.awaits)
        return self._stats

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        call = functools.partial(function, *args, **kwargs) if args or kwargs else function
        will_read_stats, options = _caller_names_stats(), self._options

        async def afterwards(driver: Driver, result: Benchmark[Any]) -> None:
            iterations = math.ceil(options["min_time"] / result.seconds) if result.seconds else 1
            self._untimed = driver, iterations or 1, options["min_rounds"], options["max_time"]
            # By the time that it reads them, the test may have closed a file or lifted a patch.
            if will_read_stats:
                with contextlib.suppress(Exception):  # it is raised again if they are read
                    await self._time(*self._untimed)

        return cast(T, self._probe.call(call, afterwards))

    async def _time(self, driver: Driver, iterations: int, rounds: int, seconds: float) -> None:
        laps = await driver.time_laps(iterations, rounds, seconds)
        self._keep_times(laps.seconds, laps.size)

    def _keep_times(self, laps: Iterable[float], iterations: int) -> None:
        names = ("name", "fullname", "group", "param", "params", "extra_info")
        details = {name: getattr(self, name) for name in names} | {"options": self._options}
        self._stats, self._untimed = Timings(laps, iterations, details), None

    def pedantic(
        self,
        target: Callable[..., T],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[..., Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> T:
        """Make exactly these calls. `setup` and `teardown` surround each round, unmeasured."""
        counts = {
            "rounds": (rounds, 1),
            "iterations": (iterations, 1),
            "warmup_rounds": (warmup_rounds, 0),
        }
        for name, (count, least) in counts.items():
            if not isinstance(count, int) or count < least:
                raise ValueError(f"{name} must be a whole number of {least} or more, not {count!r}")
        if setup and iterations > 1:
            raise ValueError("pedantic() takes no setup with several iterations: use more rounds")
        each = _Rounds(target, args, kwargs or {}, setup, teardown)
        call = each.call if setup else functools.partial(target, *args, **(kwargs or {}))
        prepare = each.prepare if setup or teardown else None
        # To time many short rounds singly adds to their figure, so it waits for a reader.
        is_timed = prepare or rounds <= _FEW_ROUNDS or _caller_names_stats()
        laps = Laps(iterations) if is_timed else None

        async def afterwards(driver: Driver, result: Benchmark[Any]) -> None:
            each.clean_up()
            if laps:
                self._keep_times(laps.seconds[warmup_rounds : warmup_rounds + rounds], iterations)
            else:
                self._untimed = driver, iterations, rounds, 0.0

        try:
            calls = warmup_rounds * iterations, rounds * iterations
            value = self._probe.call_exactly(call, prepare, laps, *calls, afterwards)
        except BaseException:
            each.clean_up()
            raise
        return cast(T, value)

    def weave(self, *_: object, **__: object) -> NoReturn:
        raise EnergyError("--energy-benchmarks has no benchmark.weave: call benchmark(function)")

    patch = weave


def _caller_names_stats() -> bool:
    """Whether the function that called the fixture has ``.stats`` in its code."""
    return "stats" in sys._getframe(2).f_code.co_names


@dataclass
class _Rounds:
    """A round's teardown runs with the next one's setup, since both lie outside the measuring."""

    target: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    setup: Callable[..., Any] | None
    teardown: Callable[..., object] | None
    _current: tuple[Sequence[Any], Mapping[str, Any]] | None = None

    def prepare(self) -> None:
        self.clean_up()
        made = self._set_up(self.setup) if self.setup else None
        if made and (self.args or self.kwargs):
            raise TypeError("pedantic() takes no args or kwargs where setup returns them")
        self._current = made or (self.args, self.kwargs)

    def _set_up(self, setup: Callable[..., Any]) -> Any:
        """CodSpeed passes the target's arguments to it, and pytest-benchmark passes none."""
        if self.args or self.kwargs:
            try:
                signature(setup).bind()
            except TypeError:
                return setup(*self.args, **self.kwargs)
            except ValueError:
                pass  # a built-in that does not tell its signature
        return setup()

    def call(self) -> Any:
        assert self._current
        return self.target(*self._current[0], **self._current[1])

    def clean_up(self) -> None:
        ended, self._current = self._current, None
        if ended and self.teardown:
            self.teardown(*ended[0], **ended[1])
