"""From a source's name, such as ``nvml:0,1``, to open channels."""

import importlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from ctypes import CDLL
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Any

from ..errors import SourceError
from ..runtime.clock import Clock
from .channel import Channel
from .counter import Counter
from .passwords import without_passwords
from .power import Power
from .protocol import Domain, HasNotes, Source

__tracebackhide__ = True  # pytest would print the arguments, and a name may hold a password

ENTRY_POINT_GROUP = "pytest_energy.sources"


@dataclass(frozen=True)
class Scheme:
    """What must be known of a source before its module is imported."""

    factory: str
    """``module:name`` of what is called with the text after the colon."""
    auto_for: tuple[str, ...] = ()
    """The kinds of domain for which `auto` tries it, where it has no sensor for them yet."""
    without_it: str = ""
    platforms: tuple[str, ...] = ()
    """The only ones on which `auto` tries it, if there are such."""
    auto_target: str = ""
    """What `auto` puts after the colon. ``{missing}`` stands for the kinds that it wants."""
    driver: tuple[str, str] | None = None
    """A binding that is slow to import, and the Linux library without which it cannot work."""
    beside: str = ""
    """A source for other makers' devices, which therefore never stands in for this one."""

    @property
    def is_for_this_platform(self) -> bool:
        return not self.platforms or sys.platform in self.platforms

    def may_exist(self) -> bool:
        if not self.is_for_this_platform:
            return False
        if not self.driver or self.driver[0] in sys.modules or sys.platform != "linux":
            return True
        try:
            return bool(CDLL(self.driver[1]))
        except OSError:
            return False


ESTIMATED, NO_GPU = "CPU energy is estimated", "GPU energy is not in the figure"
SCHEMES = {
    "rapl": Scheme("rapl:Rapl", ("cpu",), ESTIMATED, ("linux",)),
    "apple": Scheme("apple:AppleSilicon", ("cpu",), ESTIMATED, ("darwin",), "?slowest=250ms"),
    "emi": Scheme("emi:EnergyMeters", ("cpu",), ESTIMATED, ("win32",), "?slowest=250ms"),
    "nvml": Scheme("nvml:gpus", ("gpu",), NO_GPU, driver=("pynvml", "libnvidia-ml.so.1")),
    "hwmon": Scheme(
        "hwmon:devices",
        ("cpu", "gpu", "module"),
        "A sensor is not in the figure",
        ("linux",),
        "?only={missing}",
        beside="nvml",
    ),
    "estimate": Scheme("estimate:Estimate", ("cpu",)),
    "battery": Scheme("battery:Battery"),
    "shelly": Scheme("shelly:Shelly"),
    "tasmota": Scheme("tasmota:Tasmota"),
    "wattsup": Scheme("wattsup:WattsUp"),
    "scpi": Scheme("scpi:Scpi"),
    "pzem": Scheme("pzem:Pzem"),
    "serial": Scheme("lines:Lines"),
    "log": Scheme("logfile:GrowingLog"),
}


def _factory(scheme: str) -> Any:
    if scheme in SCHEMES:
        module, _, name = SCHEMES[scheme].factory.partition(":")
        return getattr(importlib.import_module(f".{module}", __package__), name)
    added = entry_points(group=ENTRY_POINT_GROUP)
    if scheme not in added.names:
        known = ", ".join(["auto", *SCHEMES, *sorted(added.names)])
        raise SourceError(
            f"there is no source named {without_passwords(scheme)!r}; the sources are {known}"
        )
    return added[scheme].load()


def sources_of(spec: str | Source) -> Iterator[Source | Channel[Any]]:
    """What a name stands for: sources that have yet to be opened, or the estimate's channel."""
    made: object = spec
    if isinstance(spec, str):
        scheme, _, target = spec.partition(":")
        made = _factory(scheme)(target)
    for source in made if isinstance(made, Iterable) else [made]:
        if not isinstance(source, Source | Channel):
            raise SourceError(
                f"{source!r} is not a source: it needs a name, open(), read() and close()"
            )
        yield source


def _open_source(source: Source | Channel[Any], clock: Clock) -> Channel[Any]:
    if isinstance(source, Channel):
        return source
    domains = source.open()
    channel = _channel_of(source, domains, clock)
    channel.notes = source.notes if isinstance(source, HasNotes) else ()
    return channel


def _channel_of(source: Source, domains: Sequence[Domain], clock: Clock) -> Channel[Any]:
    units = {domain.unit for domain in domains}
    if units == {"joules"}:
        return Counter(source, domains, clock)
    if units != {"watts"}:
        source.close()
        raise SourceError(f"{source.name} must have domains, all in joules or all in watts")
    return Power(source, domains, clock)


def open_channels(spec: str | Source, clock: Clock) -> list[Channel[Any]]:
    channels: list[Channel[Any]] = []
    try:
        for source in sources_of(spec):
            channels.append(_open_source(source, clock))
            if isinstance(spec, str):
                channels[-1].address = getattr(source, "uuid", None) or without_passwords(spec)
    except BaseException:
        for channel in channels:
            channel.close()
        raise
    return channels
