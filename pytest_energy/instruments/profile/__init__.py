"""Which functions a window's or a call's energy goes to."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import ClassVar

from ...results.profile import Frame, Profile, Stack
from ...runtime.system import time
from ..protocol import Instrument, Observation, Occasion, Round, Setting, Stage, Turn
from .sampler import OTHER_THREADS, Sampler
from .stacks import is_setup, stack_of

_GENTLE_SECONDS, _FINE_SECONDS = 0.005, 0.001
_KEPT_STACKS = 1000


class WindowProfiler(Instrument):
    """It shares the window with the other instruments, so it samples seldom."""

    watches: ClassVar[Sequence[Occasion]] = ("window",)

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.profile_windows

    def start(self) -> None:
        self._begin()

    def stop(self) -> Observation:
        return self._end(_KEPT_STACKS if self.setting.profile else None)

    def _begin(self) -> None:
        sensors = self.setting.sensors
        self._children, self._began = sensors.cpu.children_seconds(), time.perf_counter()
        # Where a profile is all that is wanted of the run, its cost does not matter.
        self._sampler = Sampler(sensors, _FINE_SECONDS if self.setting.profile else _GENTLE_SECONDS)

    def _end(self, most_stacks: int | None) -> Observation:
        sampler, sensors = self._sampler, self.setting.sensors
        sampler.stop()
        seconds = time.perf_counter() - self._began
        used: dict[Stack, float] = {}
        for key, cpu_seconds in sampler.cpu_seconds.items():
            if not is_setup(codes := sampler.codes[key]):
                stack = (Frame("(other threads)"),) if key == OTHER_THREADS else stack_of(codes)
                used[stack] = used.get(stack, 0) + cpu_seconds
        if (children := sensors.cpu.children_seconds() - self._children) > 0:
            used[Frame("(child processes)"),] = children
        # A sensor goes on counting while the code waits. An estimate does not.
        waiting = 0.0
        if any(
            c.provenance == "measured" and not c.name.startswith("nvml") for c in sensors.channels
        ):
            by_time = sampler.waiting_seconds / seconds
            waiting = sampler.waiting_joules / sampler.joules if sampler.joules else by_time
            waiting *= max(0.0, 1 - children / (sampler.waiting_seconds or seconds))
        total = sum(used.values())
        shares = {stack: (1 - waiting) * each / total for stack, each in used.items()}
        if waiting or not shares:
            shares[Frame("(waiting)"),] = waiting if shares else 1.0
        return Observation({"profile": Profile(shares, sampler.samples).to_dict(most_stacks)})


class PassProfiler(WindowProfiler):
    """For a gated result, whose own figures must not be slowed: further calls, sampled finely."""

    watches = ("own pass",)
    chooses_calls = True
    _in_benchmark = False

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.profile > 0

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        self._seconds = self.setting.profile
        self._in_benchmark, self._calls = True, max(1, round(self._seconds / 10 / turn.seconds))
        self._begin()
        yield
        self._seen = self._end(_KEPT_STACKS)

    def next_calls(self) -> int:
        return self._calls if time.perf_counter() - self._began < self._seconds else 0

    def start(self) -> None:
        if not self._in_benchmark:
            super().start()

    def stop(self) -> Observation:
        return Observation({}) if self._in_benchmark else super().stop()

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return self._seen
