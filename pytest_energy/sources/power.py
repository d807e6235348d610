"""Power samples integrated to joules, for every source that reports watts."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile

from .. import stats
from ..errors import SourceError
from ..runtime.clock import Clock
from ..runtime.system import epoch, math, thread
from ..text.units import format_seconds
from ..warning import CodedWarning
from .channel import Channel
from .kinds import WHOLE_MACHINE, highest_watts
from .odometer import patience_seconds
from .protocol import Domain, Reading, Source
from .steps import SensorStep, StepLog

_MISSED_SAMPLES = 4
_SHORTEST_SILENCE_SECONDS = 1.0
_FIRST_SAMPLE_SECONDS = 5.0
_CHANGES_TO_LEARN, _SLOWEST_UPDATE_SECONDS = 4, 30.0


@dataclass
class _Point:
    """A moment on a domain's energy curve. One after the last sample is refined by the next."""

    time: float
    joules: float
    watts: float
    breaks: int


class _Curve:
    """One domain's integral. It keeps no samples, so a window can be of any length."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self.changed_at: deque[float] = deque(maxlen=16)
        self.last: _Point | None = None
        self.breaks = 0
        self.dropped = 0
        self._zero_since: float | None = None
        self.provisional: list[_Point] = []

    def is_repeat(self, when: float, watts: float) -> bool:
        """Whether the device has only given its last value again, with no update due yet."""
        if not (self.domain.repeats and self.last):
            return False
        if watts != self.last.watts:
            self.changed_at.append(when)
            return False
        return when - self.last.time < 1.2 * self.update_seconds()

    def update_seconds(self) -> float:
        """A steady load hides updates, so go by the two changes that were closest. 0 if unknown."""
        if len(self.changed_at) < _CHANGES_TO_LEARN:
            return 0.0
        seconds = min(_SLOWEST_UPDATE_SECONDS, *(b - a for a, b in pairwise(self.changed_at)))
        return seconds if seconds > 1.5 * self.domain.resolution_seconds else 0.0

    def seconds_at_zero(self, when: float, watts: float) -> float:
        """For how long a device that never rests has read nothing, up to this sample."""
        if watts or self.domain.may_rest:
            self._zero_since = None
        elif self._zero_since is None:
            self._zero_since = when
        return 0.0 if self._zero_since is None else when - self._zero_since

    def cut(self) -> None:
        self.last = None
        self.breaks += 1
        self.provisional.clear()

    def add(self, when: float, watts: float) -> _Point:
        last, joules = self.last, 0.0
        if last is not None:
            slope = (watts - last.watts) / (when - last.time)
            for point in self.provisional:
                reach = min(point.time, when) - last.time
                point.watts = last.watts + slope * reach
                point.joules = last.joules + (last.watts + point.watts) / 2 * reach
                point.joules += watts * max(0.0, point.time - when)
            self.provisional = [point for point in self.provisional if point.time > when]
            joules = last.joules + (last.watts + watts) / 2 * (when - last.time)
        self.last = _Point(when, joules, watts, self.breaks)
        return self.last

    def point(self, when: float) -> _Point | None:
        last = self.last
        if last is None:
            return None
        point = _Point(when, last.joules + last.watts * (when - last.time), last.watts, self.breaks)
        self.provisional.append(point)
        return point


PowerMark = dict[str, tuple[_Point | None, int]]


class Power(Channel[PowerMark]):
    """The channel of a source whose samples are watts, which it integrates."""

    source: Source

    def __init__(self, source: Source, domains: Sequence[Domain], clock: Clock) -> None:
        super().__init__(source.name, domains)
        self.source = source
        self.coarse = True
        # A wall meter averages since its last sample, behind a power supply that smooths too.
        self.lag = int(any(domain.name in WHOLE_MACHINE for domain in domains))
        self._clock = clock
        self._lock, self._users_lock = thread.RLock(), thread.RLock()
        self._curves = {domain.name: _Curve(domain) for domain in domains}
        self._intervals: deque[float] = deque(maxlen=15)
        self._logs: list[StepLog] = []
        self._fault = "no valid sample arrived"
        self._recent: deque[tuple[str, float | None, float]] = deque(maxlen=1000)
        pauses = [
            d.resolution_seconds if d.poll_seconds is None else d.poll_seconds for d in domains
        ]
        self._pause = max(min(pauses), 0.001)
        self._patience = _FIRST_SAMPLE_SECONDS + 2 * self.resolution_seconds
        if not self._start_polling():
            self.close()
            raise SourceError(f"{self.name}: in {format_seconds(self._patience)}, {self._fault}")

    def _start_polling(self) -> bool:
        """Wait for a first sample of each domain, and tell whether it came."""
        self._stop, self._resting = self._clock.spawn(self._poll), False
        deadline = self._clock.now() + self._patience
        while any(curve.last is None for curve in self._curves.values()):
            if self._clock.now() > deadline:
                return False
            self._clock.sleep(0.002)
        return True

    def hold(self) -> None:
        with self._users_lock:
            super().hold()
            if self._resting:
                self._start_polling()

    def release(self) -> None:
        with self._users_lock:
            super().release()
            if self.rests_unused and not self.users:
                self._stop()
                self._resting = True
                for curve in self._curves.values():
                    curve.cut()

    def _poll(self) -> float:
        asked = self._clock.now()
        try:
            samples = list(self.source.read())
        except Exception as error:
            with self._lock:
                for name in self._curves:
                    self._cut(name, str(error) or repr(error))
            return 0.25
        now = self._clock.now()
        with self._lock:
            for sample in samples:
                self._take(sample, now)
            for name in self._curves:
                self._cut_if_silent(name, asked)
        return max(0.0, asked + self._pause - now)

    def _cut(self, name: str, cause: str) -> None:
        self._fault = cause
        self._curves[name].cut()
        for log in self._logs:
            log.faults[name] = cause

    def _silence_limit(self) -> float:
        step = max(self.resolution_seconds, *(c.update_seconds() for c in self._curves.values()))
        return max(_SHORTEST_SILENCE_SECONDS, _MISSED_SAMPLES * step)

    def _is_silent(self, name: str, now: float) -> bool:
        last = self._curves[name].last
        return last is not None and now - last.time > self._silence_limit()

    def _cut_if_silent(self, name: str, now: float) -> None:
        if self._is_silent(name, now):
            limit = format_seconds(self._silence_limit())
            self._cut(name, f"no valid sample arrived for over {limit}")

    def _take(self, sample: tuple[str, float | None, float | None], now: float) -> None:
        name, watts, stamp = sample
        curve = self._curves[name]
        if watts is None or not 0 <= watts <= highest_watts(curve.domain):
            curve.dropped += 1
            return
        when = now if stamp is None else now + stamp - epoch()
        if curve.last is not None:
            if when <= curve.last.time or curve.is_repeat(when, watts):
                return
            self._intervals.append(when - curve.last.time)
            if len(self._intervals) >= 3:
                self.resolution_seconds = max(stats.median(self._intervals), curve.update_seconds())
        self._cut_if_silent(name, when)
        if curve.seconds_at_zero(when, watts) > patience_seconds(self.resolution_seconds):
            self._cut(name, "its power reads zero")
        point = curve.add(when, watts)
        self._recent.append((name, watts, epoch() if stamp is None else stamp))
        for log in self._logs:
            log.steps[name].append(SensorStep(when, when, point.joules))

    def samples_since(self, moment: float) -> list[tuple[str, float | None, float]]:
        """Recent samples, for another process to integrate."""
        with self._lock:
            if any(curve.last is None for curve in self._curves.values()):
                raise SourceError(self._fault)
            return list(takewhile(lambda sample: sample[2] > moment, reversed(self._recent)))[::-1]

    def mark(self, quick: bool = False) -> PowerMark:
        if any(self._is_silent(name, self._clock.now()) for name in self._curves):
            # A call that held the GIL may have left samples waiting, which the poller now takes.
            self._clock.sleep(min(0.15, self._pause + 0.05))
        now = self._clock.now()
        with self._lock:
            for name in self._curves:
                self._cut_if_silent(name, now)
            return {name: (curve.point(now), curve.dropped) for name, curve in self._curves.items()}

    def readings(
        self,
        start: PowerMark,
        end: PowerMark,
        seconds: float,
        cpu_seconds: float,
        warnings: list[CodedWarning],
    ) -> dict[str, Reading]:
        if self.too_short(seconds):
            warnings.append(self.too_short_warning())
        found = {}
        for name, curve in self._curves.items():
            (first, dropped_before), (last, dropped) = start[name], end[name]
            if dropped > dropped_before:
                lost = f"{dropped - dropped_before} incomplete or invalid samples"
                warnings.append(CodedWarning(f"{self.name} dropped {lost}", "samples-dropped"))
            if first is None or last is None or first.breaks != last.breaks:
                found[name] = self.unknown(name, f"{self._fault}; check the connection", warnings)
                continue
            with self._lock:
                joules = max(0.0, last.joules - first.joules)
            # The marks lie microseconds outside the window, which matters for the shortest.
            watts = joules / (last.time - first.time) if last.time > first.time else last.watts
            if not (watts or curve.domain.may_rest):
                found[name] = self.standing_still(curve.domain, warnings)
                continue
            # What the power did between two samples at either end is not known.
            unseen = min(seconds, self.resolution_seconds) * max(first.watts, last.watts, watts)
            found[name] = self.reading(watts * seconds, unseen / math.sqrt(2))
        return found

    def follow(self) -> StepLog:
        log = StepLog(self._curves)
        with self._lock:
            log.faults = {n: self._fault for n, curve in self._curves.items() if not curve.last}
            self._logs = [*self._logs, log]

        def stop() -> None:
            with self._lock:
                self._logs = [other for other in self._logs if other is not log]

        log.stop = stop
        return log

    def close(self) -> None:
        self._stop()
        super().close()
