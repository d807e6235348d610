"""Which calls the driver makes, in what order, and for how long."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from random import Random

from ..instruments.protocol import Turn
from ..runtime.system import epoch, math
from ..sources.ticks import tick_seconds
from .driver import Driver, Schedule

DEFAULT_SECONDS = 0.5
ROUND_SECONDS = 0.01
"""Short rounds let interleaved candidates share the machine's moods."""
WARM_UP, OWN_PASSES = Turn("warm-up", seconds=0.03), Turn("own passes", calls=3)

_FEWEST_ROUNDS, _MOST_ROUNDS, _MOST_TURNS, _HELD_ROUNDS = 5, 200, 100, 10
_FEWEST_STEPS, _MOST_EXACT_ROUNDS = 6, 20
_SHORTEST_TURN_SECONDS = 0.003
_TRIES_TO_SEE_ONE_CPU, _ONE_CPU_WITHIN, _SHARE_OF_A_TICK = 3, 0.1, 0.75
_COARSE_SECONDS = 1.45
"""A GPU's power wanders by several percent within a second; this long averages it to 2%."""


@dataclass(frozen=True)
class Plan:
    """The options of `benchmark()`."""

    min_time: float | None = None
    rounds: int | None = None
    memory: bool = True
    idle: bool = False
    hold: float | None = None
    tick: float = 1.0

    def __post_init__(self) -> None:
        if self.rounds is not None and (type(self.rounds) is not int or self.rounds < 1):
            raise ValueError(f"rounds must be a whole number of 1 or more, not {self.rounds!r}")
        for name in ("min_time", "hold", "tick"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and 0 <= value < 1e9):
                raise ValueError(f"{name} must be a number of seconds, not {value!r}")
        if not self.tick:
            raise ValueError("tick must be above zero")

    @property
    def seconds(self) -> float:
        return DEFAULT_SECONDS if self.min_time is None else self.min_time


def standard(drivers: Sequence[Driver], plan: Plan) -> Schedule:
    """Warm up, time, and then make the passes that would have disturbed the timing."""
    warm_up = replace(WARM_UP, seconds=min(WARM_UP.seconds, max(plan.seconds / 4, ROUND_SECONDS)))
    yield from ((driver, warm_up) for driver in drivers)
    if plan.hold:
        for driver in _shuffled(drivers):
            yield from _held(driver, plan.hold, plan.tick)
    elif len(drivers) == 1:
        yield drivers[0], _one_long_turn(drivers[0], plan)
    else:
        yield from interleaved(drivers, plan)
    yield from ((driver, OWN_PASSES) for driver in drivers)


def exactly(driver: Driver, warm_up: int, timed: int) -> Schedule:
    """For a test that counts its calls. The first, which has been made, is one of them."""
    warm_up, timed = (warm_up - 1, timed) if warm_up else (0, timed - 1)
    if timed:
        rounds = min(timed, _MOST_EXACT_ROUNDS)
        yield driver, Turn("warm-up", calls=0)
        if untimed := warm_up + timed % rounds:
            yield driver, Turn("unrecorded", untimed)
        yield driver, Turn("timed", timed // rounds, rounds)


def turn_seconds(driver: Driver) -> float:
    """The shortest turn that the sensors can tell from another. Short ones share more noise."""
    fine = driver.setting.sensors.fine
    return max([_SHORTEST_TURN_SECONDS, *(channel.shortest_round_seconds for channel in fine)])


def fit_turns(driver: Driver) -> Generator[tuple[Driver, Turn], None, float]:
    """Find how long a turn beside a twin should be. That may take a few rounds.

    A clock that ticks sees threads and sleep only over several ticks. But a host's speed wanders in
    that time, so code that keeps just one CPU busy gets turns of under a tick.
    """
    usual = turn_seconds(driver)
    for _ in range(_TRIES_TO_SEE_ONE_CPU if driver.setting.sensors.counts_ticks else 0):
        yield driver, Turn("timed", driver.calls_in(usual))
        done = driver.turns[-1][1][0]
        if abs((done.totals.get("cpu_seconds") or 0) / done.seconds - 1) < _ONE_CPU_WITHIN:
            return _SHARE_OF_A_TICK * tick_seconds()
    return usual


def _least_round_seconds(driver: Driver) -> float:
    """Where a sensor or the CPU's clock is too slow for ordinary rounds, they grow to fit it."""
    return turn_seconds(driver) if turn_seconds(driver) > ROUND_SECONDS else 0.0


def _shuffled(drivers: Sequence[Driver]) -> list[Driver]:
    return Random().sample(drivers, len(drivers))  # the user's random stream is left alone


def _coarse_steps(driver: Driver) -> tuple[int, float]:
    """How many steps of the slowest sensor a long turn spans, and the seconds of one."""
    step = max((channel.resolution_seconds for channel in driver.setting.sensors.coarse), default=0)
    return (max(_FEWEST_STEPS, round(_COARSE_SECONDS / step)) if step else 0), step


def _one_long_turn(driver: Driver, plan: Plan) -> Turn:
    steps, step = _coarse_steps(driver)
    seconds = max(plan.seconds, 0.8 * steps * step)
    # Each round ends by draining the GPU's queue, so with one there should be few.
    least = _least_round_seconds(driver)
    shortest = max(driver.call_seconds, least, max(step, 0.1) if step else ROUND_SECONDS)
    rounds = plan.rounds or min(_MOST_ROUNDS, max(_FEWEST_ROUNDS, int(seconds / shortest)))
    calls = max(1, math.ceil(max(least, seconds / rounds) / driver.call_seconds - 0.25))
    return Turn("timed", calls, rounds, plan.seconds, steps)


def interleaved(drivers: Sequence[Driver], plan: Plan) -> Schedule:
    """Short turns in random order, so that all meet the same noise."""
    least = _least_round_seconds(drivers[0])
    longest = max(ROUND_SECONDS, least, *(driver.call_seconds for driver in drivers))
    fitting = 0 if drivers[0].setting.sensors.coarse else int(plan.seconds / longest)
    count = plan.rounds or min(_MOST_TURNS, max(_FEWEST_ROUNDS, fitting))
    for _ in range(count):
        for driver in _shuffled(drivers):
            yield driver, Turn("timed", driver.calls_in(max(least, plan.seconds / count)))


def _held(driver: Driver, hold: float, tick: float) -> Schedule:
    """Whole ticks of a slow logger. The load also runs a tick before and after, unrecorded.

    A logger averages over its tick and has a phase of its own, so the samples on both sides of
    each end of the window must be of the load too.
    """

    def keep_up_until(moment: float) -> Schedule:
        while (left := moment - epoch()) > 0:
            yield driver, Turn("unrecorded", driver.calls_in(min(left / 2, tick / 20)))

    seconds = math.ceil(hold / tick - 1e-9) * tick
    each = seconds / _HELD_ROUNDS
    calls, steps = driver.calls_in(min(each, tick) / 20), _coarse_steps(driver)[0]
    yield from keep_up_until((math.floor(epoch() / tick) + 2) * tick)
    yield driver, Turn("timed", calls, 1, seconds, steps, longest_round=each)
    yield from keep_up_until(epoch() + tick)
