"""A set of open sources, read together and added up without counting anything twice."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import SourceError
from ..runtime.clock import Clock, Ticker
from ..runtime.system import math
from ..warning import CodedWarning
from .channel import COARSE_SECONDS, Channel
from .cpu_time import CpuTime
from .kinds import PROCESSOR, WHOLE_MACHINE, add_up, covered_kinds, kind_of, outermost
from .own_share import OwnShare
from .protocol import Domain, KnowsMemory, Provenance, Reading
from .ticks import tick_seconds

Mark = tuple[float, float, list[Any]]
"""The clock, the CPU time, and each channel's state."""

_ESCAPE_LOOK_SECONDS = 0.06


class Sensors:
    """The channels that measure together.

    Take a `start` and an `end` mark, and get each domain's joules `between` them.
    """

    def __init__(
        self, channels: Sequence[Channel[Any]], clock: Clock, notes: Sequence[CodedWarning] = ()
    ) -> None:
        # Slow reads go first at the start and last at the end, outside the quick ones.
        self.channels = sorted(channels, key=lambda channel: not channel.coarse)
        self.coarse = [channel for channel in self.channels if channel.coarse]
        self.fine = [channel for channel in self.channels if not channel.coarse]
        self.clock, self.cpu = clock, CpuTime(clock)
        self.notes = tuple(dict.fromkeys([*notes, *(n for c in channels for n in c.notes)]))
        """Warnings that hold for every figure."""
        sources: list[object] = [channel.source for channel in channels]
        self.gpus = [source for source in sources if isinstance(source, KnowsMemory)]
        measured = [d for c in channels if c.provenance == "measured" for d in c.domains]
        estimated = [d for c in channels if c.provenance != "measured" for d in c.domains]
        self.counted = add_up(measured, estimated)
        """The domains that make up the total."""
        if not self.counted:
            raise SourceError("none of these sources has a domain that counts towards a total")
        self.covered = covered_kinds(domain for domain in measured if domain.counted)
        """The kinds of domain that a sensor sees."""
        self.own_share = OwnShare(self.cpu, _processor(measured))
        kinds = {c.provenance for c in channels for d in c.domains if d.name in self.counted}
        self.provenance: Provenance = kinds.pop() if len(kinds) == 1 else "mixed"
        self.counts_ticks = self.provenance == "estimated" and tick_seconds() > COARSE_SECONDS
        """Whether the total rests on a CPU clock that moves as seldom as Windows' does."""
        self.idle: tuple[float, dict[str, float | None]] | None = None
        """When the idle power was last measured, and the watts of each domain."""
        pauses = [c.look_seconds for c in channels if c.look_seconds]
        pauses += [_ESCAPE_LOOK_SECONDS] if self.provenance != "measured" else []
        self._pause = min(pauses, default=0)
        self._background = Ticker(clock, self._look, self._pause) if pauses else None

    def _look(self) -> float:
        """See what the two ends of a long window would miss: wraps, and escaping processes."""
        for channel in self.channels:
            channel.look()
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

    def start(
        self, channels: Sequence[Channel[Any]], quick: bool = False, on_tick: bool = False
    ) -> Mark:
        """With `on_tick`, spend up to a tick of a coarse CPU clock to read it finely."""
        states = [channel.mark(quick) for channel in channels]
        cpu = self.cpu.seconds(on_tick and self.counts_ticks)
        return self.clock.now(), cpu, states

    def end(
        self, channels: Sequence[Channel[Any]], quick: bool = False, on_tick: bool = False
    ) -> Mark:
        now, cpu = self.clock.now(), self.cpu.seconds(on_tick and self.counts_ticks)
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


def _processor(measured: Sequence[Domain]) -> list[str]:
    """The processor's own sensors or, where it has none, those of something that contains it."""
    counted = [domain for domain in measured if domain.counted]
    if any(kind_of(domain.name) in PROCESSOR for domain in counted):
        return outermost(d.name for d in counted if kind_of(d.name) in (*PROCESSOR, "dram"))
    return outermost(
        domain.name
        for domain in counted
        if kind_of(domain.name) in WHOLE_MACHINE or "cpu" in covered_kinds([domain])
    )
