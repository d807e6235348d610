"""What a gated result is held to."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from .codec import Amount

DEFAULT_TOLERANCE = 0.05


@dataclass(frozen=True)
class Rules:
    """A test's tolerance, budgets and exemptions.

    They are resolved when the test is collected, and are saved with its results, so whoever judges
    those later holds them to the same rules.
    """

    tolerance: Amount = DEFAULT_TOLERANCE
    """The growth that is allowed, as a share."""
    tolerance_is_own: bool = False
    """Whether the test's marker set it, so that no option replaces it."""
    budgets: Mapping[str, Amount] = field(default_factory=dict)
    """By the marker's keyword, such as ``max_joules``."""
    first_call: bool = True
    """Whether a benchmark's first call is judged too."""
    accepted: str | None = None
    """What lets its regression through, such as ``--energy-accept test_parse``."""
    strict: bool = False
    """Whether every check that is `new` or `inconclusive` fails."""
