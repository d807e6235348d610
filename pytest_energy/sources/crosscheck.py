"""A second opinion on a counter, from the power that the same device reports."""

from typing import NamedTuple

from ..warning import CodedWarning
from .kinds import highest_watts
from .protocol import Domain

LOOK_SECONDS = 0.05
_LONGEST_GAP_SECONDS = 0.3
_AVERAGING_SECONDS = 0.5
"""The power that a card reports may be that of half a second ago."""
ALLOWED_SHARE = 0.15


class PowerSum(NamedTuple):
    """The power readings so far, as energy."""

    time: float
    watts: float | None
    joules: float = 0.0
    doubt: float = 0.0
    """How much of what happened between the readings may have been missed."""
    stand_ins: int = 0
    """How often it took the counter's place."""

    def extended(self, now: float, watts: float | None, most_watts: float) -> "PowerSum":
        seconds, joules = now - self.time, 0.0
        doubt = most_watts * seconds
        if watts is not None and self.watts is not None:
            joules = (watts + self.watts) / 2 * seconds
            if seconds <= _LONGEST_GAP_SECONDS:
                doubt = abs(watts - self.watts) / 2 * seconds
        return PowerSum(now, watts, self.joules + joules, self.doubt + doubt, self.stand_ins)


def second_opinion(
    domain: Domain, counted: float, start: PowerSum, end: PowerSum
) -> list[CodedWarning]:
    """Warnings about the joules that were `counted` between two moments."""
    if start.stand_ins != end.stand_ins:
        text = f"the counter of {domain.name} could not be read throughout, so its power was used"
        return [CodedWarning(text, "power-used")]
    joules = end.joules - start.joules
    if start.watts is None or end.watts is None or not joules:
        return []
    ends = abs(end.watts - start.watts) * _AVERAGING_SECONDS
    ends += max(end.watts, start.watts) * domain.resolution_seconds
    if counted > joules:  # a short burst may fall between the card's own samples of its power
        ends += highest_watts(domain) * domain.resolution_seconds
    if abs(counted - joules) <= ALLOWED_SHARE * joules + ends + end.doubt - start.doubt:
        return []
    text = (
        f"the counter of {domain.name} shows {counted / joules:.0%} of the energy that its power "
        "readings add up to, so one of them is wrong; a watt meter can tell which"
    )
    return [CodedWarning(text, "counter-disagrees")]
