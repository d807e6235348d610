"""What a whole pytest run cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..sources.protocol import Provenance
from .codec import Amount


@dataclass(frozen=True)
class SessionCost:
    """From the start of Python to the last test's end, with every child process."""

    joules: Amount | None
    provenance: Provenance
    seconds: Amount
    parts: Mapping[str, Amount]
    """They add up to `joules`."""
    fixtures: Mapping[str, Amount]
    """The hungriest, with their set-up and teardown."""
    extrapolated_seconds: Amount = 0.0
    """The start-up that came before a sensor was opened. It is charged the run's mean power."""
    is_lower_bound: bool = False


def total_of(costs: Sequence[SessionCost | None]) -> SessionCost | None:
    """Of runs on several machines. None unless all are known, and of one provenance."""
    known = [cost for cost in costs if cost and cost.joules is not None]
    if len(known) < len(costs) or len({cost.provenance for cost in known}) != 1:
        return None
    parts, fixtures = Counter[str](), Counter[str]()
    for cost in known:
        parts.update(cost.parts)
        fixtures.update(cost.fixtures)
    return SessionCost(
        sum(cost.joules or 0 for cost in known),
        known[0].provenance,
        sum(cost.seconds for cost in known),
        dict(parts),
        dict(fixtures.most_common()),
        sum(cost.extrapolated_seconds for cost in known),
        any(cost.is_lower_bound for cost in known),
    )
