"""The outcome of judging one metric."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from .codec import Amount
from .metrics import Metric

Verdict = Literal["pass", "improved", "regressed", "inconclusive", "new", "accepted"]

BEST_TO_WORST: tuple[Verdict, ...] = (
    "improved", "pass", "new", "inconclusive", "accepted", "regressed",
)  # fmt: skip


@dataclass(frozen=True)
class Obstacle:
    """Why two figures cannot be compared, and the one command or option that mends it."""

    cause: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.cause}: {self.remedy}"


@dataclass(frozen=True)
class Check:
    """The verdict on one metric or budget, with the figures that it rests on.

    `low` and `high` bound the ratio of `new` to `old`. For a budget, `old` is the budget.
    """

    verdict: Verdict
    old: Amount | None = None
    new: Amount | None = None
    low: Amount | None = None
    high: Amount | None = None
    tolerance: Amount | None = None
    note: str | None = None
    """For a check that has a `remedy`, the cause. Results that share a cause have the same text."""
    remedy: str | None = None
    """What the user can do so that the figures can be compared. None if they were."""
    blocks: bool = False
    """Whether it fails its test though it is `new` or `inconclusive`."""

    @property
    def fails(self) -> bool:
        """Whether it fails its test."""
        return self.verdict == "regressed" or self.blocks

    @property
    def ratio(self) -> float | None:
        return self.new / self.old if self.old and self.new is not None else None

    @property
    def judged(self) -> bool:
        """Whether two figures were really compared."""
        return self.old is not None and self.new is not None

    def is_noise(self, metric: Metric) -> bool:
        """Whether the difference is below the least that this metric can show."""
        if self.old is None or self.new is None or metric.noise != "floor":
            return False
        return abs(self.new - self.old) <= metric.least_step

    def hindered_by(self, obstacle: Obstacle) -> "Check":
        """The same figures, as ones that could not be compared."""
        return replace(self, verdict="inconclusive", note=obstacle.cause, remedy=obstacle.remedy)

    def noting(self, more: str) -> "Check":
        return replace(self, note=f"{self.note}; {more}" if self.note else more)


def worst(verdicts: Iterable[Verdict]) -> Verdict | None:
    """`improved` counts where nothing is worse than `pass`: most changes move one metric only."""
    found = set(verdicts)
    if found == {"improved", "pass"}:
        return "improved"
    return max(found, key=BEST_TO_WORST.index, default=None)
