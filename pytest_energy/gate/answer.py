"""What one kind of sample says about one metric."""

from typing import NamedTuple

from ..results.checks import Check, Obstacle


class Answer(NamedTuple):
    """A check, and whether more samples could change it."""

    check: Check
    is_firm: bool
    if_too_wide: Obstacle | None = None
    """What to tell the user if its interval stays too wide to pass."""
    lacks_only_confirmation: bool = False
    """Whether it would be a firm regression if a second process showed the same."""


BLIND_SPOT = 0.25
"""An interval that cannot prove the tolerance still passes if it rules out this much growth."""


def rules_out_gross_growth(check: Check) -> bool:
    return check.remedy is None and check.high is not None and check.high <= 1 + BLIND_SPOT
