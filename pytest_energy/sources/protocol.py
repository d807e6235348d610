"""What a source of energy figures has to provide."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from ..provenance import Provenance as Provenance
from ..warning import CodedWarning


@dataclass(frozen=True)
class Domain:
    """One thing whose energy a source reports, as in ``Domain("wall", "watts", 1.0)``."""

    name: str
    """Such as ``cpu:0``, ``gpu:1`` or ``wall``."""
    unit: Literal["joules", "watts"]
    """Whether samples are a cumulative counter or power. One source uses one unit."""
    resolution_seconds: float
    """How often the sensor has a new value."""
    wrap_joules: float | None = None
    counted: bool = True
    """False for a domain that overlaps another, and so must stay out of the total."""
    device: str = ""
    """The model of the hardware. It is part of the machine key."""
    max_watts: float | None = None
    """The device's power limit. A reading of more than twice that is taken for a fault."""
    poll_seconds: float | None = None
    """How often to ask for power samples, if not once an update: 0 where `read` waits for one."""
    contains: tuple[str, ...] = ()
    """The kinds of domain that it sees too, such as ``("cpu", "gpu")``. Those leave the total."""
    may_rest: bool = False
    """Whether it truly reads nothing at times, as a part that is switched off does."""
    repeats: bool = False
    """Whether it gives its last power again until an update, which may be rarer than said."""


class Sample(NamedTuple):
    """One value of a domain: a counter's joules so far, or the watts at one moment."""

    domain: str
    value: float | None
    """None when the sensor gave no valid value."""
    time: float | None = None
    """Seconds since the epoch, if the sample was not taken just now."""


@runtime_checkable
class Source(Protocol):
    """A sensor of your own, for ``sources=[...]``. It gives raw values, and we do the arithmetic.

    A counter's wraps, the integration of power, and the uncertainty are handled for it.
    """

    name: str

    def open(self) -> Sequence[Domain]:
        """Get ready and list the domains, or raise `SourceError` with the cause and the fix."""

    def read(self) -> Iterable[tuple[str, float | None, float | None]]:
        """Give a `Sample` of each counter, or the power samples since the last call.

        Raises `SourceError` or `OSError` when the device is gone; it will be called again.
        """

    def close(self) -> None:
        """Let go of the device."""


@runtime_checkable
class KnowsPower(Protocol):
    """A coarse counter that can also tell its present power, cheaply."""

    def watts(self) -> float | None: ...


@runtime_checkable
class HasNotes(Protocol):
    """A source with warnings that hold for all its figures."""

    notes: list[CodedWarning]


@runtime_checkable
class KnowsMemory(Protocol):
    """A GPU that can tell how much of its memory is in use."""

    def used_bytes(self) -> int | None: ...


@dataclass(frozen=True)
class Reading:
    """One domain's energy in a window. `joules` is None where it could not be read."""

    joules: float | None
    uncertainty: float | None
    provenance: Provenance
    source: str
