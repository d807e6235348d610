"""How long the code was ready to run while other programs had the CPU. Only Linux tells.

Beside a busy neighbour that can be half of its wall time, and none of it is the code's own doing.
"""

from collections.abc import Sequence
from functools import cache

from ..runtime.system import os, read_file, time
from ..sources.processor import usable_cpus
from .protocol import Instrument, Observation, Round, Setting, per_call

_FILE, _FIELD = "/proc/thread-self/schedstat", "queued_seconds"
_cpus = cache(usable_cpus)


def _queued_seconds() -> float:
    return int(read_file(_FILE).split()[1]) / 1e9


class Queueing(Instrument):
    """Gives `queued_seconds`, which the gate leaves out of wall time. It is no metric itself."""

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.gated and os.access(_FILE, os.R_OK)

    def start(self) -> None:
        self._began = time.process_time(), time.perf_counter(), _queued_seconds()

    def stop(self) -> Observation:
        queued, now, used = _queued_seconds(), time.perf_counter(), time.process_time()
        # Code with more threads than there are CPUs waits for itself, on any day.
        least = (used - self._began[0]) / _cpus()
        seconds = min(queued - self._began[2], now - self._began[1] - least)
        return Observation({_FIELD: max(0.0, seconds)})

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return Observation({_FIELD: per_call(rounds, _FIELD)})
