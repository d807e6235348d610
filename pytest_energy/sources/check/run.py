"""Reading the sensors while the machine rests, while its CPUs work, and while its GPUs do."""

import contextlib
from collections.abc import Callable, Sequence
from typing import cast

from ...errors import SourceError, SourceMissing
from ...runtime.clock import Clock
from ...runtime.system import epoch, math
from ..channel import COARSE_SECONDS, Channel
from ..diagnosis import shown_name
from ..kinds import kind_of
from ..loads import busy_cpus, busy_gpus
from ..own_share import machine_cpu_seconds
from ..processor import usable_cpus
from ..protocol import KnowsPower, Source
from ..registry import sources_of
from .recording import Load, Phase, Recording, Refusal, Track

__tracebackhide__ = True  # pytest would print the arguments, and a name may hold a password

_READS_AN_UPDATE = 4
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 1.0
_QUICK_READS = 400
"""A fine counter is first read this often at its own pace. Going on so would allow no rest."""
_MOST_ERRORS = 5


class _Reader:
    """Polls one source, and keeps all that it says."""

    def __init__(self, name: str, source: Source, now: Callable[[], float]) -> None:
        self._source, self._now, self._reads = source, now, 0
        self.tracks = {domain.name: Track(name, domain) for domain in source.open()}
        domains = [track.domain for track in self.tracks.values()]
        if not domains:
            source.close()
            raise SourceError("it has no domain")
        self._resolution = min(domain.resolution_seconds for domain in domains)
        usual = max(self._resolution / _READS_AN_UPDATE, _SHORTEST_PAUSE_SECONDS)
        self._pause = min(
            _LONGEST_PAUSE_SECONDS,
            *(usual if d.poll_seconds is None else max(d.poll_seconds, 0.001) for d in domains),
        )
        self._has_both = len(domains) == 1 and domains[0].unit == "joules"

    def poll(self) -> float:
        asked = self._now()
        try:
            for name, value, stamp in self._source.read():
                when = asked if stamp is None else self._now() + stamp - epoch()
                self.tracks[name].values.append((round(when, 6), _finite(value)))
            if self._has_both and isinstance(self._source, KnowsPower):
                (track,) = self.tracks.values()
                track.watts.append((round(self._now(), 6), _finite(self._source.watts())))
        except Exception as error:  # a source of the user's may raise anything
            for track in self.tracks.values():
                track.values.append((round(asked, 6), None))
                text = str(error) or repr(error)
                if text not in track.errors and len(track.errors) < _MOST_ERRORS:
                    track.errors.append(text)
            return max(self._pause, self._resolution, _SHORTEST_PAUSE_SECONDS)
        self._reads += 1
        if self._resolution <= COARSE_SECONDS and self._reads < _QUICK_READS:
            return self._resolution / _READS_AN_UPDATE
        return self._pause


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


def record(
    named: Sequence[str],
    tried: Sequence[str],
    clock: Clock,
    seconds: float,
    announce: Callable[[str], None],
) -> Recording:
    """Record the `named` sources, and those of the `tried` that the machine has."""
    began, readers, refusals = clock.now(), list[_Reader](), list[Refusal]()

    def now() -> float:
        return clock.now() - began

    def phase(load: Load, title: str) -> Phase:
        announce(f"{title} for {seconds:g} s")
        start, busy = now(), machine_cpu_seconds()
        clock.sleep(seconds)
        cpus = (machine_cpu_seconds() - busy) / (now() - start)
        return Phase(load, round(start, 6), round(now(), 6), round(cpus, 2))

    with contextlib.ExitStack() as stack:
        for spec in dict.fromkeys([*named, *tried]):
            try:
                for source in sources_of(spec):
                    if isinstance(source, Channel):
                        raise SourceError("it is a model, and has no sensor to check")
                    readers.append(_Reader(shown_name(spec), source, now))
                    stack.callback(source.close)
            except SourceError as error:
                cause = str(error).removeprefix(f"{spec.partition(':')[0]}: ")
                is_missing = isinstance(error, SourceMissing) and spec not in named
                refusals.append(Refusal(shown_name(spec), cause, is_missing))
        for reader in readers:
            stack.callback(clock.spawn(reader.poll))
        tracks = [track for reader in readers for track in reader.tracks.values()]
        phases = []
        if tracks:
            phases.append(phase("rest", "Leave the machine alone. At rest"))
            with busy_cpus(usable_cpus()):
                phases.append(phase("cpu", "All CPUs busy"))
        if any(kind_of(track.domain.name) == "gpu" for track in tracks):
            with busy_gpus() as kind:
                phases += [phase(cast(Load, kind), f"GPUs busy ({kind})")] if kind else []
    return Recording(refusals=refusals, phases=phases, tracks=tracks)
