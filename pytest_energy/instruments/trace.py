"""Power and memory over time, for `measure(trace=True)`."""

from ..results.measurement import Measurement
from ..runtime.system import epoch, os
from ..sources.processes import resident_bytes
from ..sources.shared_state import this_process
from .protocol import Instrument, Observation, Setting

_MOST_SLICES, _MOST_WINDOWS = 2000, 500
_SHORTEST_SECONDS, _STEPS_IN_A_SLICE = 0.02, 3


class Tracer(Instrument):
    """The instrument that samples power and memory while a window is open."""

    watches = ("window",)

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.trace

    def start(self) -> None:
        sensors = self.setting.sensors
        self._slices: list[tuple[float, float | None, int]] = []
        """When each ended, its joules, and its memory."""
        self._windows: list[tuple[str, float, float]] = []
        self._unmarked, self._date, self._entry = 0, epoch(), resident_bytes(os.getpid())
        step = max(channel.resolution_seconds for channel in sensors.channels)
        self._seconds = max(_SHORTEST_SECONDS, _STEPS_IN_A_SLICE * step)
        self._mark = sensors.start(sensors.channels)
        self._began = self._mark[0]
        self._stop = sensors.clock.spawn(self._look, self._seconds)
        this_process().window_watchers.append(self._note)

    def _note(self, inner: Measurement) -> None:
        start, end, _ = inner.windows[0]
        if len(self._windows) < _MOST_WINDOWS:
            self._windows.append(
                (inner.name or "window", max(0, start - self._date), end - self._date)
            )
        else:
            self._unmarked += 1

    def _look(self) -> float:
        sensors, slices = self.setting.sensors, self._slices
        start, self._mark = self._mark, sensors.end(sensors.channels)
        domains = sensors.between(sensors.channels, start, self._mark, [])[2]
        joules = sensors.total({name: reading.joules for name, reading in domains.items()})
        if len(slices) == _MOST_SLICES:  # join them in pairs, and go on at half the rate
            slices[:] = [
                (b[0], None if a[1] is None or b[1] is None else a[1] + b[1], max(a[2], b[2]))
                for a, b in zip(slices[::2], slices[1::2], strict=True)
            ]
            self._seconds *= 2
        slices.append((self._mark[0] - self._began, joules, resident_bytes(os.getpid())))
        return self._seconds

    def stop(self) -> Observation:
        this_process().window_watchers.remove(self._note)
        self._stop()
        self._look()
        slices = self._slices
        # A last sliver may hold a whole step of the sensor, and would read as a spike.
        if len(slices) > 1 and slices[-1][0] - slices[-2][0] < self._seconds / 2:
            (_, first, level), (end, last, final) = slices[-2:]
            both = None if first is None or last is None else first + last
            slices[-2:] = [(end, both, max(level, final))]
        starts = [0.0, *(end for end, _, _ in slices)]
        trace = {
            "seconds": starts[1:],
            "watts": [j and j / (end - t) for t, (end, j, _) in zip(starts, slices, strict=False)],
            "memory": [level - self._entry for _, _, level in slices],
            "windows": self._windows,
            "unmarked": self._unmarked,
        }
        return Observation({"trace": trace})
