"""The figures that a window or a benchmark ends with."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from typing import Any, Generic, NamedTuple, TypeVar

from ..sources.protocol import Provenance, Reading
from ..units import format_bytes, format_joules, format_seconds, format_si

T = TypeVar("T")


class Window(NamedTuple):
    """When the code ran, in seconds since the epoch, and how many times."""

    start: float
    end: float
    calls: int


def utc_text(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, timezone.utc).isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """None in a figure means unknown or not asked for; it never means zero."""

    # No field has a plain default, which would hide it from `Deferred.__getattr__`.
    name: str | None
    seconds: float
    cpu_seconds: float | None
    joules: float | None
    uncertainty: float | None
    provenance: Provenance
    domains: dict[str, Reading]
    net_joules: float | None = field(default_factory=lambda: None)
    peak_memory: int | None = field(default_factory=lambda: None)
    peak_gpu_memory: int | None = field(default_factory=lambda: None)
    warnings: list[str] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list, repr=False)

    @property
    def watts(self) -> float | None:
        return self.joules / self.seconds if self.joules is not None and self.seconds else None

    def figures(self, **changes: Any) -> "Measurement":
        """A plain copy, which keeps neither a window nor a function's result alive."""
        return Measurement(**{name: getattr(self, name) for name in _FIELDS} | changes)

    def to_dict(self) -> dict[str, Any]:
        """The figures as they appear in a results file."""
        return {
            "name": self.name,
            "joules": self.joules,
            "uncertainty": self.uncertainty,
            "provenance": self.provenance,
            "net_joules": self.net_joules,
            "watts": self.watts,
            "seconds": self.seconds,
            "cpu_seconds": self.cpu_seconds,
            "peak_memory": self.peak_memory,
            "peak_gpu_memory": self.peak_gpu_memory,
            "domains": {name: dict(vars(reading)) for name, reading in self.domains.items()},
            "warnings": list(self.warnings),
            "windows": [[utc_text(w.start), utc_text(w.end), w.calls] for w in self.windows],
        }

    def __str__(self) -> str:
        parts = [f"{format_joules(self.joules, self.uncertainty)} ({self.provenance})"]
        if self.net_joules is not None:
            parts.append(f"{format_joules(self.net_joules)} above idle")
        parts.append(format_seconds(self.seconds))
        if self.watts is not None:
            parts.append(format_si(self.watts, "W"))
        if self.peak_memory is not None:
            parts.append(f"peak +{format_bytes(self.peak_memory)}")
        if self.peak_gpu_memory is not None:
            parts.append(f"GPU peak +{format_bytes(self.peak_gpu_memory)}")
        label = f"{self.name}: " if self.name else ""
        return "\n  warning: ".join([label + ", ".join(parts), *self.warnings])


@dataclass(frozen=True, kw_only=True)
class Benchmark(Measurement, Generic[T]):
    """Figures for one call. `uncertainty` is half the width of a 95% interval."""

    rounds: int
    calls: int
    value: T = field(repr=False, compare=False)
    round_joules: list[float] = field(default_factory=list, repr=False)
    """Joules a call in each round, in order; empty where the total is unknown."""

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "rounds": self.rounds}


_FIELDS = frozenset(f.name for f in fields(Measurement))


class Deferred(Measurement):
    """What ``with measure() as m`` gives: a measurement whose figures come when they are read."""

    def __init__(self, resolve: Callable[[], Measurement]) -> None:
        self.__dict__["_resolve"] = resolve

    def __getattr__(self, name: str) -> Any:
        if name not in _FIELDS:
            raise AttributeError(f"a Measurement has no {name!r}")
        self.__dict__.update(vars(self._resolve()))
        return self.__dict__[name]

    def __eq__(self, other: object) -> bool:
        return self.figures() == (other.figures() if isinstance(other, Deferred) else other)

    def __repr__(self) -> str:
        return repr(self.figures())

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Measurement,), vars(self.figures())
