"""Trying each source under a short load, to tell the user which work."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SourceError
from ..runtime.clock import Clock
from ..runtime.system import time
from ..warning import CodedWarning
from .channel import Channel
from .passwords import without_passwords
from .protocol import Domain
from .registry import SCHEMES, open_channels

_FINE_SECONDS, _COARSE_SECONDS, _LONGEST_SECONDS, _STEPS = 0.3, 1.5, 15.0, 2.5
_LOOK_SECONDS = 0.05


@dataclass(frozen=True)
class Diagnosis:
    """What trying one source showed: its domains, or the `problem` that makes it unusable."""

    source: str
    """Without its password."""
    domains: Sequence[tuple[Domain, float | None]] = ()
    """Each with its watts while one CPU was busy."""
    provenance: str = "measured"
    problem: str | None = None
    """Why it cannot be used, with the fix."""
    warnings: Sequence[str] = ()


def shown_name(source: str) -> str:
    name, scheme = without_passwords(source), source.partition(":")[0]
    # It may be a misspelt plug, with its login.
    return scheme if scheme not in SCHEMES and "@" in name else name


def diagnose(source: str, clock: Clock) -> Diagnosis:
    name, scheme = shown_name(source), source.partition(":")[0]
    try:
        channels = open_channels(source, clock)
    except SourceError as error:
        return Diagnosis(name, problem=str(error).removeprefix(f"{scheme}: "))
    warnings = [note for channel in channels for note in channel.notes]
    try:
        watts = _watts_under_load(channels, clock, warnings)
    finally:
        for channel in channels:
            channel.close()
    return Diagnosis(
        name,
        [(domain, watts[domain.name]) for channel in channels for domain in channel.domains],
        channels[0].provenance,
        "; ".join(warning for warning in warnings if warning.code == "unknown") or None,
        [warning for warning in warnings if warning.code not in ("unknown", "too-short")],
    )


def _watts_under_load(
    channels: Sequence[Channel[Any]], clock: Clock, warnings: list[CodedWarning]
) -> dict[str, float | None]:
    """An idle processor may hardly move its counter. A busy one must."""
    least = _COARSE_SECONDS if any(channel.coarse for channel in channels) else _FINE_SECONDS
    steps = _STEPS * max(channel.resolution_seconds for channel in channels)
    starts, began, used = [c.mark() for c in channels], clock.now(), time.process_time()
    while clock.now() - began < min(_LONGEST_SECONDS, max(least, steps)):
        clock.keep_busy(_LOOK_SECONDS)
        for channel in channels:
            channel.look()
    seconds, used = clock.now() - began, time.process_time() - used
    return {
        name: None if reading.joules is None else reading.joules / seconds
        for channel, start in zip(channels, starts, strict=True)
        for name, reading in channel.readings(
            start, channel.mark(), seconds, used, warnings
        ).items()
    }
