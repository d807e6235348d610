"""`Recorder`: named windows, added up over a loop of any length."""

import contextlib
import math
import os
import pickle
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Integral, Real
from pathlib import Path
from typing import Any, SupportsFloat

from ..errors import EnergyError
from ..instruments.accelerators import wait_for_queued_work
from ..measuring.measure import measure
from ..results.machine import describe, is_traced
from ..results.measurement import Measurement
from ..runtime.system import thread
from ..sources.pool import Sources
from ..sources.sensors import Mark, Sensors
from ..sources.shared_state import this_process
from ..warning import CodedWarning
from .coverage import Coverage
from .exchange import TIMEOUT_SECONDS, Group, Topic, launched_group, started_group
from .job import job_of
from .parts import Part, Place, place_of
from .recording import BETWEEN, Figures, Recording
from .stretch import Stretch, positions
from .totals import Totals, totals_of

_OVERLAP = CodedWarning(
    "windows were open at once, and each counts the others' work: only the total counts it once",
    "overlap",
)
_LEFT_BEHIND = "a source that could not be pickled"


class Recorder(Figures):
    """Adds up windows by name, in memory that does not grow with their number.

    >>> run = Recorder("resnet", grid_intensity=380, price=0.30)
    >>> for batch in loader:
    ...     with run.measure("forward", units=len(batch)):
    ...         model(batch)
    >>> run["forward"].joules_per_unit, run.total.cost

    A copy or a pickle has the windows that have ended, and can go on from them.

    Args:
        grid_intensity: Grams of CO₂ for a kWh.
        price: Money for a kWh, in any currency.
        sources, memory: As in `measure()`.
    """

    def __init__(
        self,
        name: str = "run",
        *,
        grid_intensity: float | None = None,
        price: float | None = None,
        sources: Sources = None,
        memory: bool = True,
    ) -> None:
        grid_intensity = (
            None if grid_intensity is None else _amount("grid_intensity", grid_intensity)
        )
        price = None if price is None else _amount("price", price)
        self.name, self._memory, self._sources = name, memory, sources
        sensors = self._open_sensors()
        self._machine = describe(sensors, is_traced())
        self._empty = Totals(
            name, grid_intensity=grid_intensity, price=price, provenance=sensors.provenance
        )
        self._forget()
        self._begin_here()

    def _forget(self) -> None:
        self._windows: dict[str, Totals] = {}
        self._total = self._passed = self._empty
        """`_passed` is all the time up to the end of the last `_watch`, with what lay between."""
        self._coverage: dict[str | None, dict[str, Coverage]] = {}
        self._overlapping: set[str] = set()
        self._watch: Stretch | None = None
        """From the first window on."""
        self._last_end: Mark | None = None

    def _begin_here(self) -> None:
        """Make the state that cannot move to a copy."""
        self._lock = thread.RLock()
        self._open: list[tuple[str, object]] = []
        self._watch = self._last_end = None
        self._stretch: Stretch | None = None
        """Throughout which a window has been open."""
        self._inside: list[Totals | None] = []
        """Its first two windows, each None until it has ended."""
        self._known_group: Group | None = None
        self._place: Place | None = None

    def _open_sensors(self) -> Sensors:
        if self._sources == _LEFT_BEHIND:
            raise EnergyError(
                f"this recorder was unpickled without {_LEFT_BEHIND}, so it can only be read"
            )
        return this_process().pool.sensors(self._sources)

    @property
    def total(self) -> Totals:
        """Of the time in which any window was open, so that nested ones count once."""
        return self.recording().total

    @property
    def between(self) -> Totals:
        """Of the time between windows, from the first to the last."""
        return self.recording().between

    def recording(self) -> Recording:
        return self._own()

    def _own(self) -> Recording:
        with self._lock:
            between = self._elapsed().without(self._total, BETWEEN)
            return Recording(self.name, dict(self._windows), self._total, between, self._machine)

    def _elapsed(self) -> Totals:
        if not (self._watch and self._last_end):
            return self._passed
        return self._passed.plus(self._watch.until(self._last_end, self.name))

    @contextlib.contextmanager
    def measure(self, name: str, *, units: SupportsFloat = 0) -> Iterator[Measurement]:
        """One more window of that name. `units` is how many samples or tokens it handles."""
        if not isinstance(name, str) or name == BETWEEN:
            raise TypeError(f"a window's name must be a string of your own, not {name!r}")
        amount = _amount("units", units)
        with self._in_total(name) as sensors:

            def add(window: Measurement) -> None:
                self._add(totals_of(window, amount), began, positions(sensors))

            with measure(name, sources=sensors, memory=self._memory, on_result=add) as result:
                began = positions(sensors)
                yield result

    def add_units(self, name: str, units: SupportsFloat) -> None:
        """For samples or tokens that are known only once their window has begun or ended."""
        amount = _amount("units", units)
        with self._lock:
            if name not in self._windows and all(name != other for other, _ in self._open):
                raise KeyError(f"there has been no window named {name!r}")
            before = self._totals_of(name)
            self._windows[name] = replace(before, units=before.units + amount)

    def _totals_of(self, name: str) -> Totals:
        return self._windows.get(name) or replace(self._empty, name=name)

    @contextlib.contextmanager
    def _in_total(self, name: str) -> Iterator[Sensors]:
        """Around the window, so that two which overlap by however little share a stretch."""
        entry = name, _thread_or_task()
        with self._lock:
            stretch = self._stretch = self._stretch or self._begin_stretch()
            for other, runner in self._open:
                if other == name or runner != entry[1]:
                    self._overlapping |= {name, other}
            self._inside = [*self._inside[:1], None]
            self._open.append(entry)
        try:
            yield stretch.sensors
        finally:
            with self._lock:
                self._open.remove(entry)
                if not self._open:
                    try:
                        self._total = self._total.plus(self._read_stretch(stretch))
                    finally:
                        self._stretch, self._inside = None, []
                        stretch.release()

    def _begin_stretch(self) -> Stretch:
        sensors = self._open_sensors()
        self._known_group = self._known_group or started_group()
        wait_for_queued_work()
        if not (self._watch and self._watch.release.alive):
            self._passed, self._last_end = self._elapsed(), None
            if self._watch:  # the sensors were closed since the last window
                self._passed = replace(self._passed, joules=None, domains={})
            self._watch = Stretch(sensors, idle=True)
            self._cover(None, self._watch.began, self._watch.began)
        return Stretch(sensors)

    def _read_stretch(self, stretch: Stretch) -> Totals:
        """Its figures up to now. Those of a lone window are its very own."""
        sensors = stretch.sensors
        lone = self._inside[0] if len(self._inside) == 1 else None
        self._last_end = sensors.end(sensors.channels, quick=bool(lone))
        ended = positions(sensors)
        self._cover(None, ended if lone else stretch.began, ended)
        if lone:
            return replace(lone, units=0, peak_memory=None, peak_gpu_memory=None, warnings={})
        return stretch.until(self._last_end, self.name)

    def _add(self, window: Totals, began: Mapping[str, float], ended: Mapping[str, float]) -> None:
        with self._lock:
            if self._inside == [None]:
                self._inside = [window]
            if window.name in self._overlapping:
                window = window.warned(_OVERLAP)
            self._windows[window.name] = self._totals_of(window.name).plus(window)
            self._cover(window.name, began, ended)
            self._cover(None, began, ended)

    def _cover(
        self, name: str | None, began: Mapping[str, float], ended: Mapping[str, float]
    ) -> None:
        axes = dict(self._coverage.get(name, {}))
        for axis in began.keys() & ended.keys():
            start = began[axis]
            axes[axis] = axes.get(axis, Coverage(start, start)).adding(start, ended[axis])
        self._coverage = self._coverage | {name: axes}

    def _group(self) -> Group:
        self._known_group = started_group() or self._known_group
        return self._known_group or launched_group()

    def _part(self) -> Part:
        with self._lock:
            self._place = self._place or place_of(self._open_sensors())
            return Part(self._own(), self._place, self._coverage)

    def _job(self, parts: Mapping[int, Part], missing: list[int]) -> Recording:
        return job_of(parts, missing)

    def gather(self, *, timeout: float = TIMEOUT_SECONDS) -> Recording:
        """The whole job's figures, with `ranks` and `machines`. Call it on every rank.

        A rank that has not called it within `timeout` seconds is listed as `missing`, and the
        figures are lower bounds. Without torch.distributed, this process is the job.
        """
        timeout, part = _amount("timeout", timeout), self._part()
        topic = self._group().next_topic(f"gather/{self.name}")
        topic.post(part)
        parts, missing = topic.read(part, timeout=timeout)
        topic.leave(missing)
        return self._job(parts, missing)

    def save(self, path: str | os.PathLike[str]) -> None:
        """A report of the path's type, or with ``.json`` a results file, for one window a row.

        In a job it waits for nobody. The file has every rank that has saved to that path, and
        names the others as missing.
        """
        group, path = self._group(), Path(path)
        if group.size == 1:
            return self.recording().save(path)
        part, topic = self._part(), Topic(group, f"save/{path}")
        if not topic.post(part) and group.rank and str(group.rank) not in _last_number(path):
            path = path.with_stem(f"{path.stem}.rank{group.rank}")
            text = f"without torch.distributed, ranks cannot share a file: this one wrote {path}"
            warnings.warn(text, stacklevel=2)
        written = None
        # Another rank may post and write while this one does, so look again afterwards.
        while (found := topic.read(part)) != written and (not written or len(found[0]) > 1):
            self._job(*found).save(path)
            written = found

    def __getstate__(self) -> dict[str, Any]:
        state = self._lasting_state()
        try:
            pickle.dumps(self._sources)
        except Exception:  # pickle raises several kinds, and a source's own code any other
            state["_sources"] = _LEFT_BEHIND
        return state

    def _lasting_state(self) -> dict[str, Any]:
        local = ("_lock", "_open", "_watch", "_last_end", "_stretch", "_inside", "_known_group")
        with self._lock:
            return {name: value for name, value in vars(self).items() if name not in local} | {
                "_passed": self._elapsed(),
                "_windows": dict(self._windows),
                "_overlapping": set(self._overlapping),
            }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._begin_here()

    def __deepcopy__(self, memo: object = None) -> "Recorder":
        """The copy shares the sources: a device cannot be copied."""
        copy = object.__new__(type(self))
        copy.__setstate__(self._lasting_state())
        return copy

    __copy__ = __deepcopy__


def _last_number(path: Path) -> list[str]:
    """Of a name such as ``run-03.csv``, by which a rank has a file of its own already."""
    return [number.lstrip("0") for number in re.findall(r"\d+", path.stem)[-1:]]


def _amount(name: str, value: Any) -> float:
    """As a plain number: NumPy's overflow when added up, and JSON does not take them."""
    number = value
    with contextlib.suppress(AttributeError, ValueError, RuntimeError):
        number = value.item()  # a tensor or an array of one element
    if not (isinstance(number, Real) and 0 <= float(number) < math.inf):
        raise ValueError(f"{name} must be a number of zero or more, not {value!r}")
    return int(number) if isinstance(number, Integral) else float(number)


def _thread_or_task() -> object:
    asyncio = sys.modules.get("asyncio")
    in_loop = asyncio and getattr(asyncio, "_get_running_loop", bool)()
    return asyncio.current_task() if asyncio and in_loop else thread.get_ident()
