"""A set of open sources, read together and added up without counting anything twice."""

import atexit
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..clock import Clock, Ticker, after_fork
from ..errors import SourceError, SourceMissing
from ..sources.channel import Channel
from ..sources.estimate import Estimate
from ..sources.processes import cpu_seconds
from ..sources.protocol import KnowsMemory, Provenance, Reading, Source
from ..sources.registry import open_channels

Mark = tuple[float, float, tuple[Any, ...]]
"""The clock, the CPU time, and each channel's state."""


class Span(NamedTuple):
    seconds: float
    cpu_seconds: float
    domains: dict[str, Reading]


class Meter:
    def __init__(
        self, channels: Sequence[Channel[Any]], clock: Clock, notes: Sequence[str] = ()
    ) -> None:
        # Slow reads go first at the start and last at the end, outside the quick ones.
        self.channels = sorted(channels, key=lambda channel: not channel.coarse)
        self.clock = clock
        self.notes = tuple(notes)
        """Warnings that hold for every figure."""
        self.coarse = [channel for channel in self.channels if channel.coarse]
        self.fine = [channel for channel in self.channels if not channel.coarse]
        sources: list[object] = [channel.source for channel in channels]
        self.gpus = [source for source in sources if isinstance(source, KnowsMemory)]
        self.counted = _counted(channels)
        kinds = {c.provenance for c in channels for d in c.domains if d.name in self.counted}
        self.provenance: Provenance = kinds.pop() if len(kinds) == 1 else "mixed"
        self._wrapping = [channel for channel in channels if channel.keep_seconds]
        self._keep_seconds = min((c.keep_seconds or 0 for c in self._wrapping), default=0)
        self.keeper = Ticker(clock, self._keep, self._keep_seconds) if self._wrapping else None
        self.idle: tuple[float, dict[str, float | None]] | None = None
        """When the idle power was last measured, and the watts of each domain."""

    def _keep(self) -> float:
        for channel in self._wrapping:
            channel.mark()
        return self._keep_seconds

    def start(self, channels: Sequence[Channel[Any]], frugal: bool = False) -> Mark:
        states = tuple([channel.mark(frugal) for channel in channels])
        cpu = cpu_seconds()
        return self.clock.now(), cpu, states

    def end(self, channels: Sequence[Channel[Any]], frugal: bool = False) -> Mark:
        now, cpu = self.clock.now(), cpu_seconds()
        return now, cpu, tuple([channel.mark(frugal) for channel in channels[::-1]])[::-1]

    @staticmethod
    def between(
        channels: Sequence[Channel[Any]], start: Mark, end: Mark, warnings: list[str]
    ) -> Span:
        span = Span(end[0] - start[0], max(0.0, end[1] - start[1]), {})
        for channel, first, last in zip(channels, start[2], end[2], strict=True):
            span.domains.update(
                channel.readings(first, last, span.seconds, span.cpu_seconds, warnings)
            )
        return span

    def total(self, joules: Mapping[str, float | None]) -> float | None:
        parts = [part for name in self.counted if (part := joules[name]) is not None]
        return math.fsum(parts) if len(parts) == len(self.counted) else None

    def total_reading(self, domains: Mapping[str, Reading]) -> tuple[float | None, float | None]:
        """The total and its uncertainty. The parts' errors move together, so they add."""
        return (
            self.total({name: reading.joules for name, reading in domains.items()}),
            self.total({name: reading.uncertainty for name, reading in domains.items()}),
        )


def _counted(channels: Sequence[Channel[Any]]) -> list[str]:
    names = [domain.name for c in channels for domain in c.domains if domain.counted]
    if "wall" in names:
        return ["wall"]
    if any(name.startswith(("cpu:", "platform")) for name in names):
        estimated = {d.name for c in channels if isinstance(c, Estimate) for d in c.domains}
        return [name for name in names if name not in estimated]
    if not names:
        raise SourceError("none of these sources has a domain that counts towards a total")
    return names


Sources = str | Source | Sequence[str | Source] | Meter | None


class Sensors:
    """Keeps sources open between windows: opening one can take seconds, or reset a meter."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self.forget()

    def forget(self) -> None:
        self._lock = threading.RLock()
        self._channels: dict[str | int, list[Channel[Any]]] = {}
        self._meters: dict[tuple[str | int, ...], Meter] = {}

    def close(self) -> None:
        with self._lock:
            for channels in self._channels.values():
                for channel in channels:
                    channel.close()
            self._channels.clear()
            self._meters.clear()

    def meter(self, sources: Sources = None) -> Meter:
        if isinstance(sources, Meter):
            return sources
        specs = sources if isinstance(sources, (list, tuple)) else [sources or "auto"]
        key = tuple([spec if type(spec) is str else id(spec) for spec in specs])
        if key not in self._meters:
            with self._lock:
                if key not in self._meters:
                    self._meters[key] = self._assemble(specs or ["auto"])
        return self._meters[key]

    def _open(self, spec: str | Source) -> list[Channel[Any]]:
        key = spec if isinstance(spec, str) else id(spec)
        if key not in self._channels:
            self._channels[key] = open_channels(spec, self._clock)
        return self._channels[key]

    def _assemble(self, specs: Sequence[Any]) -> Meter:
        named = [c for spec in specs if spec != "auto" for c in self._open(spec)]
        channels = list(dict.fromkeys(named))
        names = [domain.name for channel in channels for domain in channel.domains]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise SourceError(f"two sources report {', '.join(repeated)}: keep one of them")
        notes: list[str] = []
        if "auto" in specs:
            if not any(name.startswith(("cpu", "platform")) for name in names):
                channels += self._working_rapl(notes) or self._open("estimate")
            if not any(name.startswith("gpu") for name in names):
                channels += self._if_present("nvml", "GPU energy is not in the figure", notes)
        return Meter(channels, self._clock, notes)

    def _if_present(self, spec: str, loss: str, notes: list[str]) -> list[Channel[Any]]:
        try:
            return self._open(spec)
        except SourceMissing:
            pass
        except SourceError as error:
            notes.append(f"{loss}. {error}")
        return []

    def _working_rapl(self, notes: list[str]) -> list[Channel[Any]]:
        channels = self._if_present("rapl", "CPU energy is estimated", notes)
        # Some hypervisors show the zones, with counters that stand still.
        for channel in channels:
            first = channel.mark()
            for _ in range(20):
                self._clock.sleep(channel.resolution_seconds)
                readings = channel.readings(first, channel.mark(), 0.0, 0.0, [])
                if any(reading.joules for reading in readings.values()):
                    return channels
            notes.append("CPU energy is estimated: this machine's RAPL counters do not move")
        return []


sensors = Sensors(Clock())
atexit.register(sensors.close)
after_fork(sensors.forget)


def close_sources() -> None:
    """Close every open source, such as a serial port. The next window opens what it needs."""
    sensors.close()
