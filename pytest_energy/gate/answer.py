"""What one kind of sample says about one metric."""

from typing import NamedTuple

from ..results.checks import Check, Obstacle


class Answer(NamedTuple):
    """A check, and whether more samples could change it."""

    check: Check
    is_firm: bool
    if_too_wide: Obstacle | None = None
    """What to tell the user if its interval stays too wide to pass."""
    gross_in_runs: int = 0
    """In how many runs a stored figure shows growth that no ordinary drift explains."""


BLIND_SPOT = 0.25
"""An interval that cannot prove the tolerance still passes if it rules out this much growth."""


def rules_out_gross_growth(check: Check) -> bool:
    return check.remedy is None and check.high is not None and check.high <= 1 + BLIND_SPOT
