"""Which functions a window's or a call's energy goes to."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import ClassVar

from ...results.profile import Frame, Profile, Stack
from ...runtime.system import time
from ..protocol import Instrument, Observation, Occasion, Round, Setting, Stage, Turn
from .sampler import OTHER_THREADS, Sampler
from .stacks import is_setup, stack_of
from .threads import Key

_GENTLE_SECONDS, _FINE_SECONDS = 0.005, 0.001
_KEPT_STACKS = 1000
_WAITING = Frame("(waiting)")


class WindowProfiler(Instrument):
    """The profile of one window. Other instruments watch that too, so it samples seldom."""

    watches: ClassVar[Sequence[Occasion]] = ("window",)

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.profile_windows

    def start(self) -> None:
        self._begin()

    def stop(self) -> Observation:
        return self._end(_KEPT_STACKS if self.setting.profile else None)

    @property
    def _is_for_blame(self) -> bool:
        """Only the search for a regression profiles both the first call and further ones."""
        return bool(self.setting.profile and self.setting.profile_windows)

    def _begin(self) -> None:
        sensors = self.setting.sensors
        self._children, self._began = sensors.cpu.children_seconds(), time.perf_counter()
        # Where a profile is all that is wanted of the run, its cost does not matter.
        seconds = _FINE_SECONDS if self.setting.profile else _GENTLE_SECONDS
        self._sampler = Sampler(sensors, seconds, follows_tasks=self._is_for_blame)

    def _end(self, most_stacks: int | None) -> Observation:
        sampler, sensors = self._sampler, self.setting.sensors
        sampler.stop()
        seconds = time.perf_counter() - self._began
        used, idle = self._by_stack(sampler.cpu_seconds), self._by_stack(sampler.idle_seconds)
        if (children := sensors.cpu.children_seconds() - self._children) > 0:
            used[Frame("(child processes)"),] = children
        # A sensor goes on counting while the code waits. An estimate does not.
        waiting, idle_seconds = 0.0, sum(idle.values())
        if idle_seconds and any(
            c.provenance == "measured" and not c.name.startswith("nvml") for c in sensors.channels
        ):
            by_time = min(1.0, idle_seconds / seconds)
            waiting = sampler.waiting_joules / sampler.joules if sampler.joules else by_time
            waiting *= max(0.0, 1 - children / idle_seconds)
        shares = _scaled(used, 1 - waiting)
        for stack, share in _scaled(idle, waiting if used else 1.0).items():
            shares[(*stack, _WAITING)] = share
        profile = Profile(shares or {(_WAITING,): 1.0}, sampler.samples).to_dict(most_stacks)
        if self._is_for_blame:
            wall = _scaled(self._by_stack(sampler.wall_seconds), 1.0)
            profile["wall"] = Profile(wall, sampler.samples).to_dict(most_stacks)
        return Observation({"profile": profile})

    def _by_stack(self, seconds: Mapping[Key, float]) -> dict[Stack, float]:
        found: dict[Stack, float] = {}
        for key, each in seconds.items():
            if each and not is_setup(codes := self._sampler.codes[key]):
                stack = (Frame("(other threads)"),) if key == OTHER_THREADS else stack_of(codes)
                found[stack] = found.get(stack, 0) + each
        return found


def _scaled(amounts: Mapping[Stack, float], total: float) -> dict[Stack, float]:
    """The same proportions, adding up to `total`."""
    before = sum(amounts.values())
    return {stack: total * each / before for stack, each in amounts.items() if total}


class PassProfiler(WindowProfiler):
    """The profile of a gated result, from further calls: its own figures must not be slowed."""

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
