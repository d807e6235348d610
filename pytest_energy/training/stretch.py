"""`Stretch`: the sensors from one moment on, read as often as wanted without ending it."""

import weakref

from ..instruments.energy import escapes, observed
from ..runtime.system import epoch
from ..sources.sensors import Mark, Sensors
from ..sources.shared_state import this_process
from ..warning import CodedWarning
from .coverage import TIME
from .totals import Totals


def positions(sensors: Sensors) -> dict[str, float]:
    """Where each axis of a `Coverage` stood when the sensors were last read."""
    found = {name: at for channel in sensors.channels for name, at in channel.positions().items()}
    return found | {TIME: epoch()}


class Stretch:
    """A time that begins when this is made. The sensors stay open for as long as it lives."""

    def __init__(self, sensors: Sensors, *, idle: bool = False) -> None:
        """One that is `idle` may have no window in it, so `close_sources()` ends it."""
        sensors.hold()
        self.sensors, self.release = sensors, weakref.finalize(self, sensors.release)
        if idle:
            this_process().idle_holders.add(self)
        self._escapes = escapes(sensors)
        self._start = sensors.start(sensors.channels, True)
        self.began = positions(sensors)

    def until(self, end: Mark, name: str) -> Totals:
        sensors, warnings = self.sensors, list[CodedWarning]()
        seconds, cpu_seconds, domains = sensors.between(
            sensors.channels, self._start, end, warnings
        )
        seen = observed(sensors, domains, warnings, escapes(sensors) != self._escapes)
        return Totals(
            name,
            1,
            joules=seen.values["joules"],
            seconds=seconds,
            provenance=sensors.provenance,
            own_joules=None,
            cpu_seconds=cpu_seconds,
            uncertainty=seen.values.get("uncertainty") or 0.0,
            domains=domains,
            span=(self.began[TIME], self.began[TIME] + seconds),
            warnings={each.code: str(each) for each in seen.warnings if each.code != "too-short"},
            unseen=frozenset(seen.unseen),
        )
