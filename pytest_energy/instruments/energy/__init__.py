"""Joules and CPU time: of one window, and of a benchmark's rounds."""

from collections.abc import Mapping

from ...results.measurement import Measurement
from ...sources.protocol import Reading
from ...sources.sensors import Sensors
from ...warning import CodedWarning
from ..protocol import Observation

_HIGHEST_PROCESSOR_WATTS = 500
_ESCAPED = CodedWarning(
    "the estimate is a lower bound: the CPU time of a process that outlives its parent (as with "
    "a shell's `cmd &`), or that ends while SIGCHLD is ignored, is not counted; wait for it",
    "children-escaped",
)


def observed(
    sensors: Sensors, domains: Mapping[str, Reading], warnings: list[CodedWarning], escaped: bool
) -> Observation:
    """The domains with their total. The parts' errors move together, so they add."""
    seen = Observation(
        {
            "joules": sensors.total({name: r.joules for name, r in domains.items()}),
            "uncertainty": sensors.total({name: r.uncertainty for name, r in domains.items()}),
            "domains": domains,
        },
        [*sensors.notes, *warnings],
    )
    if escaped:
        seen.merge(Observation({}, [_ESCAPED], {"joules": None}))
    return seen


def escapes(sensors: Sensors) -> int:
    """A sensor sees every process, so only an estimate can lose one."""
    return 0 if sensors.provenance == "measured" else sensors.cpu.escapes()


def one_call_uncertainty(sensors: Sensors, call: Measurement, watts: float | None) -> float:
    """A call shorter than a counter's step reads as nothing, or as a whole step at these watts."""
    if sensors.coarse:
        return call.uncertainty or 0.0
    step = max(channel.resolution_seconds for channel in sensors.channels)
    return min(max(call.uncertainty or 0, (watts or 0) * step), _HIGHEST_PROCESSOR_WATTS * step)
