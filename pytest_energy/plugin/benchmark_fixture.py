"""The ``benchmark`` fixture, as tests for pytest-benchmark and pytest-codspeed expect it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, NoReturn, TypeVar, cast

import pytest

from ..errors import EnergyError
from .probe import Probe

T = TypeVar("T")


class BenchmarkFixture:
    """``benchmark(fn, *args)`` is ``energy(fn, *args)``, except that nothing is awaited."""

    enabled, disabled = True, False

    def __init__(self, probe: Probe, item: pytest.Item) -> None:
        self._probe, self.name, self.fullname = probe, item.name, item.nodeid
        case = getattr(item, "callspec", None)
        self.param: str | None = case.id if case else None
        self.params: Mapping[str, Any] | None = case.params if case else None
        self.stats: Timing | None = None
        probe.awaits = False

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

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        call = functools.partial(function, *args, **kwargs) if args or kwargs else function
        return self._benchmark(call, None)

    def _benchmark(self, call: Callable[..., T], setup: Callable[[], object] | None) -> T:
        result = self._probe.benchmark({None: call}, setup, {}, lambda found: found[None])
        self.stats = Timing(result.seconds)
        return cast(T, result.value)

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
        """`setup` and `teardown` surround each call, unmeasured.

        The counts only tell whether `target` may be called again: one call without a `setup` is
        how suites mark what cannot be repeated.
        """
        calls = _Calls(target, args, kwargs or {}, setup, teardown)
        try:
            if not setup and warmup_rounds + rounds * iterations == 1:
                calls.prepare()
                with self._probe.measure(None, True, False, False) as window:
                    value = calls.call()
                self.stats = Timing(window.seconds)
                return cast(T, value)
            if setup or teardown:
                return cast(T, self._benchmark(calls.call, calls.prepare))
            return self(target, *args, **(kwargs or {}))
        finally:
            calls.clean_up()

    def weave(self, *_: object, **__: object) -> NoReturn:
        raise EnergyError("--energy-benchmarks has no benchmark.weave: call benchmark(function)")

    patch = weave


@dataclass
class _Calls:
    """A call's teardown runs with the next one's setup, since both lie outside the measuring."""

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


@dataclass(frozen=True)
class Timing:
    """What there is of pytest-benchmark's `stats`: the mean seconds of a call."""

    mean: float

    @property
    def ops(self) -> float:
        return 1 / self.mean

    @property
    def stats(self) -> "Timing":
        return self

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"under --energy-benchmarks, stats has mean and ops, but no {name}")
