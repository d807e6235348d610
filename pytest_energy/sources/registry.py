"""From a source's name, such as ``nvml:0,1``, to open channels."""

import importlib
from collections.abc import Iterable
from typing import Any

from ..clock import Clock
from ..errors import SourceError
from .channel import Channel
from .counter import Counter
from .power import Power
from .protocol import Source

ENTRY_POINT_GROUP = "pytest_energy.sources"

# Each is called with the text after the colon, and imported only when it is used.
SCHEMES = {
    "rapl": "rapl:Rapl",
    "nvml": "nvml:gpus",
    "estimate": "estimate:Estimate",
    "wattsup": "wattsup:WattsUp",
    "scpi": "scpi:Scpi",
    "pzem": "pzem:Pzem",
    "serial": "lines:Lines",
    "log": "logfile:GrowingLog",
}


def _factory(scheme: str) -> Any:
    if scheme in SCHEMES:
        module, _, name = SCHEMES[scheme].partition(":")
        return getattr(importlib.import_module(f".{module}", __package__), name)
    from importlib.metadata import entry_points

    added = entry_points(group=ENTRY_POINT_GROUP)
    if scheme not in added.names:
        known = ", ".join(["auto", *SCHEMES, *sorted(added.names)])
        raise SourceError(f"there is no source named {scheme!r}; the sources are {known}")
    return added[scheme].load()


def _open_source(source: object, clock: Clock) -> Channel[Any]:
    if isinstance(source, Channel):
        return source
    if not isinstance(source, Source):
        raise SourceError(
            f"{source!r} is not a source: it needs a name, open(), read() and close()"
        )
    domains = source.open()
    units = {domain.unit for domain in domains}
    if units not in ({"joules"}, {"watts"}):
        source.close()
        raise SourceError(f"{source.name} must have domains, all in joules or all in watts")
    return (Counter if units == {"joules"} else Power)(source, domains, clock)


def open_channels(spec: str | Source, clock: Clock) -> list[Channel[Any]]:
    made: object = spec
    if isinstance(spec, str):
        scheme, _, target = spec.partition(":")
        made = _factory(scheme)(target)
    channels: list[Channel[Any]] = []
    try:
        for source in made if isinstance(made, Iterable) else [made]:
            channels.append(_open_source(source, clock))
    except BaseException:
        for channel in channels:
            channel.close()
        raise
    return channels
