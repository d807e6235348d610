"""Which lines allocate, for the blame of a regression in memory. This is far too slow for more."""

import contextlib
import sys
import tracemalloc
from collections import Counter
from collections.abc import Iterator, Sequence
from gc import collect
from types import FrameType

from ..protocol import Instrument, Observation, Round, Setting, Stage, Turn
from . import tracing

Site = tuple[tuple[str, int], ...]
"""Files and lines, the outermost call first."""

_FRAMES, _KEPT_SITES, _LEAST_BYTES = 16, 300, 4096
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
    watches = ("window",)

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return setting.sites and not tracemalloc.is_tracing()

    def start(self) -> None:
        self._undo = contextlib.ExitStack()
        self._undo.enter_context(tracing(_FRAMES))
        self._peak = _Peak(0)

    def stop(self) -> Observation:
        with self._undo:
            return Observation({"sites": {"peak": self._peak.end()}})


class PassSites(Instrument):
    """One call shows how high the peak is, the next what it holds, and further ones what stays."""

    watches = ("own pass",)
    chooses_calls = True

    @classmethod
    def is_wanted(cls, setting: Setting) -> bool:
        return WindowSites.is_wanted(setting)

    @contextlib.contextmanager
    def during(self, stage: Stage, turn: Turn) -> Iterator[None]:
        self._step, self._sites = 0, dict[str, dict[Site, int]]()
        self._leak_calls = max(1, min(_MOST_LEAK_CALLS, round(_LEAK_SECONDS / turn.seconds)))
        with tracing(_FRAMES):
            yield

    def next_calls(self) -> int:
        collect()
        self._step += 1
        if self._step == 3:
            self._before = _held()
        elif self._step == 4:
            grown = (_held() - self._before).items()
            self._sites["leak"] = {site: size // self._leak_calls for site, size in grown}
        return {1: 1, 2: 1, 3: self._leak_calls}.get(self._step, 0)

    def start(self) -> None:
        if self._step == 1:
            tracemalloc.clear_traces()
        elif self._step == 2:
            self._peak = _Peak(0.97 * self._highest)

    def stop(self) -> Observation:
        if self._step == 1:
            self._highest: int = tracemalloc.get_traced_memory()[1]
        elif self._step == 2:
            self._sites["peak"] = self._peak.end()
        return Observation({})

    def summarize(self, rounds: Sequence[Round]) -> Observation:
        return Observation({"sites": self._sites})
