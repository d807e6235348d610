"""Sensors that update seldom, such as a GPU's, are watched from step to step."""

from typing import Any

from ...runtime.system import math
from ...sources.channel import Channel
from ...sources.protocol import Reading
from ...sources.sensors import Sensors
from ...sources.steps import SensorStep, StepLog, fitted_times, mean_watts
from ...warning import CodedWarning

Warnings = list[CodedWarning]

_IDLE_STEPS = 4
_TAIL_SECONDS = 0.25
"""A GPU's power stays up for a moment after its last kernel."""


class StepWatcher:
    """Notes each step of each coarse sensor, from when it is made until its with block ends."""

    def __init__(self, sensors: Sensors) -> None:
        self._clock = sensors.clock
        self._logs = {channel: channel.follow() for channel in sensors.coarse}

    def __enter__(self) -> "StepWatcher":
        return self

    def __exit__(self, *exception: object) -> None:
        for log in self._logs.values():
            log.stop()

    def has(self, steps: int, after: float) -> bool:
        """Whether each sensor has made that many steps, or is broken, or is long overdue."""
        waited = self._clock.now() - after
        return all(
            log.count(after) >= steps + channel.lag
            or waited > 2 + (2 * steps + 2) * channel.resolution_seconds
            for channel, log in self._logs.items()
        )

    def wait(self, steps: int, after: float) -> None:
        while not self.has(steps, after):
            self._clock.sleep(0.002)

    def watts(self, after: float, before: float, warnings: Warnings) -> dict[str, Reading]:
        """Each domain's mean power between two moments, as the energy of one second."""
        found = {}
        for channel, log in self._logs.items():
            warnings += log.warnings
            for domain in channel.domains:
                steps = log.steps[name := domain.name]
                inside = [s for s in steps if s.earliest >= after and s.latest <= before]
                del inside[: channel.lag]
                if name in log.faults or len(inside) < 2:
                    found[name] = _unknown(channel, log, name, warnings)
                elif inside[0].joules == inside[-1].joules and not domain.may_rest:
                    found[name] = channel.standing_still(domain, warnings)
                else:
                    found[name] = channel.reading(*mean_watts(inside))
        return found

    def settle_in(self) -> None:
        """Learn the idle power, and return just after a step."""
        self.wait(_IDLE_STEPS, self._clock.now())

    def settle_out(self, start: float, end: float, warnings: Warnings) -> dict[str, Reading]:
        """The energy from the step before `start` to one well after `end`, less idle padding."""
        self.wait(1, end + _TAIL_SECONDS)
        found = {}
        for channel, log in self._logs.items():
            warnings += log.warnings
            for domain in channel.domains:
                steps = list(log.steps[name := domain.name])
                idle = [step for step in steps if step.latest <= start]
                if name in log.faults or len(idle) < 2 or steps[-1].earliest < end:
                    found[name] = _unknown(channel, log, name, warnings)
                elif steps[0].joules == steps[-1].joules and not domain.may_rest:
                    found[name] = channel.standing_still(domain, warnings)
                else:
                    found[name] = channel.reading(*_burst(steps, len(idle), end - start))
        return found


def _unknown(channel: Channel[Any], log: StepLog, name: str, warnings: Warnings) -> Reading:
    return channel.unknown(name, log.faults.get(name, "its sensor stopped updating"), warnings)


def _burst(steps: list[SensorStep], idle_count: int, seconds: float) -> tuple[float, float]:
    times = fitted_times(steps)
    # The first idle steps may still hold the tail of whatever ran before.
    first, last = max(0, idle_count - 3), idle_count - 1
    idle_watts = (steps[last].joules - steps[first].joules) / (times[last] - times[first])
    idle_doubt = mean_watts(steps[:idle_count])[1]
    padding = times[-1] - times[last] - seconds
    joules = steps[-1].joules - steps[last].joules - idle_watts * padding
    timing = idle_watts * (steps[-1].latest - steps[-1].earliest) / 2
    return max(0.0, joules), math.hypot(idle_doubt * padding, timing)
