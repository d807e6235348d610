"""An open source, seen as joules between two marks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Generic, TypeVar

from ..text.units import format_seconds
from ..warning import CodedWarning
from .protocol import Domain, Provenance, Reading, Source
from .steps import StepLog

MarkT = TypeVar("MarkT")

COARSE_SECONDS = 0.005
"""A sensor slower than this is followed from step to step, not read around short rounds."""
STEPS_FOR_A_WINDOW = 10
"""With fewer steps than this, a window's error from its two ends exceeds a tenth."""


class Channel(ABC, Generic[MarkT]):
    """An open source. Take two marks, and it gives each domain's joules between them."""

    provenance: Provenance = "measured"
    source: Source | None = None
    look_seconds: float | None = None
    """How often `look` must be called during a window."""
    lag = 0
    """How many of the steps after a load starts still show what ran before it."""
    notes: Sequence[CodedWarning] = ()
    """Warnings that hold for all its figures."""
    address = ""
    """A GPU's UUID, or the name that it was opened by, without passwords. Empty for an object."""
    users = 0
    rests_unused = False
    """Whether background work stops while it has no user."""

    def __init__(self, name: str, domains: Sequence[Domain]) -> None:
        self.name = name
        self.domains = tuple(domains)
        self.resolution_seconds = max(domain.resolution_seconds for domain in domains)
        self.coarse = self.resolution_seconds > COARSE_SECONDS

    @abstractmethod
    def mark(self, quick: bool = False) -> MarkT:
        """Note the state now. A `quick` mark may reuse a read from within the sensor's step."""

    @abstractmethod
    def readings(
        self,
        start: MarkT,
        end: MarkT,
        seconds: float,
        cpu_seconds: float,
        warnings: list[CodedWarning],
    ) -> dict[str, Reading]:
        """Each domain's energy between two marks. Adds to `warnings`."""

    def look(self) -> None:
        """See what the two ends of a long window would miss, such as a wrap or a stall."""

    def positions(self) -> dict[str, float]:
        """The latest joules on those of its counters that every process sees alike."""
        return {}

    @property
    def shortest_round_seconds(self) -> float:
        """For how long a fine sensor must see one piece of code, to tell it from another."""
        return STEPS_FOR_A_WINDOW * self.resolution_seconds

    def follow(self) -> StepLog:
        """Start noting each update of a coarse sensor."""
        raise NotImplementedError

    def hold(self) -> None:
        self.users += 1

    def release(self) -> None:
        self.users -= 1

    def close(self) -> None:
        if self.source is not None:
            self.source.close()

    def reading(self, joules: float | None, uncertainty: float | None = None) -> Reading:
        return Reading(joules, uncertainty, self.provenance, self.name)

    def unknown(self, domain: str, cause: str, warnings: list[CodedWarning]) -> Reading:
        warnings.append(CodedWarning(f"{domain} is unknown: {cause}", "unknown"))
        return self.reading(None)

    def standing_still(self, domain: Domain, warnings: list[CodedWarning]) -> Reading:
        """Nothing that runs draws nothing. Outside the total, that is not worth a warning."""
        what = "counter did not move" if domain.unit == "joules" else "power reads zero"
        return self.unknown(domain.name, f"its {what}", warnings if domain.counted else [])

    def too_short(self, seconds: float) -> bool:
        return seconds < STEPS_FOR_A_WINDOW * self.resolution_seconds

    def too_short_warning(self) -> CodedWarning:
        return _too_short(self.name, self.resolution_seconds, self.coarse)


@lru_cache
def _too_short(name: str, step_seconds: float, coarse: bool) -> CodedWarning:
    fix, step = (
        "settle=True or benchmark()" if coarse else "benchmark()",
        format_seconds(step_seconds),
    )
    text = f"the window is too short for {name}, which updates every {step}: use {fix}"
    return CodedWarning(text, "too-short")
