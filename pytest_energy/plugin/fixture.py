"""The ``energy`` fixture."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from .unmeasured import Unmeasured, call_each

if TYPE_CHECKING:
    from ..measuring.compare import Comparison
    from ..measuring.measurement import Benchmark, Measurement
    from .probe import Probe

P = ParamSpec("P")
T = TypeVar("T")


class EnergyFixture:
    """In an async test, await the call when the function is async."""

    def __init__(self, probe: Probe | None) -> None:
        self._probe = probe

        self.extra: dict[str, Any] = probe.extra if probe else {}
        """Saved with the test's results."""

    def __call__(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Benchmark ``fn(*args, **kwargs)``, and return what it returned."""
        call = functools.partial(fn, *args, **kwargs) if args or kwargs else fn
        return cast(T, self._benchmark(call, None, None, {}, lambda result: result.value))

    def benchmark(
        self,
        fn: Callable[..., T],
        *,
        setup: Callable[[], Any] | None = None,
        name: str | None = None,
        **options: Any,
    ) -> Benchmark[T]:
        """As `benchmark()`. It takes the same options, but for `sources`."""
        return cast("Benchmark[T]", self._benchmark(fn, setup, name, options, lambda r: r))

    def _benchmark(
        self,
        fn: Callable[..., Any],
        setup: Callable[[], Any] | None,
        name: str | None,
        options: Mapping[str, Any],
        finish: Callable[[Any], Any],
    ) -> Any:
        if self._probe:
            return self._probe.benchmark(fn, setup, name, options, finish)
        return call_each({name: fn}, setup, lambda results: finish(*results.values()))

    def compare(
        self,
        candidates: Mapping[str, Callable[..., Any]],
        *,
        setup: Callable[[], Any] | None = None,
        **options: Any,
    ) -> Comparison:
        """As `compare()`. Each candidate is a result under its own name."""
        if self._probe:
            return cast("Comparison", self._probe.compare(candidates, setup, options))
        return cast("Comparison", call_each(candidates, setup, lambda results: results))

    def measure(
        self,
        name: str | None = None,
        *,
        memory: bool = True,
        idle: bool = False,
        settle: bool = False,
    ) -> contextlib.AbstractContextManager[Measurement]:
        """Measure a block once."""
        if self._probe:
            return self._probe.measure(name, memory, idle, settle)
        return contextlib.nullcontext(cast("Measurement", Unmeasured(name)))

    @property
    def result(self) -> Measurement:
        """The latest result."""
        return self._probe.latest() if self._probe else cast("Measurement", Unmeasured(None))
