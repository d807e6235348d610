"""Joules and CPU time: of one window, and of a benchmark's rounds."""

import sys
from collections.abc import Mapping

from ...results.measurement import Measurement
from ...sources.protocol import Reading
from ...sources.sensors import Sensors
from ...warning import CodedWarning
from ..protocol import Observation

_HIGHEST_PROCESSOR_WATTS = 500
_ESCAPED = CodedWarning(
    "the estimate is a lower bound: the CPU time of a process that outlives its parent (as with "
    "a shell's `cmd &`), or that ends while SIGCHLD is ignored, is not counted; wait for it"
    if sys.platform != "win32"
    else "the estimate is a lower bound: this system does not tell child processes' CPU time",
    "children-escaped",
)


def observed(
    sensors: Sensors, domains: Mapping[str, Reading], warnings: list[CodedWarning], escaped: bool
) -> Observation:
    """The domains with their total. The parts' errors move together, so they add."""
    joules = doubt = 0.0
    values: dict[str, object] = {"domains": domains}
    for name in sensors.counted:
        if (part := domains[name]).joules is None:
            values["joules"] = None
            break
        joules, doubt = joules + part.joules, doubt + (part.uncertainty or 0)
    else:
        values["joules"], values["uncertainty"] = joules, doubt
    seen = Observation(values, [*sensors.notes, *warnings])
    if escaped:
        seen.warnings.append(_ESCAPED)
    if escaped or (warnings and any(each.code == "counter-paused" for each in warnings)):
        seen.unseen["joules"] = None
    return seen


def escapes(sensors: Sensors) -> int:
    """A sensor sees every process, so only an estimate can lose one."""
    return 0 if sensors.provenance == "measured" else sensors.cpu.look()[1]


def one_call_uncertainty(sensors: Sensors, call: Measurement, watts: float | None) -> float:
    """A call shorter than a counter's step reads as nothing, or as a whole step at these watts."""
    if sensors.coarse:
        return call.uncertainty or 0.0
    step = max(channel.resolution_seconds for channel in sensors.channels)
    return min(max(call.uncertainty or 0, (watts or 0) * step), _HIGHEST_PROCESSOR_WATTS * step)
