"""Wall time without the waits for a CPU that other programs had. Only Linux tells those.

Beside a busy neighbour they can be half of a call's time, and none of it is the code's own doing.
"""

from collections.abc import Sequence
from functools import cache

from ..runtime.system import os, read_file, time
from ..sources.processor import usable_cpus
from .protocol import Instrument, Observation, Round, Setting, per_call

_FILE, _FIELD = "/proc/thread-self/schedstat", "own_seconds"
_cpus = cache(usable_cpus)


def _own_clock() -> float:
    """A clock that stands still while this thread is ready to run, and does not."""
    while True:
        before, now, after = _queued(), time.perf_counter(), _queued()
        if before == after:
            return now - before


def _queued() -> float:
    return int(read_file(_FILE).split()[1]) / 1e9


class Queueing(Instrument):
    """Gives `own_seconds`, the wall time that the gate judges. It is no metric itself."""

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.gated and os.access(_FILE, os.R_OK)

    def start(self) -> None:
        self._used, self._began = time.process_time(), _own_clock()

    def stop(self) -> Observation:
        seconds = _own_clock() - self._began
        # Code with more threads than there are CPUs waits for itself, on any day.
        return Observation({_FIELD: max(seconds, (time.process_time() - self._used) / _cpus())})

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return Observation({_FIELD: per_call(rounds, _FIELD)})
