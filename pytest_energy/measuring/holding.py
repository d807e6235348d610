"""Keeping a load steady for long enough that a slow logger sees it."""

import math
import time

from .plan import Plan
from .runner import Runner, Turn

_ROUNDS = 10


async def held_turn(runner: Runner, plan: Plan) -> Turn:
    """A turn of whole ticks. The load also runs a tick before and after, outside the window.

    A logger averages over its tick and has a phase of its own, so the samples on both sides of
    each end of the window must be of the load too.
    """
    tick = plan.tick
    await _run_until(runner, (math.floor(time.time() / tick) + 2) * tick, tick)
    seconds = math.ceil((plan.hold or 0) / tick - 1e-9) * tick
    calls = runner.calls_in(min(seconds / _ROUNDS, tick) / 20)
    turn = await runner.turn(1, calls, plan.cut(runner)[2], seconds, seconds / _ROUNDS)
    await _run_until(runner, time.time() + tick, tick)
    return turn


async def _run_until(runner: Runner, epoch: float, tick: float) -> None:
    while (left := epoch - time.time()) > 0:
        await runner.round(runner.calls_in(min(left / 2, tick / 20)))
