"""`Totals`: the figures of many windows, and their arithmetic."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import add
from typing import Any

from ..results.measurement import Measurement, Window
from ..sources.protocol import Provenance, Reading
from ..text.units import JOULES
from ..warning import CodedWarning

_AMOUNTS = ("joules", "own_joules", "cpu_seconds")
_PEAKS = ("peak_memory", "peak_gpu_memory")


def times(value: float | None, factor: float | None) -> float | None:
    return None if value is None or factor is None else value * factor


def _minus(a: float, b: float) -> float:
    return max(0.0, a - b)


@dataclass(frozen=True)
class Totals:
    """All the windows of one name, added up. One unknown figure makes its sum unknown."""

    name: str
    count: int = 0
    units: int | float = 0
    joules: float | None = 0.0
    seconds: float = 0.0
    peak_memory: int | None = None
    """The highest of any window."""
    grid_intensity: float | None = field(default=None, repr=False)
    price: float | None = field(default=None, repr=False)
    provenance: Provenance | None = None
    """None before the first window."""
    peak_gpu_memory: int | None = field(default=None, repr=False)
    own_joules: float | None = field(default=0.0, repr=False)
    cpu_seconds: float | None = field(default=0.0, repr=False)
    uncertainty: float = field(default=0.0, repr=False)
    domains: dict[str, Reading] = field(default_factory=dict, repr=False)
    span: tuple[float, float] | None = field(default=None, repr=False)
    """From the first window's start to the last one's end, in seconds since the epoch."""
    warnings: dict[str, str] = field(default_factory=dict, repr=False)
    """The latest text of each code."""
    unseen: frozenset[str] = field(default=frozenset(), repr=False)
    """The figures that are only lower bounds."""

    @property
    def is_lower_bound(self) -> bool:
        """Whether `joules` lacks something, such as a rank that died. A warning says what."""
        return "joules" in self.unseen

    @property
    def joules_per_unit(self) -> float | None:
        return times(self.joules, 1 / self.units if self.units else None)

    @property
    def kwh(self) -> float | None:
        return times(self.joules, 1 / JOULES["kWh"])

    @property
    def co2_grams(self) -> float | None:
        return times(self.kwh, self.grid_intensity)

    @property
    def cost(self) -> float | None:
        return times(self.kwh, self.price)

    def _combined(self, other: "Totals", how: Callable[[float, float], float]) -> dict[str, Any]:
        def both(a: float | None, b: float | None) -> float | None:
            return None if a is None or b is None else how(a, b)

        domains = {
            name: Reading(both(r.joules, other.domains[name].joules), None, r.provenance, r.source)
            for name, r in self.domains.items()
            if name in other.domains
        }
        return {
            **{name: both(getattr(self, name), getattr(other, name)) for name in _AMOUNTS},
            "seconds": how(self.seconds, other.seconds),
            "uncertainty": math.hypot(self.uncertainty, other.uncertainty),
            "domains": other.domains | self.domains | domains,
        }

    def plus(self, other: "Totals") -> "Totals":
        """With windows that ran at other times."""
        peaks = {
            name: max((v for t in (self, other) if (v := vars(t)[name]) is not None), default=None)
            for name in _PEAKS
        }
        ends = [*(self.span or ()), *(other.span or ())]
        kinds = self.provenance or other.provenance, other.provenance or self.provenance
        changes: dict[str, Any] = {**self._combined(other, add), **peaks}
        return replace(
            self,
            count=self.count + other.count,
            units=self.units + other.units,
            provenance=kinds[0] if kinds[0] == kinds[1] else "mixed",
            span=(min(ends), max(ends)) if ends else None,
            warnings=self.warnings | other.warnings,
            unseen=self.unseen | other.unseen,
            **changes,
        )

    def beside(self, other: "Totals") -> "Totals":
        """With another rank's windows. A step that both take is one step, of the longer time."""
        count, seconds = max(self.count, other.count), max(self.seconds, other.seconds)
        return replace(self.plus(other), count=count, seconds=seconds)

    def without(self, part: "Totals", name: str) -> "Totals":
        """The energy and the time that are left, as totals of that name and of no windows."""
        nothing: dict[str, Any] = dict.fromkeys(_PEAKS) | {"count": 0, "units": 0}
        return replace(self, name=name, **self._combined(part, _minus), **nothing)

    def warned(self, warning: CodedWarning, *, lower_bound: bool = False) -> "Totals":
        unseen = self.unseen | {"joules"} if lower_bound else self.unseen
        return replace(self, warnings=self.warnings | {warning.code: str(warning)}, unseen=unseen)

    def mean(self) -> Measurement:
        """One window's figures, with the sums under ``recorded``, as a results file holds them."""
        count = max(1, self.count)
        names = ("count", "units", "joules", "joules_per_unit", "cost")
        means: Mapping[str, Any] = {
            name: times(getattr(self, name), 1 / count)
            for name in (*_AMOUNTS, "seconds", "uncertainty")
        }
        return Measurement(
            name=self.name,
            provenance=self.provenance or "mixed",
            domains={
                name: replace(r, joules=times(r.joules, 1 / count), uncertainty=None)
                for name, r in self.domains.items()
            },
            peak_memory=self.peak_memory,
            peak_gpu_memory=self.peak_gpu_memory,
            warnings=[CodedWarning(text, code) for code, text in self.warnings.items()],
            windows=[Window(*self.span, count)] if self.span else [],
            unseen=dict.fromkeys(sorted(self.unseen)),
            others={"recorded": {name: getattr(self, name) for name in names}},
            **means,
        )


def totals_of(window: Measurement, units: float = 0) -> Totals:
    return Totals(
        window.name or "",
        1,
        units,
        seconds=window.seconds,
        provenance=window.provenance,
        uncertainty=window.uncertainty or 0.0,
        domains=window.domains,
        span=(window.windows[0].start, window.windows[0].end),
        warnings={warning.code: str(warning) for warning in window.warnings},
        unseen=frozenset(window.unseen),
        **{name: getattr(window, name) for name in (*_AMOUNTS, *_PEAKS)},
    )
