"""Keeping sources open between windows: opening one can take seconds, or reset a meter."""

from collections.abc import Sequence
from typing import Any

from ..errors import SourceError, SourceMissing
from ..runtime.clock import Clock
from ..runtime.system import thread
from ..warning import CodedWarning
from .channel import Channel
from .kinds import covered_kinds, kind_of
from .protocol import Source
from .registry import ESTIMATED, NO_GPU, SCHEMES, open_channels
from .sensors import Sensors

__tracebackhide__ = True  # pytest would print the arguments, and a name may hold a password

Sources = str | Source | Sequence[str | Source] | Sensors | None

_MOST_IDLE_OBJECTS = 8
"""A program may make a new source object for each window, so the oldest are closed."""


class SourcePool:
    """The open sources of a process, from which it assembles `Sensors` by their names."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self._lock = thread.RLock()
        self._open: dict[str | int, list[Channel[Any]]] = {}
        self._sets: dict[tuple[str | int, ...], Sensors] = {}

    def sensors(self, sources: Sources = None) -> Sensors:
        """Open the sources, unless they are open already."""
        if isinstance(sources, Sensors):
            return sources
        specs = sources if isinstance(sources, (list, tuple)) else [sources or "auto"]
        key = tuple([spec if isinstance(spec, str) else id(spec) for spec in specs])
        if known := self._sets.get(key):
            return known
        with self._lock:
            if key not in self._sets:
                unused = [k for k in self._unused() if isinstance(k, int) and k not in key]
                self._close(unused[:-_MOST_IDLE_OBJECTS])
                self._sets[key] = self._assemble(specs or ["auto"])
            return self._sets[key]

    def close(self, even_in_use: bool = False) -> None:
        with self._lock:
            self._close(list(self._open) if even_in_use else self._unused())

    def _unused(self) -> list[str | int]:
        return [key for key, channels in self._open.items() if not any(c.users for c in channels)]

    def _close(self, keys: Sequence[str | int]) -> None:
        closing = {channel for key in keys for channel in self._open.pop(key)}
        self._sets = {k: s for k, s in self._sets.items() if closing.isdisjoint(s.channels)}
        for channel in closing:
            channel.close()

    def _channels(self, spec: str | Source) -> list[Channel[Any]]:
        key = spec if isinstance(spec, str) else id(spec)
        if key not in self._open:
            self._open[key] = open_channels(spec, self.clock)
            for channel in self._open[key]:
                channel.rests_unused = not isinstance(spec, str)
        return self._open[key]

    def _assemble(self, specs: Sequence[Any]) -> Sensors:
        channels = list(dict.fromkeys(c for s in specs if s != "auto" for c in self._channels(s)))
        names = [domain.name for channel in channels for domain in channel.domains]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise SourceError(f"two sources report {', '.join(repeated)}: keep one of them")
        failures: list[tuple[str, SourceError]] = []
        for name, scheme in SCHEMES.items() if "auto" in specs else ():
            others = [channel for channel in channels if channel.name != scheme.beside]
            covered = covered_kinds(domain for c in others for domain in c.domains)
            missing = [kind for kind in scheme.auto_for if kind not in covered]
            if missing and all(c.name != name for c in channels) and scheme.may_exist():
                target = scheme.auto_target.format(missing=",".join(missing))
                try:
                    channels += self._moving(self._channels(f"{name}:{target}" if target else name))
                except SourceMissing:
                    pass
                except SourceError as error:
                    failures.append((scheme.without_it, error))
        # A later sensor may see what failed. On a Jetson, NVML starts and tells no power.
        applies = {
            ESTIMATED: any(channel.provenance == "estimated" for channel in channels),
            NO_GPU: all(kind_of(d.name) != "module" for c in channels for d in c.domains),
        }
        notes = [
            CodedWarning(f"{consequence}. {error}", "source-unusable")
            for consequence, error in failures
            if applies.get(consequence, True)
        ]
        return Sensors(channels, self.clock, notes)

    def _moving(self, channels: list[Channel[Any]]) -> list[Channel[Any]]:
        """Some hypervisors show a processor's counters, and never move them."""
        for channel in channels:
            if channel.coarse or channel.provenance == "estimated":
                return channels
            first = channel.mark()
            for _ in range(20):
                self.clock.sleep(channel.resolution_seconds)
                readings = channel.readings(first, channel.mark(), 0.0, 0.0, [])
                if any(reading.joules for reading in readings.values()):
                    return channels
        raise SourceError(f"This machine's {channels[0].name.upper()} counters do not move")
