"""What a whole pytest run cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, get_args

from ..sources.protocol import Provenance
from .fields import choice, number, numbers


@dataclass(frozen=True)
class SessionCost:
    """From the start of Python to the last test's end, with every child process."""

    joules: float | None
    provenance: Provenance
    seconds: float
    parts: Mapping[str, float]
    """They add up to `joules`."""
    fixtures: Mapping[str, float]
    """The hungriest, with their set-up and teardown."""
    extrapolated_seconds: float = 0.0
    """The start-up that came before a sensor was opened. It is charged the run's mean power."""

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "SessionCost":
        return cls(
            number(data, "joules"),
            choice(data, "provenance", get_args(Provenance)),
            number(data, "seconds") or 0.0,
            {name: joules or 0.0 for name, joules in numbers(data, "parts").items()},
            {name: joules or 0.0 for name, joules in numbers(data, "fixtures").items()},
            number(data, "extrapolated_seconds") or 0.0,
        )
