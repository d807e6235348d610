"""The model for machines without a sensor: watts for each busy CPU, and maybe for the machine."""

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
    """On a machine that runs nothing else, the code pays for the idle CPUs, even as it waits."""
    idle_watts = processor.idle_watts * cpus
    return Terms(idle_watts, processor.busy_watts - processor.idle_watts, idle_watts)


def twin_name() -> str:
    """What machines have in common that can share a calibration."""
    return f"{this_processor().model}, {os.cpu_count()} CPUs"


class Estimate(Channel[None]):
    """The channel that works joules out from CPU time.

    It has nothing to read: every window already knows its CPU time.
    """

    provenance = "estimated"

    def __init__(self, target: str = "") -> None:
        self.spec, self._idle_share = f"estimate:{target}", 0.0
        name, processor = BY_CPU_TIME, this_processor()
        if not target:
            self.terms = Terms(0.0, processor.busy_watts)
            self._idle_share = processor.idle_watts / processor.busy_watts
        elif target == "dedicated":
            name, self.terms = self.spec, dedicated(processor, os.cpu_count() or 1)
        elif (watts := _watts_in(target)) is not None:
            self.terms = Terms(0.0, watts)
        else:
            name = "estimate:calibrated"
            self._read_calibration(abspath(expanduser(target)))
        device = f"{self.terms.cpu_watts:g} W for each busy CPU"
        if name != BY_CPU_TIME:
            device += f", and {self.terms.wall_watts:g} W while any is"
        if self.terms.idle_watts:
            device += f"; {self.terms.idle_watts:g} W at rest"
        super().__init__(name, [Domain("cpu", "joules", tick_seconds(), device=device)])
        self.coarse = False

    def _read_calibration(self, path: str) -> None:
        self.spec = f"estimate:{path}"  # a worker runs in another folder
        self.terms, machine = read(path)
        if machine != twin_name():
            text = f"the calibration is that of {machine}, and this is {twin_name()}"
            self.notes = [CodedWarning(f"{text}: its joules may be far off", "other-machine")]
        if not self.terms.idle_watts:
            text = (
                "the calibration lacks the power at rest, so waiting counts as free: run "
                "`pytest-energy calibrate` again"
            )
            self.notes = [*self.notes, CodedWarning(text, "no-idle-power")]

    @property
    def shortest_round_seconds(self) -> float:
        return _TICKS_FOR_A_ROUND * self.resolution_seconds

    def above_idle(self, joules: float, seconds: float) -> float:
        """Less what the machine, or the CPUs that were busy, would have used at rest."""
        return joules * (1 - self._idle_share) - self.terms.idle_watts * seconds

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
        doubt = self.resolution_seconds * self.terms.one_cpu_watts
        return {"cpu": self.reading(self.terms.joules(seconds, cpu_seconds), doubt)}


def _watts_in(text: str) -> float | None:
    try:
        watts = float(text)
    except ValueError:
        return None
    if not 0 < watts < math.inf:
        raise SourceError(f"estimate:{text} needs watts above zero, as in estimate:4.5")
    return watts
