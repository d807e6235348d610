"""How fast the machine is right now, from fixed work that runs between a benchmark's rounds.

On a shared machine the same code can take twice the CPU time from one minute to the next, and
interpreted code suffers more than vector arithmetic does. So there is a yardstick for each kind.

Stored baselines hold these times: a yardstick whose work changes needs a new name.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from zlib import compress

from .. import stats
from ..runtime.system import math, time
from .accelerators import real
from .crowding import Crowding
from .protocol import Instrument, Observation, Occasion, Round, Setting, Stage, Turn

_SHARE_OF_A_ROUND = 0.04
_WINDOW_SECONDS = 0.05
"""Beside a single window, the yardsticks run as for a round this long."""


def _interpret() -> None:
    total, table = 0, {}
    for i in range(2000):
        total += i * i % 7
        table[i & 255] = str(i)


@cache
def _compiled(library: str) -> Callable[[], object]:
    """Work too small for the library to start its threads. torch starts them even for this."""
    if library == "zlib":
        text = b"".join(b"%d " % (i * i) for i in range(1500))
        return lambda: compress(text, 1)
    matrix = sys.modules[library].ones((60, 60), dtype="float32")
    return lambda: [matrix @ matrix for _ in range(30)]


class Pace(Instrument):
    """Times the yardsticks. Its field, `pace`, is no metric: it corrects another day's figures."""

    def __init__(self, setting: Setting, occasion: Occasion) -> None:
        self.setting, self.occasion = setting, occasion
        self._yardsticks: dict[str, Callable[[], object]] = {}
        self._samples: list[dict[str, float]] = []
        self._round_seconds = _WINDOW_SECONDS
        self._sample_is_due = False

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.paced

    def _sample(self) -> None:
        """Time each yardstick, for longer after a longer round."""
        if not self._yardsticks:
            self._crowding = Crowding(self.setting.sensors.cpu)
            # NumPy only if the program has imported it: importing it would disturb the program.
            loaded = ["numpy"] if real(sys.modules.get("numpy"), "ones.__name__") else []
            self._yardsticks = {"interpreter": _interpret}
            self._yardsticks |= {name: _compiled(name) for name in (*loaded, "zlib")}
            for work in self._yardsticks.values():
                work()
        each, sample = min(0.02, self._round_seconds * _SHARE_OF_A_ROUND), {}
        # A CPU clock that moves in ticks cannot time so little work.
        clock = time.perf_counter if self.setting.sensors.counts_ticks else time.thread_time
        for name, work in self._yardsticks.items():
            passes, used, start = 0, 0.0, clock()
            while used <= each:
                work()
                passes, used = passes + 1, clock() - start
            sample[name] = used / passes
        self._samples.append(sample)

    def start(self) -> None:
        if self.occasion == "window":
            self._sample()

    def stop(self) -> Observation:
        if self.occasion != "window":
            return Observation({})
        self._sample()
        return self.summarize([])

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        # A coarse sensor would count the yardsticks, so there they stay outside the turn.
        if (stage == "turn" and not self._samples) or (stage == "round" and self._sample_is_due):
            self._sample()
        began = self.setting.sensors.clock.now()
        self._sample_is_due = False
        yield
        if stage == "round":
            self._round_seconds = self.setting.sensors.clock.now() - began
            self._sample_is_due = not self.setting.sensors.coarse
        elif stage == "turn":
            self._sample()

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        samples, scatter = self._samples, None
        seconds = {name: stats.mean([s[name] for s in samples]) for name in self._yardsticks}
        joules = [(each.totals.get("joules") or 0) / each.calls for each in rounds]
        if len(samples) == len(joules) + 1 > 2 and all(joules):
            speeds = [math.prod(each.values()) ** (1 / len(each)) for each in samples]
            paced = [j / (a + b) for j, a, b in zip(joules, speeds, speeds[1:], strict=False)]
            # Energy that doesn't follow the CPU's speed is steadier as it is.
            scatter = min(_relative_error(paced), _relative_error(joules))
        pace = {"seconds": seconds, "scatter": scatter}
        return Observation({"pace": {**pace, "crowding": self._crowding.so_far()}})


def _relative_error(values: Sequence[float]) -> float:
    batches = stats.batch_means(values)
    return stats.deviation(batches) / stats.mean(batches) / math.sqrt(len(batches))
