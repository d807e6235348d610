"""Loads on one CPU and on all, measured by a sensor, for fitting the estimate's terms."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

from ..errors import EnergyError
from ..instruments.energy.coarse import StepWatcher
from ..runtime.system import math
from ..sources.kinds import kind_of
from ..sources.processor import usable_cpus
from ..sources.sensors import Sensors
from ..sources.terms import Run
from ..warning import CodedWarning

# Interpreted code, arithmetic and memory traffic in turn. It ends when its input does.
_LOAD = """
import hashlib, os, sys, threading
threading.Thread(target=lambda: (sys.stdin.read(), os._exit(0)), daemon=True).start()
block = bytes(4_000_000)
print(flush=True)
while True:
    sorted(str(i * 7919 % 10007) for i in range(20_000))
    hashlib.sha256(block).digest()
    bytearray(block)
"""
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


@contextlib.contextmanager
def _busy(cpus: int) -> Iterator[None]:
    command, pipe = [sys.executable, "-I", "-S", "-c", _LOAD], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        loads = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            for _ in range(cpus)
        ]
        for load in loads:
            assert load.stdout
            load.stdout.readline()
        yield


def _measure(sensors: Sensors, seconds: float) -> Run:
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
    if None in parts or not cpu_seconds:
        cause = "; ".join(warnings) or "the CPU time of child processes is not known here"
        raise EnergyError(f"the load could not be measured: {cause}")
    return Run(seconds, cpu_seconds, sum(part or 0 for part in parts))


def measure_loads(sensors: Sensors, seconds: float) -> Iterator[Run]:
    """No sleep is among them: a machine at rest says nothing of what waking it costs."""
    fitted_domains(sensors)
    cpus = usable_cpus()
    sensors.hold()
    try:
        # Up and down again, so that warming up cancels.
        for count in (1, cpus, cpus, 1):
            with _busy(count):
                yield _measure(sensors, seconds)
    finally:
        sensors.release()
