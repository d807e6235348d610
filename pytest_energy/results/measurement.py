"""The figures that a window or a benchmark ends with."""

from dataclasses import dataclass, field, fields
from datetime import datetime, timezone
from typing import Any, Generic, NamedTuple, TypeVar

from ..sources.protocol import Provenance, Reading
from ..text.console import for_console
from ..text.html import notebook_table
from ..text.units import format_bytes, format_joules, format_seconds, format_si
from ..warning import CodedWarning
from .profile import Profile, profile_of
from .trace import Trace

T = TypeVar("T")


class Window(NamedTuple):
    """When the code ran, in seconds since the epoch, and how many times."""

    start: float
    end: float
    calls: int


@dataclass(frozen=True)
class FirstCall:
    """A benchmark's first call, which alone pays for caches, lazy set-up and unsorted input."""

    joules: float | None = None
    uncertainty: float | None = None
    peak_memory: int | None = None
    seconds: float | None = None
    """Without any wait for a CPU that other programs had."""


def utc_text(epoch_seconds: float) -> str:
    return datetime.fromtimestamp(epoch_seconds, timezone.utc).isoformat(timespec="microseconds")


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """What some code took. None in a figure means unknown or not asked for; it never means zero.

    `joules` ± `uncertainty` is the total of the `domains`, and `provenance` says whether a sensor
    measured it. Memory is in bytes above the level at entry. Read `warnings` before trusting a
    figure. It is a frozen record: `dataclasses.replace`, `pickle` and ``==`` work.
    """

    name: str | None
    seconds: float
    cpu_seconds: float | None
    joules: float | None
    uncertainty: float | None
    provenance: Provenance
    domains: dict[str, Reading]
    net_joules: float | None = None
    own_joules: float | None = None
    """This process's share of a sensor that sees the whole processor, by its share of the busy
    time. It is a share and no reading, and windows under 0.1 s have none."""
    peak_memory: int | None = None
    peak_gpu_memory: int | None = None
    warnings: list[CodedWarning] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list, repr=False)
    unseen: dict[str, float | None] = field(default_factory=dict)
    """The metrics that are only lower bounds, each with how much more it may be, if known."""
    others: dict[str, Any] = field(default_factory=dict, repr=False)
    """Further fields, as a results file holds them: the first call, counts, added metrics."""

    @property
    def watts(self) -> float | None:
        """The mean power."""
        return self.joules / self.seconds if self.joules is not None and self.seconds else None

    @property
    def first_call(self) -> FirstCall | None:
        """None where the code ran only once, or its first call was declared mere warm-up."""
        first = self.others.get("first_call")
        return FirstCall(*(first.get(each.name) for each in fields(FirstCall))) if first else None

    @property
    def peak_allocated(self) -> int | None:
        """A benchmark's peak of what Python and NumPy allocate in one call, in bytes."""
        return self.others.get("peak_allocated")

    @property
    def leaked_bytes(self) -> int | None:
        """What each further call of a benchmark leaves behind."""
        return self.others.get("leaked_bytes")

    @property
    def profile(self) -> Profile | None:
        """The energy by function, if that was asked for."""
        return profile_of(self)

    @property
    def trace(self) -> Trace | None:
        """Power and memory over time, if that was asked for."""
        data = self.others.get("trace")
        return Trace(**data, title=self.name or "", provenance=self.provenance) if data else None

    def figure(self, metric: str) -> Any:
        """A figure by its metric's name, such as ``"macs"`` or ``"first_call.joules"``."""
        name, _, inner = metric.partition(".")
        found = getattr(self, name) if name in MEASUREMENT_FIELDS else self.others.get(name)
        return (found or {}).get(inner) if inner else found

    def figures(self, **changes: Any) -> "Measurement":
        """A copy with the `changes`, which does not keep a benchmarked function's result alive."""
        return Measurement(**{name: getattr(self, name) for name in MEASUREMENT_FIELDS} | changes)

    def with_figure(self, metric: str, value: Any) -> "Measurement":
        """A copy in which `figure(metric)` is that value."""
        name, _, inner = metric.partition(".")
        value = {**(self.figure(name) or {}), inner: value} if inner else value
        if name in MEASUREMENT_FIELDS:
            return self.figures(**{name: value})
        return self.figures(others=self.others | {name: value})

    def to_dict(self) -> dict[str, Any]:
        """The figures as they appear in a results file."""
        return {
            "name": self.name,
            "joules": self.joules,
            "uncertainty": self.uncertainty,
            "provenance": self.provenance,
            "net_joules": self.net_joules,
            "own_joules": self.own_joules,
            "watts": self.watts,
            "seconds": self.seconds,
            "cpu_seconds": self.cpu_seconds,
            "peak_memory": self.peak_memory,
            "peak_gpu_memory": self.peak_gpu_memory,
            "domains": {name: dict(vars(reading)) for name, reading in self.domains.items()},
            "warnings": list(map(str, self.warnings)),
            "warning_codes": [getattr(warning, "code", "") for warning in self.warnings],
            "unseen": dict(self.unseen),
            "windows": [[utc_text(w.start), utc_text(w.end), w.calls] for w in self.windows],
            **self.others,
        }

    def _repr_html_(self) -> str:
        optional: dict[str, tuple[Any, float | None]] = {
            "above idle": (format_joules, self.net_joules),
            "this process's share": (format_joules, self.own_joules),
            "power": (lambda watts: format_si(watts, "W"), self.watts),
            "peak memory": (format_bytes, self.peak_memory),
            "peak GPU memory": (format_bytes, self.peak_gpu_memory),
            "peak allocated": (format_bytes, self.peak_allocated),
            "leak": (format_bytes, self.leaked_bytes),
        }
        cells = {
            f"energy ({self.provenance})": format_joules(self.joules, self.uncertainty),
            "time": format_seconds(self.seconds),
            **{title: show(v) for title, (show, v) in optional.items() if v is not None},
        }
        return notebook_table(self.name or "", [list(cells), list(cells.values())], self.warnings)

    def __str__(self) -> str:
        parts = [f"{format_joules(self.joules, self.uncertainty)} ({self.provenance})"]
        if self.net_joules is not None:
            parts.append(f"{format_joules(self.net_joules)} above idle")
        if self.own_joules is not None:
            parts.append(f"this process's share {format_joules(self.own_joules)}")
        parts.append(format_seconds(self.seconds))
        if self.watts is not None:
            parts.append(format_si(self.watts, "W"))
        if self.peak_memory is not None:
            parts.append(f"peak +{format_bytes(self.peak_memory)}")
        if self.peak_gpu_memory is not None:
            parts.append(f"GPU peak +{format_bytes(self.peak_gpu_memory)}")
        if self.first_call:
            parts.append(f"first call {format_joules(self.first_call.joules)}")
        label = f"{self.name}: " if self.name else ""
        return for_console("\n  warning: ".join([label + ", ".join(parts), *self.warnings]))


MEASUREMENT_FIELDS = frozenset(each.name for each in fields(Measurement))
"""The figures that have a field of their own, and so are not among the `others`."""


@dataclass(frozen=True, kw_only=True)
class Benchmark(Measurement, Generic[T]):
    """Figures for one call, from `calls` calls in `rounds` rounds.

    `uncertainty` is half the width of a 95% interval, and `value` is what the function returned.
    """

    rounds: int
    calls: int
    value: T = field(repr=False, compare=False)
    round_joules: list[float] = field(default_factory=list, repr=False)
    """Joules a call in each round, in order; empty where the total is unknown."""
    round_seconds: list[float] = field(default_factory=list, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """The figures as they appear in a results file."""
        return {**super().to_dict(), "rounds": self.rounds}
