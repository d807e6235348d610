"""The one place that calls a function again and again, as a schedule tells it to.

The methods are coroutines so that one algorithm serves plain and async functions. With a plain
function they never suspend, and `awaiting.finish` runs them without an event loop.
"""

import inspect
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from ..errors import EnergyError
from ..instruments.accelerators import wait_for_queued_work
from ..instruments.energy import one_call_uncertainty
from ..instruments.memory import heap
from ..instruments.protocol import Instrument, Observation, Round, Setting, Turn
from ..instruments.registry import wanted
from ..results.average import average
from ..results.measurement import Benchmark, Measurement, Window
from ..results.metrics import SECONDS
from ..runtime.system import epoch
from ..sources.ticks import tick_seconds
from ..warning import CodedWarning
from .laps import Laps
from .panel import Panel
from .unfinished import Finisher, is_iterator, is_stream, is_unfinished
from .window import OpenWindow, fields_of

M = TypeVar("M", bound=Measurement)
Schedule = Iterable[tuple["Driver", Turn]]

_ITERATOR = "the function returns an iterator with other uses, whose items are not in the figure"
_UNFINISHED_LATER = (
    "a later call returned something to iterate or await, though the first did not. Benchmark a "
    "function that runs it to its end"
)
_ONE_ROUND = "one round cannot show the spread between rounds"
_AGREEING = 0.02


class Driver:
    """Calls one function in the turns that it is given, and runs each call's value to its end.

    Making it makes the first call: only that tells whether a lambda gives something to await.

    Args:
        only_windows: There will be no timed rounds, so the windows get all that `setting` asks.
        keep_first: `value` is what the first call returned, not the last.
        laps: Times the calls in groups. `setup` then runs before each group, and not each call.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        setup: Callable[[], Any] | None,
        setting: Setting,
        name: str | None = None,
        only_windows: bool = False,
        keep_first: bool = False,
        laps: Laps | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(
                f"expected a function to benchmark, got {type(function).__name__}: "
                "pass the function itself, not the result of calling it"
            )
        self._function, self._setup, self.setting, self.name = function, setup, setting, name
        self._window_setting = replace(setting, on_tick=True)
        if not only_windows:
            self._window_setting = replace(self._window_setting, idle=False, paced=False)
        if not only_windows and "first call" not in setting.sites:
            self._window_setting = replace(self._window_setting, sites=frozenset())
        self._keep_first, self._now = keep_first, setting.sensors.clock.now
        self.windows: list[Measurement] = []
        """The calls that were measured singly, the first among them."""
        self.turns: list[tuple[Window, list[Round]]] = []
        self.call_seconds = 0.0
        """How long one call takes, with its setup."""
        self.panel: Panel
        """The instruments of the rounds, from the warm-up on."""
        self._seen = Observation({})
        self._first: Any = None
        self._last: Any = None
        self._laps, self._finisher = laps, Finisher(self._now)
        self._has_repeated = False
        self._failure: Exception | None = None
        if not only_windows:
            heap.steady()
        self.awaits, self.streams = inspect.iscoroutinefunction(setup), False
        """Whether it needs an event loop, and whether the function gives an async iterator."""
        if not self.awaits:
            argument = setup() if setup else None
            window = OpenWindow(self._window_setting, name)
            try:
                self._first = function() if argument is None else function(argument)
                self._finisher.first(self._first)
            finally:
                self.windows.append(window.close())
            self.streams = is_stream(self._first)
            self.awaits = self.streams or inspect.isawaitable(self._first)

    async def finish_first_call(self) -> None:
        """Await it if need be. This comes before any turn."""
        if self.awaits:
            arguments = () if self.windows else await self._prepare()
            window = OpenWindow(self._window_setting, self.name)
            try:
                value = self._first if self.windows else self._function(*arguments)
                self._first = await value if inspect.isawaitable(value) else value
                await self._finisher.first_async(self._first)
            finally:
                rest = window.close()
            self.windows = [_in_sequence(self.windows[0], rest) if self.windows else rest]
        if self._laps:
            self._laps.begin_with(self.windows[0].seconds)
        is_left = is_iterator(self._first) and not self._finisher.iterates
        if is_left and not isinstance(self._first, io.IOBase):
            self._seen.warnings.append(CodedWarning(_ITERATOR, "generator"))
        if not self._keep_first:
            self._first, self._last = None, self._first

    async def _prepare(self) -> tuple[Any, ...]:
        was_left = hasattr(type(self._last), "__await__") and not self.awaits
        if was_left or (not self._finisher.has_work and is_unfinished(self._last)):
            raise EnergyError(_UNFINISHED_LATER)
        self._last = None  # freeing the last result is no part of the next call
        argument = None
        if self._setup and not (self._laps and self._laps.left):
            try:
                argument = self._setup()
                if inspect.iscoroutinefunction(self._setup):
                    argument = await argument
            except Exception as error:
                self._failure = error
                raise
        wait_for_queued_work()
        return () if argument is None else (argument,)

    async def _call(self, arguments: tuple[Any, ...], calls: int) -> None:
        function, finisher, value = self._function, self._finisher, None
        each = self._laps.each(calls, self._now) if self._laps else range(calls)
        try:
            if self.awaits:
                for _ in each:
                    value = function(*arguments)
                    value = await value if inspect.isawaitable(value) else value
                    if finisher.has_work:
                        await finisher.later_async(value)
            elif finisher.has_work:
                for _ in each:
                    finisher.later(value := function(*arguments))
            else:
                for _ in each:
                    value = function(*arguments)
        except Exception as error:
            self._failure = error
            raise
        self._last, self._has_repeated = value, True

    def _batches(self, calls: int) -> Iterator[int]:
        """The calls, cut wherever a setup must come between them."""
        while calls:
            until_setup = self._laps.left or self._laps.size if self._laps else 1
            yield (batch := min(calls, until_setup) if self._setup else calls)
            calls -= batch

    async def _window(self) -> None:
        arguments = await self._prepare()
        window = OpenWindow(self._window_setting, self.name)
        try:
            await self._call(arguments, 1)
        finally:
            self.windows.append(window.close())

    async def _watched(self, panel: Panel, calls: int) -> tuple[Observation, float]:
        """What the panel saw of some calls, and their seconds."""
        arguments = await self._prepare()
        panel.start()
        try:
            began = self._now()
            await self._call(arguments, calls)
            warnings = wait_for_queued_work()
            seconds = self._now() - began
        finally:
            seen = panel.stop()
        seen.warnings += warnings
        return seen, seconds

    async def _round(self, calls: int, done: Round | None = None) -> Round:
        """Start a round, or add to one."""
        done = done or Round(len(self.turns))
        for batch in self._batches(calls):
            seen, seconds = await self._watched(self.panel, batch)
            done.calls, done.seconds = done.calls + batch, done.seconds + seconds
            for name, more in seen.values.items():
                so_far = done.totals.get(name, 0)
                done.totals[name] = None if so_far is None or more is None else so_far + more
            self._seen.warnings += [w for w in seen.warnings if w not in self._seen.warnings]
            self._seen.unseen |= seen.unseen
        return done

    async def _warm_up(self, turn: Turn) -> None:
        """Fill caches, and learn how long a call takes."""
        self.panel = Panel(self.setting, "rounds")
        with self.panel.during("warm-up", turn):
            began, calls = self._now(), turn.calls
            if not calls:  # the first call must tell, since there are none to spare
                self.call_seconds = max(self.windows[0].seconds, 1e-9)
            while not self.call_seconds or self._now() - began < turn.seconds:
                start = self._now()
                await self._round(calls)
                self.call_seconds = max(self._now() - start, 1e-9) / calls
                calls *= 2
        if self._setup and self.setting.sensors.counts_ticks:  # each call then waits for two
            self.call_seconds += 2 * tick_seconds()

    async def _timed(self, turn: Turn) -> None:
        panel, rounds = self.panel, []
        with panel.during("turn", turn):
            date, began = epoch(), self._now()
            for _ in range(turn.rounds):
                with panel.during("round", turn):
                    rounds.append(await self._round(turn.calls))
            while self._now() - began < turn.seconds or panel.wants_more():
                if rounds[-1].seconds >= turn.longest_round:
                    rounds.append(Round(len(self.turns)))
                await self._round(max(1, turn.calls // 4), rounds[-1])
            window = Window(date, date + self._now() - began, sum(r.calls for r in rounds))
        if self._setup:
            with panel.during("setups", turn):
                while panel.wants_more():
                    await self._prepare()
        self.turns.append((window, rounds))

    async def _own_passes(self, turn: Turn) -> None:
        # Those that choose their calls drop the results, so others come last and give the value.
        kinds = wanted(self.setting, "own pass")[::-1]
        for kind in sorted(kinds, key=lambda each: not each.chooses_calls):
            if kind.chooses_calls:
                names = {metric.name for metric in kind.metrics}
                if self.turns and not (names and names <= turn.settled):
                    await self._chosen_pass(kind, turn)
            elif self.turns or "window" not in kind.watches:
                count = min(kind.passes, turn.calls) if self.call_seconds < 1 else 1
                self._seen.merge(await self._median_pass(kind, count))

    async def _median_pass(self, kind: type[Instrument], count: int) -> Observation:
        """Once most of the passes agree, the others could not move the median."""
        found: list[Observation] = []
        while len(found) < count:
            found.append((await self._watched(Panel(self.setting, "own pass", [kind]), 1))[0])
            found.sort(key=_lead)
            if len(found) > count / 2 and _lead(found[-1]) <= _lead(found[0]) * (1 + _AGREEING):
                break
        return found[len(found) // 2]

    async def _chosen_pass(self, kind: type[Instrument], turn: Turn) -> None:
        last, panel = self._last, Panel(self.setting, "own pass", [kind])
        try:
            with panel.during("own pass", replace(turn, seconds=self.call_seconds)):
                while calls := panel.next_calls():
                    for batch in self._batches(calls):
                        await self._watched(panel, batch)
                    self._last = None
            self._seen.merge(panel.summarize([]))
        except Exception as error:  # the rounds went well, and their figures stand
            if not self.raised(error):
                raise
            text = f"a pass for further figures was given up, since a call raised {error!r:.100}"
            unknown = dict.fromkeys(metric.name for metric in kind.metrics)
            self._seen.merge(Observation(unknown, [CodedWarning(text, "failed")], unknown))
        self._last = last

    async def take(self, turn: Turn) -> None:
        match turn.kind:
            case "warm-up":
                await self._warm_up(turn)
            case "timed":
                await self._timed(turn)
            case "unrecorded":
                await self._round(turn.calls)
            case "windows":
                for _ in range(turn.calls):
                    await self._window()
            case "own passes":
                await self._own_passes(turn)

    def raised(self, error: Exception) -> bool:
        """Whether the error came from a later call of the function or its setup, not from us."""
        # A StopIteration leaves a coroutine as the cause of a RuntimeError.
        return self._failure is not None and self._failure in (error, error.__cause__)

    def calls_in(self, seconds: float) -> int:
        return max(1, round(seconds / self.call_seconds))

    async def time_laps(self, size: int, fewest: int, seconds: float) -> Laps:
        """Make further calls that no instrument watches, and that are in no result."""
        self._laps, began = Laps(size), self._now()
        while len(self._laps.seconds) < max(1, fewest) or self._now() - began < seconds:
            await self._call(await self._prepare(), size)
        return self._laps

    async def first_call_alone(self, error: Exception) -> Benchmark[Any]:
        """The result of a function that turned out not to be repeatable."""
        text = f"only the first call was measured, since a later one raised {error!r:.100}"
        self._seen.warnings.append(CodedWarning(f"{text}; setup= gives fresh input", "called-once"))
        # Unknown, and not left out: beside an old side that could be repeated, it must not pass.
        kinds = [kind for kind in wanted(self.setting, "own pass") if "window" not in kind.watches]
        names = (metric.name for kind in kinds for metric in kind.metrics)
        self._seen.unseen |= dict.fromkeys(name for name in names if name not in self._seen.values)
        self.turns.clear()
        return with_first_call(await self.result(), self.windows[0], self.setting)

    async def value(self) -> Any:
        """What the function returned. In place of a drained iterator, one that has its items."""
        if not self._finisher.iterates:
            return self._first if self._keep_first else self._last
        if (replay := self._finisher.replay()) is not None:
            return replay
        if not self._setup and (self._failure or not self._has_repeated):
            await self._call((), 1)  # which raises if the first call used up the input
        arguments = await self._prepare()
        try:
            value = self._function(*arguments)
            return await value if inspect.isawaitable(value) else value
        except Exception as error:
            self._failure = error
            raise

    async def result(self) -> Benchmark[Any]:
        """Figures for one call: from the timed rounds or, if there were none, from the windows."""
        value = await self.value()
        if not self.turns:
            return with_observation(replace(average(self.windows), value=value), self._seen)
        rounds = [done for _, turn in self.turns for done in turn]
        calls = sum(done.calls for done in rounds)
        seen = self.panel.summarize(rounds)
        seen.merge(self._seen)
        seen.warnings += [CodedWarning(_ONE_ROUND, "one-round")] if len(rounds) == 1 else []
        result = Benchmark(
            name=self.name,
            seconds=sum(done.seconds for done in rounds) / calls,
            windows=[window for window, _ in self.turns],
            rounds=len(rounds),
            calls=calls,
            value=value,
            round_joules=seen.values.pop("round_joules", []),
            round_seconds=[done.seconds / done.calls for done in rounds],
            **fields_of(seen, self.setting),
        )
        return with_first_call(result, self.windows[0], self.setting)


async def run(drivers: Sequence[Driver], schedule: Schedule) -> list[Benchmark[Any]]:
    sensors = drivers[0].setting.sensors
    sensors.hold()
    try:
        for driver, turn in schedule:
            await driver.take(turn)
    finally:
        sensors.release()
    return [await driver.result() for driver in drivers]


def _lead(seen: Observation) -> float:
    return next(iter(seen.values.values()), 0) or 0


def _in_sequence(made: Measurement, awaited: Measurement) -> Measurement:
    """One call from its two windows: a plain function may work before it returns a coroutine."""

    def total(first: Any, second: Any) -> Any:
        return None if second is None else (first or 0) + second

    sums = ("seconds", "cpu_seconds", "joules", "net_joules", "uncertainty")
    figures = {name: total(made.figure(name), awaited.figure(name)) for name in sums}
    for name in ("peak_memory", "peak_gpu_memory"):
        if awaited.figure(name) is not None:
            figures[name] = max(made.figure(name) or 0, awaited.figure(name))
    figures["domains"] = {
        name: replace(reading, joules=total(made.domains[name].joules, reading.joules))
        for name, reading in awaited.domains.items()
        if name in made.domains
    }
    return replace(awaited, **figures)


def with_observation(result: M, seen: Observation) -> M:
    """Add what a pass of its own saw to a measurement."""
    return replace(
        result,
        others=result.others | {k: v for k, v in seen.values.items() if k not in vars(result)},
        warnings=[*result.warnings, *seen.warnings],
        unseen=result.unseen | seen.unseen,
    )


def with_first_call(result: Benchmark[Any], first: Measurement, setting: Setting) -> Benchmark[Any]:
    if not setting.first_call:
        return result
    kept = {f"first_{n}": first.others[n] for n in ("profile", "sites") if n in first.others}
    doubt = one_call_uncertainty(setting.sensors, first, result.watts)
    figures = {"joules": first.joules, "uncertainty": doubt, "peak_memory": first.peak_memory}
    figures["seconds"] = SECONDS.own_part(first.figure)
    unseen = {f"first_call.{name}": room for name, room in first.unseen.items() if name in figures}
    codes = ("lower-bound", "children-escaped", "counter-paused", "captured")
    causes = [warning for warning in first.warnings if warning.code in codes]
    warnings = [warning for warning in causes if warning not in result.warnings]
    return with_observation(result, Observation({"first_call": figures, **kept}, warnings, unseen))
