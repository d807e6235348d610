"""What ran by turns with a result, for its ratio budgets."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .codec import Amount


@dataclass(frozen=True)
class Share:
    """One metric's figure for a result, and for its reference."""

    own: Amount
    theirs: Amount
    low: Amount | None = None
    high: Amount | None = None
    """The interval of own ÷ theirs, for a noisy figure."""
    room: Amount | None = 0
    """How much more either may have been, if it is a lower bound. None if nobody knows."""

    @property
    def ratio(self) -> float | None:
        return self.own / self.theirs if self.theirs else None


@dataclass(frozen=True)
class Reference:
    """The first candidate of a comparison, or a benchmark's `reference`, beside one result."""

    name: str
    shares: Mapping[str, Share] = field(default_factory=dict)
    """By metric, for those that both have."""
