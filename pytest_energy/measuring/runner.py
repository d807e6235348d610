"""Calling one function in timed rounds.

The methods are coroutines so that one algorithm serves plain and async functions. With a plain
function they never suspend, and `driving.drive` runs them without an event loop.
"""

import contextlib
import inspect
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from .. import stats
from ..sources.protocol import Reading
from . import heap
from .accelerators import synchronize
from .following import Following
from .measurement import Window
from .memory import Watch, tracker
from .meter import Meter
from .pace import Pacer

_WARM_SECONDS = 0.03
_NEGLIGIBLE_SETUP_SHARE = 0.01


@dataclass
class Round:
    """Totals over consecutive calls."""

    calls: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    joules: dict[str, float | None] = field(default_factory=dict)

    def add(self, other: "Round") -> None:
        self.calls += other.calls
        self.seconds += other.seconds
        self.cpu_seconds += other.cpu_seconds
        for name, more in other.joules.items():
            so_far = self.joules.get(name, 0.0)
            self.joules[name] = None if so_far is None or more is None else so_far + more


@dataclass(frozen=True)
class Turn:
    """Rounds that ran back to back, and the coarse sensors' mean power during the calls."""

    rounds: list[Round]
    watts: dict[str, Reading]
    window: Window


class Runner:
    def __init__(
        self, function: Callable[..., Any], setup: Callable[[], Any] | None, meter: Meter
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"expected a function to benchmark, got {type(function).__name__}: "
                "pass the function itself, not the result of calling it"
            )
        self._function = function
        self._setup = setup
        self.meter = meter
        self.value: Any = None
        self.pacer: Pacer | None = None
        """Set it to have the machine's pace taken along with the rounds."""
        self.warnings: dict[str, None] = {}
        self.call_seconds = 0.0
        """How long one call takes, with its setup."""
        heap.steady()
        # Only a call tells whether a lambda returns something to await.
        self._first: Any = None if inspect.iscoroutinefunction(setup) else self._first_call()
        self.awaits = inspect.iscoroutinefunction(setup) or inspect.isawaitable(self._first)
        if inspect.isgenerator(self._first) or inspect.isasyncgen(self._first):
            self.warn(["the function returns a generator, whose items are not in the figure"])

    def warn(self, warnings: list[str]) -> None:
        self.warnings.update(dict.fromkeys(warnings))

    def _first_call(self) -> Any:
        argument = self._setup() if self._setup else None
        return self._function() if argument is None else self._function(argument)

    async def _prepare(self) -> tuple[Any, ...]:
        argument = self._setup() if self._setup else None
        if inspect.iscoroutinefunction(self._setup):
            argument = await argument  # type: ignore[misc]
        return () if argument is None else (argument,)

    async def _call(self, arguments: tuple[Any, ...], calls: int) -> None:
        function, value = self._function, None
        if self.awaits:
            for _ in range(calls):
                value = function(*arguments)
                value = await value if isinstance(value, Awaitable) else value
        else:
            for _ in range(calls):
                value = function(*arguments)
        self.value = value

    async def warm_up(self) -> None:
        """Fill caches, and learn how long a call takes."""
        first, self._first = self._first, None
        if inspect.isawaitable(first):
            await first
        del first
        now = self.meter.clock.now
        begun, calls = now(), 1
        with self.pacer.profiling() if self.pacer else contextlib.nullcontext():
            while not self.call_seconds or now() - begun < _WARM_SECONDS:
                start = now()
                await self.round(calls)
                self.call_seconds = max(now() - start, 1e-9) / calls
                calls *= 2

    def calls_in(self, seconds: float) -> int:
        return max(1, round(seconds / self.call_seconds))

    async def round(self, calls: int) -> Round:
        meter, total = self.meter, Round()
        for batch in [1] * calls if self._setup else [calls]:
            arguments = await self._prepare()
            self.value = None  # freeing the last result is no part of the next call
            synchronize()
            start = meter.start(meter.fine)
            await self._call(arguments, batch)
            synchronize()
            end = meter.end(meter.fine)
            # Rounds add up to a long window, so only the warnings of failed reads matter.
            warnings: list[str] = []
            seconds, cpu_seconds, domains = meter.between(meter.fine, start, end, warnings)
            self.warn([warning for warning in warnings if " is unknown: " in warning])
            total.add(Round(batch, seconds, cpu_seconds, {n: r.joules for n, r in domains.items()}))
        return total

    async def turn(
        self, rounds: int, calls: int, steps: int, seconds: float = 0.0, longest: float = math.inf
    ) -> Turn:
        """Run the rounds, and stretch the last to `seconds` and to `steps` of a coarse sensor.

        A round that has been stretched to `longest` seconds is followed by a new one.
        """
        meter, now = self.meter, self.meter.clock.now
        warnings: list[str] = []
        # A coarse sensor would count the yardsticks, so there they stay outside the turn.
        pacer, round_seconds = self.pacer, calls * self.call_seconds
        done: list[Round] = []
        if pacer:
            pacer.sample(round_seconds)
        if meter.keeper:
            meter.keeper.hold()
        try:
            with Following(meter) as following:
                epoch, start = time.time(), now()
                for _ in range(rounds):
                    if pacer and done and not meter.coarse:
                        pacer.sample(round_seconds)
                    done.append(await self.round(calls))
                while now() - start < seconds or not following.has(steps, start):
                    if done[-1].seconds >= longest:
                        done.append(Round())
                    done[-1].add(await self.round(max(1, calls // 4)))
                end = now()
        finally:
            if meter.keeper:
                meter.keeper.release()
        if pacer:
            pacer.sample(round_seconds)
        watts = following.watts(start, end, warnings)
        share = 1 - sum(r.seconds for r in done) / (end - start)
        if watts and self._setup and share > _NEGLIGIBLE_SETUP_SHARE:
            watts = await self._without_setup(watts, share, steps, warnings)
        self.warn(warnings)
        return Turn(done, watts, Window(epoch, epoch + end - start, sum(r.calls for r in done)))

    async def _without_setup(
        self, mixed: dict[str, Reading], share: float, steps: int, warnings: list[str]
    ) -> dict[str, Reading]:
        """A coarse sensor sees calls and setups as one load, so setups are also run alone."""
        with Following(self.meter) as following:
            start = self.meter.clock.now()
            while not following.has(steps, start):
                await self._prepare()
                synchronize()
        alone = following.watts(start, math.inf, warnings)
        found = {}
        for name, both in mixed.items():
            setup = alone[name]
            watts = doubt = None
            if both.joules is not None and setup.joules is not None:
                watts = max(0.0, both.joules - share * setup.joules) / (1 - share)
                doubt = math.hypot(both.uncertainty or 0, share * (setup.uncertainty or 0))
                doubt /= 1 - share
            found[name] = Reading(watts, doubt, both.provenance, both.source)
        return found

    async def call_within(self, context: contextlib.AbstractContextManager[object]) -> None:
        """One more call, with its setup outside the context."""
        arguments = await self._prepare()
        with context:
            await self._call(arguments, 1)

    async def peaks(self, calls: int = 3) -> Watch:
        """Memory of one call, in calls of its own: trimming the heap changes the timing."""
        watches = []
        for _ in range(calls if self.call_seconds < 1 else 1):
            arguments = await self._prepare()
            self.value = None
            with heap.unrecycled():
                watches.append(tracker().begin(self.meter.gpus))
                try:
                    await self._call(arguments, 1)
                    synchronize()
                finally:
                    tracker().end(watches[-1])
        middle = stats.median([watch.peak_memory for watch in watches])
        return next(watch for watch in watches if watch.peak_memory == middle)
