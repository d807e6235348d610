"""Trying each source, to tell the user which work."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..clock import Clock
from ..errors import SourceError
from ..warning import CodedWarning
from .protocol import Domain
from .registry import open_channels


@dataclass(frozen=True)
class Diagnosis:
    source: str
    domains: Sequence[Domain] = ()
    provenance: str = "measured"
    problem: str | None = None
    """Why it cannot be used, with the fix."""


def diagnose(source: str) -> Diagnosis:
    clock = Clock()
    try:
        channels = open_channels(source, clock)
    except SourceError as error:
        return Diagnosis(source, problem=str(error).removeprefix(f"{source.partition(':')[0]}: "))
    problems: list[str] = []
    for channel in channels:
        warnings: list[CodedWarning] = []
        seconds = max(0.05, 2.5 * channel.resolution_seconds)
        start = channel.mark()
        clock.sleep(seconds)
        readings = channel.readings(start, channel.mark(), seconds, seconds, warnings)
        channel.close()
        if any(reading.joules is None for reading in readings.values()):
            problems += [warning for warning in warnings if warning.code == "unknown"]
        elif not any(reading.joules for reading in readings.values()):
            problems.append("it opens, but shows no energy being used, as in a virtual machine")
    domains = [domain for channel in channels for domain in channel.domains]
    return Diagnosis(source, domains, channels[0].provenance, "; ".join(problems) or None)
