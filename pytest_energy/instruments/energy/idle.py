"""The machine's power at rest, and the energy above it."""

from collections.abc import Mapping

from ...runtime.system import math
from ...sources.estimate import Estimate
from ...sources.protocol import Reading
from ...sources.sensors import Sensors
from .coarse import StepWatcher

_REST_SECONDS = 0.5
_VALID_SECONDS = 60.0
_STEPS = 4


def idle_watts(sensors: Sensors) -> Mapping[str, float | None]:
    """Each sensor's power while this thread sleeps. The figure is reused for a minute."""
    clock = sensors.clock
    if all(channel.provenance == "estimated" for channel in sensors.channels):
        return {}
    if sensors.idle is None or clock.now() - sensors.idle[0] > _VALID_SECONDS:
        with StepWatcher(sensors) as watcher:
            start = sensors.start(sensors.fine)
            clock.sleep(_REST_SECONDS)
            # The first half may still hold the tail of whatever ran before.
            calm = start[0] + _REST_SECONDS / 2
            watcher.wait(_STEPS, calm)
            end = sensors.end(sensors.fine)
        seconds, _, domains = sensors.between(sensors.fine, start, end, [])
        watts = {name: r.joules for name, r in watcher.watts(calm, math.inf, []).items()}
        for name, reading in domains.items():
            watts[name] = None if reading.joules is None else reading.joules / seconds
        sensors.idle = clock.now(), watts
    return sensors.idle[1]


def net_joules(
    sensors: Sensors,
    idle: Mapping[str, float | None],
    domains: Mapping[str, Reading],
    seconds: float,
) -> float | None:
    """The total above idle. Noise can make it negative, which is left to be seen."""
    net: dict[str, float | None] = dict.fromkeys(domains)
    for channel in sensors.channels:
        for name in (domain.name for domain in channel.domains):
            joules, watts = domains[name].joules, idle.get(name)
            if joules is not None and isinstance(channel, Estimate):
                net[name] = channel.above_idle(joules, seconds)
            elif joules is not None and watts is not None:
                net[name] = joules - watts * seconds
    return sensors.total(net)
