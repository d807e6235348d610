"""The machine's power at rest, and the energy above it."""

import math
from collections.abc import Mapping

from ..sources.estimate import Estimate
from ..sources.protocol import Reading
from .following import Following
from .meter import Meter

_REST_SECONDS = 0.5
_VALID_SECONDS = 60.0
_STEPS = 4


def idle_watts(meter: Meter) -> Mapping[str, float | None]:
    """Each sensor's power while this thread sleeps. The figure is reused for a minute."""
    clock = meter.clock
    if all(isinstance(channel, Estimate) for channel in meter.channels):
        return {}
    if meter.idle is None or clock.now() - meter.idle[0] > _VALID_SECONDS:
        with Following(meter) as following:
            start = meter.start(meter.fine)
            clock.sleep(_REST_SECONDS)
            # The first half may still hold the tail of whatever ran before.
            calm = start[0] + _REST_SECONDS / 2
            following.wait(_STEPS, calm)
            span = meter.between(meter.fine, start, meter.end(meter.fine), [])
        watts = {name: r.joules for name, r in following.watts(calm, math.inf, []).items()}
        for name, reading in span.domains.items():
            watts[name] = None if reading.joules is None else reading.joules / span.seconds
        meter.idle = clock.now(), watts
    return meter.idle[1]


def net_joules(
    meter: Meter, idle: Mapping[str, float | None], domains: Mapping[str, Reading], seconds: float
) -> float | None:
    """The total above idle. Noise can make it negative, which is left to be seen."""
    net: dict[str, float | None] = dict.fromkeys(domains)
    for channel in meter.channels:
        for name in (domain.name for domain in channel.domains):
            joules, watts = domains[name].joules, idle.get(name)
            if joules is not None and isinstance(channel, Estimate):
                net[name] = joules * (1 - channel.idle_watts / channel.busy_watts)
            elif joules is not None and watts is not None:
                net[name] = joules - watts * seconds
    return meter.total(net)
