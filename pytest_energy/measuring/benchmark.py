"""`benchmark()`: figures for one call of a function, from many."""

from collections.abc import Callable
from typing import Any, TypeVar

from .driving import drive
from .holding import held_turn
from .idle import idle_watts
from .measurement import Benchmark
from .meter import Sources, sensors
from .plan import Plan
from .runner import Runner
from .summary import summarize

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

    An async `fn` is awaited. Inside a running event loop, await this function's result too.

    Args:
        setup: Runs before each call, unmeasured. What it returns, unless None, is `fn`'s argument.
        min_time: Seconds to keep calling; 0.5 by default, and more for a coarse sensor.
        rounds: How many rounds that time is cut into.
        hold: For a slow logger, seconds to keep the load steady, in place of `min_time`.
        tick: The logger's seconds between rows. A held window starts and ends on one.
    """
    plan = Plan(min_time, rounds, memory, idle, hold, tick)
    runner = Runner(fn, setup, sensors.meter(sources))
    result: Benchmark[T] = drive(run_benchmark(runner, name, plan), runner.awaits)
    return result


async def run_benchmark(runner: Runner, name: str | None, plan: Plan) -> Benchmark[Any]:
    idle = idle_watts(runner.meter) if plan.idle else None
    await runner.warm_up()
    if plan.hold:
        turn = await held_turn(runner, plan)
    else:
        turn = await runner.turn(*plan.cut(runner), seconds=plan.seconds)
    watch = await runner.peaks() if plan.memory else None
    return summarize(runner, name, [turn], watch, idle)
