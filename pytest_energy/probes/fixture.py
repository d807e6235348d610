"""The ``energy`` fixture."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from .unmeasured import Unmeasured, call_each, call_once

if TYPE_CHECKING:
    from ..measuring.compare import Comparison
    from ..results.measurement import Benchmark, Measurement
    from .probe import Probe

P = ParamSpec("P")
T = TypeVar("T")


class EnergyFixture:
    """The ``energy`` fixture: it says which part of a test to measure.

    >>> def test_sort(energy):
    ...     assert energy(sorted, [2, 1]) == [1, 2]

    Without ``--energy`` each function is simply called once. In an async test, await the call
    when the function is async. A generator or another lazy iterator is measured to its end, and
    the test still gets its items.
    """

    def __init__(self, probe: Probe | None) -> None:
        self._probe = probe

        self.extra: dict[str, Any] = probe.extra if probe else {}
        """Saved with the test's results."""

    def __call__(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Benchmark ``fn(*args, **kwargs)``, and return what its first call returned."""
        call = functools.partial(fn, *args, **kwargs) if args or kwargs else fn
        return cast(T, self._probe.call(call) if self._probe else call_once(call))

    def benchmark(
        self,
        fn: Callable[..., T],
        *,
        setup: Callable[[], Any] | None = None,
        name: str | None = None,
        reference: Callable[..., Any] | None = None,
        **options: Any,
    ) -> Benchmark[T]:
        """As `benchmark()`, but without `sources`, and the result's `value` is the first call's.

        A `reference` takes turns with `fn`, for the marker's ratio budgets. It is no result itself.
        """
        if self._probe:
            result = self._probe.benchmark({name: fn}, setup, options, itemgetter(name), reference)
        else:
            result = call_each({name: fn}, setup, itemgetter(name))
        return cast("Benchmark[T]", result)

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
        """Measure a with block once. The options are those of `measure()`."""
        if self._probe:
            return self._probe.measure(name, memory, idle, settle)
        return contextlib.nullcontext(cast("Measurement", Unmeasured(name)))

    @property
    def result(self) -> Measurement:
        """The latest result."""
        return self._probe.latest() if self._probe else cast("Measurement", Unmeasured(None))
