"""`measure()`: a window around a block or a function."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from ..errors import EnergyError
from ..instruments.protocol import Setting
from ..results.measurement import MEASUREMENT_FIELDS, Measurement
from ..runtime.system import thread
from ..sources.pool import Sources
from ..sources.shared_state import this_process
from .window import OpenWindow

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Measured(Protocol[P, R_co]):
    """A function that `measure` decorates."""

    measurement: Measurement | None
    """The figures of the call that ended last."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def __get__(self, instance: object, owner: type | None = None) -> "Measured[..., R_co]": ...


class Unfinished(Measurement):
    """What ``as m`` holds inside the block. When that ends, it becomes a plain `Measurement`."""

    def __getattribute__(self, name: str) -> Any:
        if name in MEASUREMENT_FIELDS:
            raise EnergyError("this window is still open: read its figures after the with block")
        return object.__getattribute__(self, name)

    def __repr__(self) -> str:
        return "<a window that is still open>"


def _caller() -> tuple[object, object]:
    """The frame that has the with statement, and the task or thread that runs it."""
    asyncio = sys.modules.get("asyncio")
    in_loop = asyncio and getattr(asyncio, "_get_running_loop", bool)()
    return sys._getframe(2), asyncio.current_task() if asyncio and in_loop else thread.get_ident()


class measure:
    """Measure energy, time and peak memory, as a context manager or as a decorator.

    >>> with measure("build") as m:
    ...     data = list(range(5_000_000))
    >>> m.joules, m.peak_memory

    Args:
        name: A label. A decorated function's own name is the default.
        sources: Source names or `Source` objects; ``auto`` by default.
        memory: Also find the peak memory.
        idle: Also report `net_joules`, the energy above the machine's idle power.
        settle: Wait for a coarse sensor's steps at both ends, to measure one short burst.
        profile: Also split the energy by function, as the result's `profile`.
        trace: Also keep power and memory over time, as its `trace`.
        on_result: Receives each `Measurement`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        sources: Sources = None,
        memory: bool = True,
        idle: bool = False,
        settle: bool = False,
        profile: bool = False,
        trace: bool = False,
        on_result: Callable[[Measurement], object] | None = None,
    ) -> None:
        if callable(name):
            raise TypeError("write @measure() with parentheses")
        self._name, self._sources, self._on_result = name, sources, on_result
        self._options = memory, idle, settle, profile, trace
        self._setting: Setting | None = None
        self._open: list[tuple[tuple[object, object], OpenWindow, Unfinished]] = []

    def with_setting(self, setting: Setting) -> "measure":
        """For the pytest plugin, which has sensors and options of its own."""
        self._setting = setting
        return self

    def _enter(self, caller: tuple[object, object]) -> Measurement:
        setting = self._setting or Setting(
            this_process().pool.sensors(self._sources), *self._options
        )
        result = object.__new__(Unfinished)
        self._open.append((caller, OpenWindow(setting, self._name), result))
        return result

    def _exit(self, caller: tuple[object, object]) -> None:
        # Threads, tasks and generators may share this object, and end in any order.
        entry = self._open[-1]
        if entry[0] != caller:
            entry = max(
                self._open[::-1], key=lambda e: (e[0][0] is caller[0], e[0][1] == caller[1])
            )
        self._open.remove(entry)
        result = entry[1].close(into=entry[2])
        for watcher in this_process().window_watchers:
            watcher(result)
        if self._on_result:
            self._on_result(result)

    def __enter__(self) -> Measurement:
        return self._enter(_caller())

    def __exit__(self, *exception: object) -> None:
        self._exit(_caller())

    async def __aenter__(self) -> Measurement:
        return self._enter(_caller())

    async def __aexit__(self, *exception: object) -> None:
        self._exit(_caller())

    def __call__(self, function: Callable[P, R_co]) -> Measured[P, R_co]:
        def keep(result: Measurement) -> None:
            measured.measurement = result
            if self._on_result:
                self._on_result(result)

        def window() -> measure:
            name = self._name or getattr(function, "__qualname__", None)
            each = measure(name, sources=self._sources, on_result=keep)
            each._options = self._options
            return each

        measured = cast(Measured[P, R_co], functools.wraps(function)(_wrap(function, window)))
        measured.measurement = None
        return measured


def _wrap(function: Callable[..., Any], window: Callable[[], measure]) -> Callable[..., Any]:
    """Measure the work itself, not the making of a coroutine or a generator."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with window():
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with window():
            return (yield from function(*args, **kwargs))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with window():
            return await function(*args, **kwargs)

    async def async_generator(*args: Any, **kwargs: Any) -> Any:
        with window():
            async for item in function(*args, **kwargs):
                yield item

    if inspect.iscoroutinefunction(function):
        return coroutine
    if inspect.isasyncgenfunction(function):
        return async_generator
    return generator if inspect.isgeneratorfunction(function) else plain
