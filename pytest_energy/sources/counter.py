"""Cumulative counters: wraps, resets and coarse steps, for every source that has one."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from ..clock import Clock
from ..system import math, thread, time
from ..warning import CodedWarning
from .channel import Channel, standing_still
from .protocol import Domain, KnowsPower, Reading, Source

if TYPE_CHECKING:
    from .steps import SensorStep, StepLog

CounterMark = tuple[dict[str, float], dict[str, int], float | None]
"""Joules so far (NaN if unread), the number of breaks so far, and the present power if known."""

_HIGHEST_WATTS = 2000


def advance(before: float, now: float, wrap: float | None) -> float | None:
    """How far a counter has moved, or None if it went down and its range is not known."""
    if now >= before:
        return now - before
    return now + wrap - before if wrap and wrap >= before else None


class Counter(Channel[CounterMark]):
    source: Source

    def __init__(self, source: Source, domains: Sequence[Domain], clock: Clock) -> None:
        super().__init__(source.name, domains)
        self.source = source
        self._clock = clock
        self._lock = thread.RLock()
        self._wraps = {domain.name: domain.wrap_joules for domain in domains}
        self._raw: dict[str, float] = {}
        self._joules = dict.fromkeys(self._wraps, 0.0)
        self._unread = dict.fromkeys(self._wraps, math.nan)
        self._breaks = dict.fromkeys(self._wraps, 0)
        self._fault = "the counter could not be read"
        self._power = source if isinstance(source, KnowsPower) else None
        self._latest: CounterMark = (self._unread, self._breaks, None)
        self._latest_time = -math.inf
        self._failing_since: float | None = None
        self._wrap_seconds = min(w or math.inf for w in self._wraps.values()) / _HIGHEST_WATTS
        if self._wrap_seconds < math.inf:
            self.reread_seconds = min(0.25, max(0.02, self._wrap_seconds))

    def mark(self, quick: bool = False) -> CounterMark:
        return self._coarse_mark(quick) if self.coarse else self._read()

    def samples(self) -> list[tuple[str, float | None, float | None]]:
        """The source's own values, for another process to count with."""
        with self._lock:
            return [(name, value, None) for name, value, _ in self.source.read()]

    def _read(self) -> CounterMark:
        seen = self._unread.copy()
        with self._lock:
            raw, joules = self._raw, self._joules
            try:
                for name, value, _ in self.source.read():
                    if value is None or value != value:
                        continue
                    before = raw.get(name, value)
                    if value >= before:
                        joules[name] += value - before
                    elif (moved := advance(before, value, self._wraps[name])) is None:
                        # Marks share this dict, so it is replaced and never changed.
                        self._breaks = {**self._breaks, name: self._breaks[name] + 1}
                    else:
                        joules[name] += moved
                    raw[name] = value
                    seen[name] = joules[name]
            except Exception as error:
                self._fault = str(error) or repr(error)
                self._failing_since = self._failing_since or self._clock.now()
                if self._clock.now() - self._failing_since > self._wrap_seconds:
                    self._breaks = {name: count + 1 for name, count in self._breaks.items()}
            else:
                self._failing_since = None
            return seen, self._breaks, None

    def _coarse_mark(self, quick: bool) -> CounterMark:
        now = self._clock.now()
        # One read of a GPU's counter burns milliseconds of CPU time.
        if not quick or now - self._latest_time > self.resolution_seconds:
            before = time.thread_time()
            self._latest, self._latest_time = self._read(), now
            self._clock.charge(before)
        return self._latest[0], self._latest[1], self._power.watts() if self._power else None

    def _cause(self, name: str, start: CounterMark, end: CounterMark) -> str:
        if start[1][name] != end[1][name]:
            return (
                "its counter was reset, was unreadable for long enough to wrap, or has a range "
                "that cannot be read (for RAPL, make max_energy_range_uj readable)"
            )
        if math.isnan(end[0][name] - start[0][name]):
            return f"{self._fault}; `pytest-energy doctor` checks the source"
        return ""

    def readings(
        self,
        start: CounterMark,
        end: CounterMark,
        seconds: float,
        cpu_seconds: float,
        warnings: list[CodedWarning],
    ) -> dict[str, Reading]:
        step = self.resolution_seconds
        short = self.too_short(seconds)
        if short:
            warnings.append(self.too_short_warning())
        found = {}
        for domain in self.domains:
            name = domain.name
            joules = end[0][name] - start[0][name]
            if joules != joules or start[1][name] != end[1][name]:
                found[name] = self.unknown(name, self._cause(name, start, end), warnings)
            elif seconds < 2 * step and start[2] is not None and end[2] is not None:
                # The counter would say nothing or a whole step; the power is at least in scale.
                watts = (start[2] + end[2]) / 2
                doubt = max(watts, (domain.max_watts or 0) - watts)
                found[name] = self.reading(watts * seconds, doubt * seconds)
            elif self.coarse and not joules:
                found[name] = self.unknown(name, "its counter did not move", warnings)
            else:
                if not joules and not short and domain.counted:
                    warnings.append(standing_still(name))
                doubt = joules * step / seconds if seconds > step else joules
                found[name] = Reading(joules, doubt, "measured", self.name)
        return found

    def follow(self) -> "StepLog":
        from .steps import SensorStep, StepLog

        log = StepLog(self._wraps)
        asked = self._clock.now()
        previous = self.mark()
        gap = self.resolution_seconds / 50

        def poll() -> float:
            nonlocal asked, previous
            earliest, asked = asked, self._clock.now()
            mark = self._read()
            latest = self._clock.now()
            for name, steps in log.steps.items():
                if cause := self._cause(name, previous, mark):
                    log.faults[name] = cause
                elif mark[0][name] != previous[0][name]:
                    steps.append(SensorStep(earliest, latest, mark[0][name]))
            previous = mark
            return max(gap, min(map(self._worth_asking_at, log.steps.values())) - latest)

        log.stop = self._clock.spawn(poll, gap)
        return log

    @staticmethod
    def _worth_asking_at(steps: "Sequence[SensorStep]") -> float:
        """Shortly before the next step is due: polling all the time would burn a core."""
        if len(steps) < 3:
            return -math.inf
        period = min(b.middle - a.middle for a, b in pairwise(steps[-4:]))
        return steps[-1].earliest + 0.9 * period
