"""How long a benchmark runs, and how that time is cut into rounds."""

import math
from dataclasses import dataclass

from .runner import Runner

DEFAULT_SECONDS = 0.5
ROUND_SECONDS = 0.01
"""Short rounds let interleaved candidates share the machine's moods."""
STEPS_IN_A_TURN = 4
"""The fewest steps of a coarse sensor that give a usable figure."""

_FEWEST_ROUNDS = 5
_MOST_ROUNDS = 200
_FOLLOW_SECONDS = 1.45
"""A GPU's power wanders by several percent within a second; this long averages it to 2%."""


@dataclass(frozen=True)
class Plan:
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
            seconds = getattr(self, name)
            if seconds is not None and not (
                isinstance(seconds, int | float) and 0 <= seconds < 1e9
            ):
                raise ValueError(f"{name} must be a number of seconds, not {seconds!r}")
        if not self.tick:
            raise ValueError("tick must be above zero")

    @property
    def seconds(self) -> float:
        return DEFAULT_SECONDS if self.min_time is None else self.min_time

    def cut(self, runner: Runner) -> tuple[int, int, int]:
        """Rounds, calls in each, and the steps to wait for on coarse sensors."""
        seconds, shortest, steps = self.seconds, ROUND_SECONDS, 0
        if step := max((c.resolution_seconds for c in runner.meter.coarse), default=0):
            steps = max(STEPS_IN_A_TURN + 2, round(_FOLLOW_SECONDS / step))
            # Each round ends by draining the GPU's queue, so there should be few.
            seconds, shortest = max(seconds, 0.8 * steps * step), max(step, 0.1)
        rounds = self.rounds or min(
            _MOST_ROUNDS, max(_FEWEST_ROUNDS, int(seconds / max(shortest, runner.call_seconds)))
        )
        return rounds, max(1, math.ceil(seconds / rounds / runner.call_seconds - 0.25)), steps
