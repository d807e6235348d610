"""`measure()`: a window around a block or a function."""

import functools
import inspect
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, Protocol, TypeVar, cast

from .measurement import Deferred, Measurement
from .meter import Sources, sensors
from .window import OpenWindow

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Measured(Protocol[P, R_co]):
    measurement: Measurement | None
    """The figures of the call that ended last."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def __get__(self, instance: object, owner: type | None = None) -> "Measured[..., R_co]": ...


class measure:
    """Measure energy, time and peak memory, as a context manager or as a decorator.

    Args:
        name: A label. A decorated function's own name is the default.
        sources: Source names or `Source` objects; ``auto`` by default.
        memory: Also find the peak memory.
        idle: Also report `net_joules`, the energy above the machine's idle power.
        settle: Wait for a coarse sensor's steps at both ends, to measure one short burst.
        on_result: Receives each `Measurement`.
    """

    __slots__ = ("_idle", "_memory", "_name", "_on_result", "_open", "_settle", "_sources")

    def __init__(
        self,
        name: str | None = None,
        *,
        sources: Sources = None,
        memory: bool = True,
        idle: bool = False,
        settle: bool = False,
        on_result: Callable[[Measurement], object] | None = None,
    ) -> None:
        if callable(name):
            raise TypeError("write @measure() with parentheses")
        self._name = name
        self._sources = sources
        self._memory = memory
        self._idle = idle
        self._settle = settle
        self._on_result = on_result
        self._open: dict[int, list[tuple[OpenWindow, Measurement]]] = {}

    def __enter__(self) -> Measurement:
        meter = sensors.meter(self._sources)
        window = OpenWindow(meter, self._name, self._memory, self._idle, self._settle)
        result = Deferred(window.result)
        self._open.setdefault(threading.get_ident(), []).append((window, result))
        return result

    def __exit__(self, *exception: object) -> None:
        # Threads may share this object; a generator may end in another thread than it began in.
        stack = self._open.get(threading.get_ident()) or next(filter(None, self._open.values()))
        window, result = stack.pop()
        window.close()
        if self._on_result:
            self._on_result(result)

    async def __aenter__(self) -> Measurement:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __call__(self, function: Callable[P, R_co]) -> Measured[P, R_co]:
        def keep(result: Measurement) -> None:
            measured.measurement = result
            if self._on_result:
                self._on_result(result)

        def window() -> measure:
            return measure(
                self._name or getattr(function, "__qualname__", None),
                sources=self._sources,
                memory=self._memory,
                idle=self._idle,
                settle=self._settle,
                on_result=keep,
            )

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
