"""How fast the machine is right now, from fixed work that runs between a benchmark's rounds.

On a shared machine the same code can take twice the CPU time from one minute to the next, and
interpreted code suffers more than vector arithmetic does. So there is a yardstick for each kind,
and a benchmark's own mix of the two is sampled while it warms up.

Stored baselines hold these times: a yardstick whose work changes needs a new name.
"""

import contextlib
import math
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import FrameType

from .. import stats

INTERPRETER = "interpreter"
NATIVE = ("torch", "numpy", "zlib")
"""Yardsticks of compiled code, best first."""

_SHARE_OF_A_ROUND = 0.04
_LOOK_SECONDS = 0.0003
_TEXT = b"".join(b"%d " % (i * i) for i in range(1500))


@dataclass(frozen=True)
class Pace:
    seconds: Mapping[str, float]
    """CPU time of each yardstick."""
    native_share: float | None = None
    """The share of the measured code's CPU time that was spent in long compiled calls."""
    scatter: float | None = None
    """The relative standard error of the rounds' energy, with the pace taken out."""

    def change_since(self, old: "Pace") -> tuple[float, float] | None:
        """The logarithms of how much slower interpreted and compiled code are now."""
        logs = {
            name: math.log(now / old.seconds[name])
            for name, now in self.seconds.items()
            if now and old.seconds.get(name)
        }
        native = next((logs[name] for name in NATIVE if name in logs), None)
        return None if native is None or INTERPRETER not in logs else (logs[INTERPRETER], native)


def _interpret() -> None:
    total, table = 0, {}
    for i in range(2000):
        total += i * i % 7
        table[i & 255] = str(i)


@cache
def _arithmetic(library: str) -> Callable[[], object]:
    """Products too small for the library to start its threads."""
    module = sys.modules[library]
    place = {"device": "cpu"} if library == "torch" else {}
    with module.inference_mode(False) if library == "torch" else contextlib.nullcontext():
        matrix = module.ones((60, 60), dtype=module.float32, **place)
    return lambda: [matrix @ matrix for _ in range(30)]


def _yardsticks() -> dict[str, Callable[[], object]]:
    """Only libraries that the program has imported: importing one would take seconds."""
    found: dict[str, Callable[[], object]] = {INTERPRETER: _interpret}
    found |= {name: _arithmetic(name) for name in NATIVE[:2] if _loaded(name)}
    return found | {"zlib": lambda: zlib.compress(_TEXT, 1)}


def _loaded(name: str) -> bool:
    return getattr(getattr(sys.modules.get(name), "ones", None), "__name__", None) == "ones"


class Pacer:
    def __init__(self) -> None:
        self._yardsticks = _yardsticks()
        self._samples: list[dict[str, float]] = []
        self._native_share: float | None = None
        for work in self._yardsticks.values():
            work()

    def sample(self, round_seconds: float) -> None:
        """Time each yardstick, for longer after a longer round."""
        each = min(0.02, round_seconds * _SHARE_OF_A_ROUND)
        sample = {}
        for name, work in self._yardsticks.items():
            passes, used, start = 0, 0.0, time.thread_time()
            while used <= each:
                work()
                passes, used = passes + 1, time.thread_time() - start
            sample[name] = used / passes
        self._samples.append(sample)

    @contextlib.contextmanager
    def profiling(self) -> Iterator[None]:
        """Look in on this thread. Code that lets us in at once and hasn't moved on is compiled."""
        watched, done = threading.get_ident(), threading.Event()
        used = [0.0, 0.0]

        def others_seconds() -> float:
            return time.process_time() - time.thread_time()

        def look() -> None:
            place: tuple[FrameType, int] | None = None
            cpu, now = others_seconds(), time.perf_counter()
            while not done.wait(_LOOK_SECONDS):
                frame = sys._current_frames()[watched]
                before, place = (place, cpu, now), (frame, frame.f_lasti)
                cpu, now = others_seconds(), time.perf_counter()
                prompt = now - before[2] < 0.8 * sys.getswitchinterval()
                if before[0]:
                    used[prompt and place == before[0]] += max(0.0, cpu - before[1])

        thread = threading.Thread(target=look, name="pytest-energy", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
        self._native_share = used[True] / sum(used) if sum(used) else 0.0

    def pace(self, round_joules: Sequence[float] = ()) -> Pace:
        samples = self._samples
        seconds = {name: stats.mean([s[name] for s in samples]) for name in self._yardsticks}
        share, scatter = self._native_share, None
        if len(samples) == len(round_joules) + 1 > 2 and all(round_joules):
            native = next(name for name in NATIVE if name in seconds)
            speeds = [
                s[INTERPRETER] ** (1 - (share or 0)) * s[native] ** (share or 0) for s in samples
            ]
            paced = [j / (a + b) for j, a, b in zip(round_joules, speeds, speeds[1:], strict=False)]
            # Energy that doesn't follow the CPU's speed is steadier as it is.
            scatter = min(map(_relative_error, (paced, round_joules)))
        return Pace(seconds, share, scatter)


def _relative_error(values: Sequence[float]) -> float:
    batches = stats.batch_means(values)
    return stats.deviation(batches) / stats.mean(batches) / math.sqrt(len(batches))
