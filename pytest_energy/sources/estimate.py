"""The model for machines without a sensor: CPU seconds × watts for each busy logical CPU."""

import sys

from ..errors import SourceError
from ..system import math
from ..warning import CodedWarning
from .channel import Channel
from .processor import this_processor
from .protocol import Domain, Reading

# Windows accounts CPU time in scheduler ticks.
_CPU_CLOCK_SECONDS = 1 / 64 if sys.platform == "win32" else 1e-6


class Estimate(Channel[None]):
    """It has nothing to read: every window already knows its CPU time."""

    provenance = "estimated"

    def __init__(self, watts: str = "") -> None:
        self.spec = f"estimate:{watts}"
        processor = this_processor()
        self.busy_watts = processor.busy_watts
        self.idle_share = processor.idle_watts / processor.busy_watts
        if watts:
            try:
                self.busy_watts, self.idle_share = float(watts), 0.0
            except ValueError:
                self.busy_watts = math.nan
            if not 0 < self.busy_watts < math.inf:
                raise SourceError(f"estimate:{watts} needs watts above zero, as in estimate:4.5")
        device = f"{self.busy_watts:g} W for each busy CPU"
        super().__init__("estimate", [Domain("cpu", "joules", _CPU_CLOCK_SECONDS, device=device)])
        self.coarse = False

    def mark(self, quick: bool = False) -> None:
        return None

    def readings(
        self,
        start: None,
        end: None,
        seconds: float,
        cpu_seconds: float,
        warnings: list[CodedWarning],
    ) -> dict[str, Reading]:
        if self.too_short(seconds) and not cpu_seconds:
            warnings.append(self.too_short_warning())
        watts = self.busy_watts
        return {"cpu": self.reading(cpu_seconds * watts, _CPU_CLOCK_SECONDS * watts)}
