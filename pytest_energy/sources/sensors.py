"""A set of open sources, read together and added up without counting anything twice."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..clock import Clock, Ticker
from ..errors import SourceError
from ..system import math
from ..warning import CodedWarning
from .channel import Channel
from .cpu_time import CpuTime
from .protocol import KnowsMemory, Provenance, Reading

Mark = tuple[float, float, list[Any]]
"""The clock, the CPU time, and each channel's state."""

_ESCAPE_LOOK_SECONDS = 0.06


class Sensors:
    """Take a `start` and an `end` mark, and get each domain's joules `between` them."""

    def __init__(
        self, channels: Sequence[Channel[Any]], clock: Clock, notes: Sequence[CodedWarning] = ()
    ) -> None:
        # Slow reads go first at the start and last at the end, outside the quick ones.
        self.channels = sorted(channels, key=lambda channel: not channel.coarse)
        self.coarse = [channel for channel in self.channels if channel.coarse]
        self.fine = [channel for channel in self.channels if not channel.coarse]
        self.clock, self.cpu = clock, CpuTime(clock)
        self.notes = tuple(notes)
        """Warnings that hold for every figure."""
        sources: list[object] = [channel.source for channel in channels]
        self.gpus = [source for source in sources if isinstance(source, KnowsMemory)]
        self.counted = _counted(channels)
        """The domains that make up the total."""
        kinds = {c.provenance for c in channels for d in c.domains if d.name in self.counted}
        self.provenance: Provenance = kinds.pop() if len(kinds) == 1 else "mixed"
        self.idle: tuple[float, dict[str, float | None]] | None = None
        """When the idle power was last measured, and the watts of each domain."""
        pauses = [c.reread_seconds for c in channels if c.reread_seconds]
        pauses += [_ESCAPE_LOOK_SECONDS] if self.provenance != "measured" else []
        self._pause = min(pauses, default=0)
        self._background = Ticker(clock, self._look, self._pause) if pauses else None

    def _look(self) -> float:
        """See what the two ends of a long window would miss: wraps, and escaping processes."""
        for channel in self.channels:
            if channel.reread_seconds:
                channel.mark()
        if self.provenance != "measured":
            self.cpu.look()
        return self._pause

    def hold(self) -> None:
        """Until `release`, keep the sources open and watch them in the background."""
        for channel in self.channels:
            channel.hold()
        if self._background:
            self._background.hold()

    def release(self) -> None:
        for channel in self.channels:
            channel.release()
        if self._background:
            self._background.release()

    def start(self, channels: Sequence[Channel[Any]], quick: bool = False) -> Mark:
        states = [channel.mark(quick) for channel in channels]
        cpu = self.cpu.seconds()
        return self.clock.now(), cpu, states

    def end(self, channels: Sequence[Channel[Any]], quick: bool = False) -> Mark:
        now, cpu = self.clock.now(), self.cpu.seconds()
        return now, cpu, [channel.mark(quick) for channel in channels[::-1]][::-1]

    @staticmethod
    def between(
        channels: Sequence[Channel[Any]], start: Mark, end: Mark, warnings: list[CodedWarning]
    ) -> tuple[float, float, dict[str, Reading]]:
        """Seconds, CPU seconds and each domain's reading. Adds to `warnings`."""
        seconds, cpu_seconds, domains = end[0] - start[0], max(0.0, end[1] - start[1]), {}
        for channel, first, last in zip(channels, start[2], end[2], strict=True):
            domains.update(channel.readings(first, last, seconds, cpu_seconds, warnings))
        return seconds, cpu_seconds, domains

    def total(self, joules: Mapping[str, float | None]) -> float | None:
        parts = [part for name in self.counted if (part := joules[name]) is not None]
        return math.fsum(parts) if len(parts) == len(self.counted) else None


def _counted(channels: Sequence[Channel[Any]]) -> list[str]:
    names = [domain.name for c in channels for domain in c.domains if domain.counted]
    if "wall" in names:
        return ["wall"]
    if any(name.startswith(("cpu:", "platform")) for name in names):
        estimated = {d.name for c in channels if c.provenance == "estimated" for d in c.domains}
        return [name for name in names if name not in estimated]
    if not names:
        raise SourceError("none of these sources has a domain that counts towards a total")
    return names
