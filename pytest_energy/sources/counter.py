"""Cumulative counters as a channel: joules between two marks, or from step to step."""

import contextlib
from collections.abc import Sequence
from itertools import pairwise

from ..errors import SourceError
from ..runtime.clock import Clock
from ..runtime.system import math, thread, time
from ..text.units import format_seconds
from ..warning import CodedWarning
from .channel import Channel
from .crosscheck import LOOK_SECONDS, PowerSum, second_opinion
from .kinds import highest_watts
from .odometer import UNREAD, Odometer, Position
from .protocol import Domain, KnowsPower, Reading, Source
from .steps import SensorStep, StepLog

CounterMark = tuple[dict[str, Position], PowerSum | None]

_FINE_LOOK_SECONDS, _COARSE_LOOK_SECONDS = 0.25, 1.0
_STUCK_SECONDS, _STILL_SECONDS = 0.25, 0.05
"""A busy machine can hold up whatever copies a counter into a virtual one, but not this long."""


class Counter(Channel[CounterMark]):
    """The channel of a source whose samples are cumulative joules."""

    source: Source

    def __init__(self, source: Source, domains: Sequence[Domain], clock: Clock) -> None:
        super().__init__(source.name, domains)
        self.source = source
        self._clock, self._lock = clock, thread.RLock()
        self._odometers = {domain.name: Odometer(domain, clock.now()) for domain in domains}
        self._unread = dict.fromkeys(self._odometers, UNREAD)
        self._fault = "the counter could not be read"
        self._latest, self._read_at = self._unread, -math.inf
        wraps = min((d.wrap_joules or math.inf) / highest_watts(d) for d in domains)
        usual = _COARSE_LOOK_SECONDS if self.coarse else _FINE_LOOK_SECONDS
        self.look_seconds = self._reread_seconds = min(usual, max(0.02, wraps / 2))
        self._power: PowerSum | None = None
        self._power_at_last_read: PowerSum | None = None
        self._failed_before = False
        if isinstance(source, KnowsPower) and self.coarse and len(domains) == 1:
            self._power = PowerSum(clock.now(), None)
            self.look_seconds = LOOK_SECONDS

    def mark(self, quick: bool = False) -> CounterMark:
        if not self.coarse:
            return self._read()
        # One read of a GPU's counter burns milliseconds of CPU time.
        if quick and self._clock.now() - self._read_at <= self.resolution_seconds:
            return self._latest, self._sample_power()
        before, mark = time.thread_time(), self._read()
        self._clock.charge(before)
        return mark

    def look(self) -> None:
        if self._clock.now() - self._read_at > 0.9 * self._reread_seconds:
            self._read()
        else:
            self._sample_power()

    def positions(self) -> dict[str, float]:
        """One that wraps is a device's own. Any other may have begun when it was opened."""
        wrapping = (self._odometers[d.name] for d in self.domains if d.wrap_joules)
        return dict(filter(None, (odometer.unwrapped for odometer in wrapping)))

    def samples(self) -> list[tuple[str, float | None, float | None]]:
        """The source's own values, for another process to count with."""
        with self._lock:
            return [(name, value, None) for name, value, _ in self.source.read()]

    def _sample_power(self) -> PowerSum | None:
        with self._lock:
            if self._power:
                watts = None
                with contextlib.suppress(SourceError, OSError):
                    watts = self.source.watts()  # type: ignore[attr-defined]
                most = highest_watts(self.domains[0])
                self._power = self._power.extended(self._clock.now(), watts, most)
            return self._power

    def _read(self) -> CounterMark:
        seen = self._unread.copy()
        with self._lock:
            self._read_at = now = self._clock.now()
            try:
                for name, value, _ in self.source.read():
                    if value is not None and value == value:
                        seen[name] = self._odometers[name].take(value, now)
            except Exception as error:
                self._fault = str(error) or repr(error)
            if self._power:
                self._fall_back_on_power(seen, now)
            if UNREAD in seen.values():
                seen |= {n: self._odometers[n].miss(now) for n in seen if seen[n] is UNREAD}
            self._latest = seen
            return seen, self._power

    def _fall_back_on_power(self, seen: dict[str, Position], now: float) -> None:
        """Count the power since the last read, if the counter failed then or now."""
        before, power, name = self._power_at_last_read, self._sample_power(), self.domains[0].name
        assert power
        failed = seen[name] is UNREAD
        if (failed or self._failed_before) and before and power.watts is not None:
            odometer = self._odometers[name]
            seen[name] = odometer.bridge(power.joules - before.joules, now, keep_raw=not failed)
            self._power = power._replace(stand_ins=power.stand_ins + 1)
        self._power_at_last_read, self._failed_before = self._power, failed

    def _cause(self, name: str, start: CounterMark, end: CounterMark) -> str:
        first, last = start[0][name], end[0][name]
        if first is UNREAD or last is UNREAD:
            return f"{self._fault}; `pytest-energy doctor` checks the source"
        return self._odometers[name].fault(first, last)

    def _second_opinion(self, start: CounterMark, end: CounterMark) -> list[CodedWarning]:
        name = self.domains[0].name
        if not (start[1] and end[1]) or self._cause(name, start, end):
            return []
        counted = end[0][name][0] - start[0][name][0]
        return second_opinion(self.domains[0], counted, start[1], end[1])

    def readings(
        self,
        start: CounterMark,
        end: CounterMark,
        seconds: float,
        cpu_seconds: float,
        warnings: list[CodedWarning],
    ) -> dict[str, Reading]:
        step = self.resolution_seconds
        if self.too_short(seconds):
            warnings.append(self.too_short_warning())
        found = {}
        for domain in self.domains:
            name = domain.name
            joules = end[0][name][0] - start[0][name][0]
            if cause := self._cause(name, start, end):
                found[name] = self.unknown(name, cause, warnings)
            elif start[1] and seconds < 2 * step and (watts := _mean_watts(start, end)):
                # The counter would say nothing or a whole step; the power is at least in scale.
                doubt = max(watts, (domain.max_watts or 0) - watts)
                found[name] = self.reading(watts * seconds, doubt * seconds)
            elif not joules and not domain.may_rest and self._is_stuck(name, seconds):
                found[name] = self.standing_still(domain, warnings)
            else:
                doubt = joules * step / seconds if seconds > step else joules
                found[name] = Reading(joules, doubt, "measured", self.name)
                paused = self._odometers[name].pause(start[0][name], end[0][name])
                if paused and domain.counted:
                    warnings.append(_paused_warning(name, paused))
                if start[1] and seconds >= 2 * step:
                    warnings += self._second_opinion(start, end)
        return found

    def _is_stuck(self, name: str, seconds: float) -> bool:
        """Whether a window without a step is more than one that fell between two."""
        odometer = self._odometers[name]
        if not (odometer.has_moved or self.too_short(max(seconds, odometer.still_seconds))):
            return True
        return self.coarse or odometer.still_seconds > _STUCK_SECONDS or seconds > _STILL_SECONDS

    def follow(self) -> StepLog:
        log = StepLog(self._odometers)
        asked = self._clock.now()
        first = previous = self.mark()
        gap = self.resolution_seconds / 50
        lively = [domain.name for domain in self.domains if not domain.may_rest]

        def poll() -> float:
            nonlocal asked, previous
            earliest, asked = asked, self._clock.now()
            mark = self._read()
            latest = self._clock.now()
            moved = {name for name in log.steps if mark[0][name][0] != previous[0][name][0]}
            for name, steps in log.steps.items():
                # A part that is switched off makes no steps, so it keeps time with the others.
                leaders = lively if lively and name not in lively else [name]
                if cause := self._cause(name, previous, mark) or self._cause(name, first, mark):
                    log.faults[name] = cause
                elif leaders[0] in moved:
                    steps.append(SensorStep(earliest, latest, mark[0][name][0]))
            previous, log.warnings = mark, self._second_opinion(first, mark)
            return max(gap, min(map(self._worth_asking_at, log.steps.values())) - latest)

        log.stop = self._clock.spawn(poll, gap)
        return log

    def _worth_asking_at(self, steps: "Sequence[SensorStep]") -> float:
        """Shortly before the next step is due: polling all the time would burn a core."""
        if len(steps) < 3:
            return -math.inf
        period = min(b.middle - a.middle for a, b in pairwise(steps[-4:]))
        return steps[-1].earliest + max(0.9 * period, 0.2 * self.resolution_seconds)


def _paused_warning(name: str, seconds: float) -> CodedWarning:
    text = (
        f"the counter of {name} stood still for {format_seconds(seconds)}: it is stuck, or updates "
        "far more seldom than it should, so the figure may be too low"
    )
    return CodedWarning(text, "counter-paused")


def _mean_watts(*marks: CounterMark) -> float | None:
    known = [power.watts for _, power in marks if power and power.watts is not None]
    return sum(known) / len(known) if len(known) == len(marks) else None
