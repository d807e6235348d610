"""The model for machines without a sensor: watts for each busy CPU, and maybe for being awake."""

from os.path import abspath, expanduser

from ..errors import SourceError
from ..runtime.system import math, os
from ..warning import CodedWarning
from .channel import Channel
from .processor import Processor, this_processor
from .protocol import Domain, Reading
from .terms import Terms, read
from .ticks import tick_seconds

BY_CPU_TIME = "estimate"
"""The name of the one that knows nothing of wall time."""
_TICKS_FOR_A_ROUND = 4


def dedicated(processor: Processor, cpus: int) -> Terms:
    """On a machine that runs nothing else, the code pays for the idle CPUs too."""
    return Terms(processor.idle_watts * cpus, processor.busy_watts - processor.idle_watts)


def twin_name() -> str:
    """What machines have in common that can share a calibration."""
    return f"{this_processor().model}, {os.cpu_count()} CPUs"


class Estimate(Channel[None]):
    """The channel that works joules out from CPU time.

    It has nothing to read: every window already knows its CPU time.
    """

    provenance = "estimated"

    def __init__(self, target: str = "") -> None:
        self.spec, self._idle = f"estimate:{target}", Terms(0.0, 0.0)
        name, processor = BY_CPU_TIME, this_processor()
        if not target:
            self.terms = Terms(0.0, processor.busy_watts)
            self._idle = Terms(0.0, processor.idle_watts)
        elif target == "dedicated":
            name, self.terms = self.spec, dedicated(processor, os.cpu_count() or 1)
            self._idle = Terms(self.terms.wall_watts, 0.0)
        elif (watts := _watts_in(target)) is not None:
            self.terms = Terms(0.0, watts)
        else:
            name = "estimate:calibrated"
            self._read_calibration(abspath(expanduser(target)))
        device = f"{self.terms.cpu_watts:g} W for each busy CPU"
        if name != BY_CPU_TIME:
            device += f", and {self.terms.wall_watts:g} W while any is"
        super().__init__(name, [Domain("cpu", "joules", tick_seconds(), device=device)])
        self.coarse = False

    def _read_calibration(self, path: str) -> None:
        self.spec = f"estimate:{path}"  # a worker runs in another folder
        self.terms, machine = read(path)
        if machine != twin_name():
            text = f"the calibration is that of {machine}, and this is {twin_name()}"
            self.notes = [CodedWarning(f"{text}: its joules may be far off", "other-machine")]

    @property
    def shortest_round_seconds(self) -> float:
        return _TICKS_FOR_A_ROUND * self.resolution_seconds

    def above_idle(self, joules: float, seconds: float) -> float:
        """Less what the processor's table says an idle machine would use, if that was the basis."""
        awake = min(seconds, joules / sum(self.terms))
        cpu_seconds = (joules - self.terms.wall_watts * awake) / (self.terms.cpu_watts or math.inf)
        return joules - self._idle.joules(seconds, cpu_seconds)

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
        doubt = self.resolution_seconds * sum(self.terms)
        return {"cpu": self.reading(self.terms.joules(seconds, cpu_seconds), doubt)}


def _watts_in(text: str) -> float | None:
    try:
        watts = float(text)
    except ValueError:
        return None
    if not 0 < watts < math.inf:
        raise SourceError(f"estimate:{text} needs watts above zero, as in estimate:4.5")
    return watts
