"""Measuring another program."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence

from ..instruments.memory.gauges import MAXRSS_BYTES, lifetime_peak
from ..results.measurement import Measurement
from ..sources.pool import Sources
from ..warning import CodedWarning
from .measure import measure

_UNSEEN = CodedWarning("peak memory is unknown: the command ended before it was sampled", "unknown")


def _wait(process: "subprocess.Popen[bytes]") -> tuple[int, int]:
    """Its exit code and peak memory. That of all our children may hold a shell's earlier ones."""
    if sys.platform == "win32":
        return process.wait(), 0
    try:
        _, status, usage = os.wait4(process.pid, 0)
    except ChildProcessError:  # passing a signal on can reap it first
        return process.wait(), 0
    process.returncode = os.waitstatus_to_exitcode(status)
    return process.returncode, usage.ru_maxrss * MAXRSS_BYTES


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
            code, exact = _wait(process)
        finally:
            signal.signal(signal.SIGINT, interrupt)
            signal.signal(signal.SIGTERM, terminate)
    code = code if code >= 0 else 128 - code  # as a shell reports death by a signal
    if "peak_memory" not in result.unseen:
        return code, result
    # The kernel's figure starts from our own size, so it tells only above that.
    if exact > lifetime_peak() + 2**20 and exact >= (result.peak_memory or 0):
        warnings = [warning for warning in result.warnings if warning.code != "lower-bound"]
        unseen = {name: room for name, room in result.unseen.items() if name != "peak_memory"}
        return code, result.figures(peak_memory=exact, warnings=warnings, unseen=unseen)
    if not result.peak_memory:
        return code, result.figures(peak_memory=None, warnings=[*result.warnings, _UNSEEN])
    return code, result
