"""Splitting a process's whole cost among named activities, at a few microseconds a switch."""

from collections import defaultdict
from dataclasses import dataclass

from ..runtime.system import time
from ..sources.sensors import Mark, Sensors


@dataclass
class Cost:
    """The time and the energy that one account has used."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    joules: float = 0.0
    """As far as sensors show it that are quick enough to be read at every switch."""


class Ledger:
    """Each moment is charged to the activity that was entered last, so nothing counts twice."""

    def __init__(
        self, sensors: Sensors, outermost: str, read_sensors: bool, children: bool = True
    ) -> None:
        """To count the CPU time of `children` too doubles the cost of a switch."""
        self._cpu_seconds = sensors.cpu.seconds if children else time.process_time
        self._sensors, self._channels = sensors, sensors.fine if read_sensors else []
        self._open = [outermost]
        self._mark = self._take_mark()
        self.costs: dict[str, Cost] = defaultdict(Cost)

    def _take_mark(self) -> Mark:
        states = [channel.mark(True) for channel in self._channels]
        return self._sensors.clock.now(), self._cpu_seconds(), states

    def settle(self) -> None:
        """Charge what has passed since the last switch."""
        sensors, cost = self._sensors, self.costs[self._open[-1]]
        start, self._mark = self._mark, self._take_mark()
        cost.seconds += self._mark[0] - start[0]
        cost.cpu_seconds += max(0.0, self._mark[1] - start[1])
        if self._channels:
            domains = sensors.between(self._channels, start, self._mark, [])[2]
            cost.joules += sum(r.joules or 0 for n, r in domains.items() if n in sensors.counted)

    def enter(self, activity: str) -> None:
        self.settle()
        self._open.append(activity)

    def leave(self, activity: str) -> None:
        if activity in self._open[1:]:
            self.settle()
            self._open.remove(activity)
