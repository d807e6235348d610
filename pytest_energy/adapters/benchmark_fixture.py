"""The ``benchmark`` fixture, as tests for pytest-benchmark and pytest-codspeed expect it."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from inspect import signature
from typing import Any, NoReturn, TypeVar, cast

import pytest

from ..errors import EnergyError
from ..probes.probe import Probe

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

    def __call__(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        call = functools.partial(function, *args, **kwargs) if args or kwargs else function
        result = self._probe.benchmark({None: call}, None, {}, lambda found: found[None])
        self.stats = Timing(result.seconds, result.rounds)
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
        """Make exactly these calls. `setup` and `teardown` surround each, unmeasured."""
        if min(rounds, iterations) < 1 or warmup_rounds < 0:
            raise ValueError("pedantic() needs at least one round of one iteration")
        calls = _Calls(target, args, kwargs or {}, setup, teardown)
        call: Callable[[], Any] = functools.partial(target, *args, **(kwargs or {}))
        call, prepare = (calls.call, calls.prepare) if setup or teardown else (call, None)
        try:
            counts = warmup_rounds * iterations, rounds * iterations
            result = self._probe.call_exactly(call, prepare, *counts)
        finally:
            calls.clean_up()
        self.stats = Timing(result.seconds, rounds)
        return cast(T, result.value)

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


class Timing(dict[str, Any]):
    """pytest-benchmark's `stats`, by key or attribute. The mean stands for all averages."""

    def __init__(self, mean: float, rounds: int) -> None:
        super().__init__(dict.fromkeys(("mean", "median", "min", "max", "q1", "q3"), mean))
        self.update(stddev=0.0, iqr=0.0, ops=1 / mean, rounds=rounds, total=mean * rounds)
        vars(self).update(self, stats=self)
