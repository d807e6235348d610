"""`benchmark()`: figures for one call of a function, from many."""

from collections.abc import Callable
from typing import Any, TypeVar

from ..instruments.protocol import Setting
from ..results.measurement import Benchmark
from ..sources.pool import Sources
from ..sources.shared_state import this_process
from .awaiting import finish
from .driver import Driver, run
from .schedules import Plan, standard

T = TypeVar("T")


def benchmark(
    fn: Callable[..., T],
    *,
    setup: Callable[[], Any] | None = None,
    name: str | None = None,
    min_time: float | None = None,
    rounds: int | None = None,
    sources: Sources = None,
    memory: bool = True,
    idle: bool = False,
    hold: float | None = None,
    tick: float = 1.0,
) -> Benchmark[T]:
    """Warm `fn` up, call it in calibrated rounds, and give the figures for one call.

    >>> result = benchmark(list.sort, setup=lambda: [3, 1, 2])
    >>> result.joules, result.first_call.joules

    An async `fn` is awaited. Inside a running event loop, await this function's result too. A
    generator or another lazy iterator that `fn` returns is run to its end in each call.

    Args:
        setup: Runs before each call, unmeasured. What it returns, unless None, is `fn`'s argument.
        min_time: Seconds to keep calling; 0.5 by default, and more for a coarse sensor.
        rounds: How many rounds that time is cut into.
        sources, memory, idle: As in `measure()`.
        hold: For a slow logger, seconds to keep the load steady, in place of `min_time`.
        tick: The logger's seconds between rows. A held window starts and ends on one.
    """
    plan = Plan(min_time, rounds, memory, idle, hold, tick)
    driver = Driver(fn, setup, Setting(this_process().pool.sensors(sources), memory, idle), name)

    async def work() -> Benchmark[T]:
        await driver.finish_first_call()
        return (await run([driver], standard([driver], plan)))[0]

    result: Benchmark[T] = finish(work(), driver.awaits)
    return result
