"""Which lines allocate, for the blame of a regression in memory. This is far too slow for more."""

import contextlib
import sys
import tracemalloc
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from gc import collect
from types import FrameType

from ..protocol import Instrument, Observation, Round, Setting, Stage, Turn
from . import tracing, unrecorded

Site = tuple[tuple[str, int], ...]
"""Files and lines, the outermost call first."""

_FRAMES, _KEPT_SITES, _LEAST_BYTES = 10, 300, 4096
_LEAK_SECONDS, _MOST_LEAK_CALLS = 0.02, 50


def _held() -> Counter[Site]:
    statistics = tracemalloc.take_snapshot().statistics("traceback")[:_KEPT_SITES]
    sizes = {tuple((f.filename, f.lineno) for f in s.traceback): s.size for s in statistics}
    return Counter({site: size for site, size in sizes.items() if site[-1][0] not in _OURS})


_OURS = (__file__, tracemalloc.__file__)


class _Peak:
    """Looks at each call and return, and notes what is held whenever there is a new high."""

    def __init__(self, wanted: float) -> None:
        self.sites, self._wanted = Counter[Site](), max(_LEAST_BYTES, wanted)
        tracemalloc.clear_traces()
        sys.setprofile(self._look)

    def _look(self, frame: FrameType, event: str, argument: object) -> None:
        now, peak = tracemalloc.get_traced_memory()
        if peak < self._wanted:
            return
        self.sites, self._wanted = _held(), 1.1 * peak
        # What has come and gone since the last look was a temporary of the code running here.
        caller: FrameType | None = frame.f_back if event == "call" else frame
        site: list[tuple[str, int]] = []
        while caller and len(site) < _FRAMES:
            site.insert(0, (caller.f_code.co_filename, caller.f_lineno or 0))
            caller = caller.f_back
        self.sites[tuple(site)] += peak - now
        tracemalloc.reset_peak()  # looking took memory too

    def end(self) -> dict[Site, int]:
        sys.setprofile(None)
        return dict(self.sites)


class WindowSites(Instrument):
    """The instrument that finds the lines which hold a window's peak."""

    watches = ("window",)

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return bool(setting.sites) and not tracemalloc.is_tracing()

    def start(self) -> None:
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(tracing(_FRAMES))
        self._peak = _Peak(0)

    def stop(self) -> Observation:
        with self._undo:
            return Observation({"sites": {"peak": self._peak.end()}})


class PassSites(Instrument):
    """The instrument that finds the lines behind a benchmark's peak and leak.

    One call shows how high the peak is, the next what it holds, and further ones what stays.
    """

    watches = ("own pass",)
    chooses_calls = True

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return WindowSites.is_wanted(setting)

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        self._sites, self._step = dict[str, dict[Site, int]](), ""
        self._steps = self._each_step(
            max(1, min(_MOST_LEAK_CALLS, round(_LEAK_SECONDS / turn.seconds)))
        )
        with unrecorded(), contextlib.closing(self._steps):
            yield

    def _each_step(self, leak_calls: int) -> Generator[int, None, None]:
        if "peak" in self.setting.sites:
            for step, frames in (("height", 1), ("peak", _FRAMES)):
                self._step = step
                with tracing(frames):
                    yield 1
        if "leak" in self.setting.sites:
            self._step = "leak"
            with tracing(_FRAMES):
                yield leak_calls
                collect()
                self._sites["leak"] = {site: size // leak_calls for site, size in _held().items()}

    def next_calls(self) -> int:
        return next(self._steps, 0)

    def start(self) -> None:
        if self._step == "height":
            tracemalloc.clear_traces()
        elif self._step == "peak":
            self._peak = _Peak(0.97 * self._highest)

    def stop(self) -> Observation:
        if self._step == "height":
            self._highest: int = tracemalloc.get_traced_memory()[1]
        elif self._step == "peak":
            self._sites["peak"] = self._peak.end()
        return Observation({})

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return Observation({"sites": self._sites})
