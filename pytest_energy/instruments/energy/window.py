"""The energy of code that runs once."""

from ...results.metrics import JOULES
from ...warning import CodedWarning
from ..protocol import Instrument, Observation
from . import escapes, observed
from .coarse import StepWatcher
from .idle import idle_watts, net_joules


class EnergyOfWindow(Instrument):
    """The instrument that gives the joules of a block that runs once."""

    metrics = (JOULES,)
    watches = ("window",)

    def start(self) -> None:
        setting, sensors = self.setting, self.setting.sensors
        self._idle = self._watcher = None
        if setting.idle:
            self._idle = idle_watts(sensors)
        if setting.settle:
            self._watcher = StepWatcher(sensors)
            self._watcher.settle_in()
        self._channels = sensors.fine if setting.settle else sensors.channels
        self._escapes = escapes(sensors)
        self._busy = sensors.own_share.start()
        self._start = sensors.start(self._channels, setting.quick, setting.on_tick)

    def stop(self) -> Observation:
        sensors = self.setting.sensors
        end = sensors.end(self._channels, self.setting.quick, self.setting.on_tick)
        warnings: list[CodedWarning] = []
        seconds, cpu_seconds, domains = sensors.between(self._channels, self._start, end, warnings)
        busy = sensors.own_share.since(self._busy, seconds)
        if self._watcher:
            with self._watcher:
                domains |= self._watcher.settle_out(self._start[0], end[0], warnings)
        seen = observed(sensors, domains, warnings, escapes(sensors) != self._escapes)
        seen.values["seconds"], seen.values["cpu_seconds"] = seconds, cpu_seconds
        if busy:
            seen.values["own_joules"] = sensors.own_share.joules(busy, domains)
        if self._idle is not None:
            seen.values["net_joules"] = net_joules(sensors, self._idle, domains, seconds)
        return seen
