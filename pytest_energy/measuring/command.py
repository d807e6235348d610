"""Measuring another program."""

import signal
import subprocess
import sys
from collections.abc import Sequence

from .gauges import own_gauge
from .measure import measure
from .measurement import Measurement
from .meter import Sources


def _largest_finished_child_bytes() -> int | None:
    """The kernel's exact figure. It starts from our own size, so it tells only above that."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    child, own = (
        resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit,
        own_gauge().read()[1],
    )
    return child if child > own + 2**20 else None


def measure_command(
    command: Sequence[str], *, sources: Sources = None, idle: bool = False, settle: bool = False
) -> tuple[int, Measurement]:
    """Run a command in the foreground, from the main thread; give its exit code and figures."""
    with measure(sources=sources, idle=idle, settle=settle) as result:
        process = subprocess.Popen(command)
        # The terminal sends Ctrl-C to the command too, which decides what happens then.
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        terminate = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            code = process.wait()
        finally:
            signal.signal(signal.SIGINT, interrupt)
            signal.signal(signal.SIGTERM, terminate)
    code = code if code >= 0 else 128 - code  # as a shell reports death by a signal
    exact = _largest_finished_child_bytes()
    if exact and exact >= (result.peak_memory or 0):
        warnings = [warning for warning in result.warnings if "lower bound" not in warning]
        return code, result.figures(peak_memory=exact, warnings=warnings)
    if not result.peak_memory:
        unseen = "peak memory is unknown: the command ended before it was sampled"
        return code, result.figures(peak_memory=None, warnings=[*result.warnings, unseen])
    return code, result.figures()
