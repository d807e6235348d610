"""One open window: what is noted at its two ends, and the measurement made from that."""

import time
from collections.abc import Sequence

from ..errors import EnergyError
from ..sources.protocol import Reading
from .accelerators import MPS_WARNING, synchronize, uses_mps
from .following import Following
from .idle import idle_watts, net_joules
from .measurement import Measurement, Window
from .memory import Watch, tracker
from .meter import Mark, Meter


class OpenWindow:
    """Opens when it is made. The ends only take notes: arithmetic waits for `result`."""

    _end: Mark | None = None
    _watch: Watch | None = None
    _following: Following | None = None
    _settled: dict[str, Reading] | None = None
    _warnings: Sequence[str] = ()

    def __init__(
        self,
        meter: Meter,
        name: str | None = None,
        memory: bool = True,
        idle: bool = False,
        settle: bool = False,
        frugal: bool = False,
    ) -> None:
        """A `frugal` window costs microseconds on any machine, for a little less accuracy."""
        self._meter = meter
        self._name = name
        self._frugal = frugal
        self._channels = meter.fine if settle else meter.channels
        synchronize()
        if meter.keeper:
            meter.keeper.hold()
        try:
            self._idle = idle_watts(meter) if idle else None
            if settle:
                self._following = Following(meter).__enter__()
                self._following.settle_in()
            if memory:
                self._tracker = tracker()
                self._watch = self._tracker.begin(() if frugal else meter.gpus, trim=not frugal)
            self._epoch = time.time()
            self._start = meter.start(self._channels, frugal)
        except BaseException:
            self.release()
            raise

    def close(self) -> None:
        try:
            synchronize()
            self._end = self._meter.end(self._channels, self._frugal)
            if self._following:
                self._warnings = []
                self._settled = self._following.settle_out(
                    self._start[0], self._end[0], self._warnings
                )
        finally:
            self.release()

    def release(self) -> None:
        """Let go of the sensors. On its own, this abandons the window."""
        if self._watch:
            self._tracker.end(self._watch)
        if self._following:
            self._following.__exit__()
        if self._meter.keeper:
            self._meter.keeper.release()

    def result(self) -> Measurement:
        if self._end is None:
            raise EnergyError("this window is still open: read its figures after the with block")
        meter, watch = self._meter, self._watch
        warnings = [*meter.notes, *self._warnings]
        seconds, cpu_seconds, domains = meter.between(
            self._channels, self._start, self._end, warnings
        )
        domains.update(self._settled or {})
        joules, uncertainty = meter.total_reading(domains)
        warnings += watch.warnings if watch else []
        warnings += [MPS_WARNING] if uses_mps() else []
        return Measurement(
            name=self._name,
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            joules=joules,
            uncertainty=uncertainty,
            provenance=meter.provenance,
            domains=domains,
            net_joules=(
                None if self._idle is None else net_joules(meter, self._idle, domains, seconds)
            ),
            peak_memory=watch.peak_memory if watch else None,
            peak_gpu_memory=watch.peak_gpu_memory if watch else None,
            warnings=list(dict.fromkeys(warnings)),
            windows=[Window(self._epoch, self._epoch + seconds, 1)],
        )
