"""The machine at rest and under load, measured by a sensor, for fitting the estimate's terms."""

from collections.abc import Iterator

from ..errors import EnergyError
from ..instruments.energy.coarse import StepWatcher
from ..runtime.system import math
from ..sources.kinds import kind_of
from ..sources.loads import busy_cpus
from ..sources.processor import usable_cpus
from ..sources.sensors import Sensors
from ..sources.terms import Run
from ..warning import CodedWarning

_STEPS = 4
_SETTLING_SHARE = 0.25


def fitted_domains(sensors: Sensors) -> list[str]:
    """A GPU has its own sensor on the twins too."""
    names = [name for name in sensors.counted if kind_of(name) != "gpu"]
    if sensors.provenance != "measured" or not sensors.own_share.domains:
        raise EnergyError(
            "calibrate needs a sensor of the processor or a watt meter, and there is none: "
            "`pytest-energy doctor` says why, and --source names one"
        )
    return names


def _measure(sensors: Sensors, seconds: float, cpus: int) -> Run:
    clock, warnings = sensors.clock, list[CodedWarning]()
    clock.sleep(_SETTLING_SHARE * seconds)
    with StepWatcher(sensors) as watcher:
        start = sensors.start(sensors.fine)
        clock.sleep(seconds)
        watcher.wait(_STEPS, start[0])
        end = sensors.end(sensors.fine)
    seconds, cpu_seconds, fine = sensors.between(sensors.fine, start, end, warnings)
    joules = {name: reading.joules for name, reading in fine.items()}
    for name, watts in watcher.watts(start[0], math.inf, warnings).items():
        joules[name] = watts.joules and watts.joules * seconds
    parts = [joules[name] for name in fitted_domains(sensors)]
    if None in parts or (cpus and not cpu_seconds):
        cause = "; ".join(warnings) or "the CPU time of child processes is not known here"
        raise EnergyError(f"the load could not be measured: {cause}")
    return Run(seconds, cpu_seconds, sum(part or 0 for part in parts))


def measure_loads(sensors: Sensors, seconds: float) -> Iterator[Run]:
    """The machine at rest, and then four loads."""
    fitted_domains(sensors)
    cpus = usable_cpus()
    sensors.hold()
    try:
        # Up and down again, so that warming up cancels.
        for count in (0, 1, cpus, cpus, 1):
            with busy_cpus(count):
                yield _measure(sensors, seconds, count)
    finally:
        sensors.release()
