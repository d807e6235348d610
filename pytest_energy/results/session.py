"""What a whole pytest run cost."""

from collections.abc import Mapping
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
