"""`Recorder`: named windows, added up over a loop of any length."""

import contextlib
import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from ..instruments.accelerators import wait_for_queued_work
from ..measuring.measure import measure
from ..reports.formats import write_report
from ..results.file import Results
from ..results.machine import describe, is_traced, key_of
from ..results.measurement import Measurement, Window
from ..results.record import Record
from ..results.session import SessionCost
from ..runtime.system import thread
from ..sources.pool import Sources
from ..sources.sensors import Mark, Sensors
from ..sources.shared_state import this_process
from ..text.console import for_console
from ..text.html import notebook_table
from ..text.tables import align
from ..text.units import JOULES, format_joules, format_seconds, format_si
from ..warning import CodedWarning

_OVERLAP = CodedWarning(
    "windows were open at once, and each counts the others' work: only the total counts it once",
    "overlap",
)


def _plus(a: float | None, b: float | None) -> float | None:
    return None if a is None or b is None else a + b


def _scaled(value: float | None, factor: float | None) -> float | None:
    return None if value is None or factor is None else value * factor


@dataclass(frozen=True)
class Totals:
    """All the windows of one name, added up. One unknown figure makes its sum unknown."""

    name: str
    count: int = 0
    units: float = 0
    joules: float | None = 0.0
    seconds: float = 0.0
    peak_memory: int | None = None
    """The highest of any window."""
    grid_intensity: float | None = field(default=None, repr=False)
    price: float | None = field(default=None, repr=False)

    @property
    def joules_per_unit(self) -> float | None:
        return _scaled(self.joules, 1 / self.units if self.units else None)

    @property
    def kwh(self) -> float | None:
        return _scaled(self.joules, 1 / JOULES["kWh"])

    @property
    def co2_grams(self) -> float | None:
        return _scaled(self.kwh, self.grid_intensity)

    @property
    def cost(self) -> float | None:
        return _scaled(self.kwh, self.price)


@dataclass
class _Stretch:
    """A time throughout which at least one window is open."""

    start: Mark
    windows: int = 0
    last: Measurement | None = None

    def figures(self, sensors: Sensors) -> tuple[float | None, float]:
        """Joules and seconds. Those of a lone window are its very own."""
        if self.windows == 1 and self.last:
            return self.last.joules, self.last.seconds
        end = sensors.end(sensors.channels)
        seconds, _, domains = sensors.between(sensors.channels, self.start, end, [])
        return sensors.total({name: r.joules for name, r in domains.items()}), seconds


_COLUMNS = (
    "name", "count", "units", "joules", "joules_per_unit", "seconds", "peak_memory", "kwh",
    "co2_grams", "cost",
)  # fmt: skip


class Recorder(Mapping[str, Totals]):
    """Adds up windows by name, in memory that does not grow with their number.

    >>> run = Recorder("resnet", grid_intensity=380, price=0.30)
    >>> for batch in loader:
    ...     with run.measure("forward", units=len(batch)):
    ...         model(batch)
    >>> run["forward"].joules_per_unit, run.total.cost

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
        self.name, self._memory = name, memory
        self._sensors = this_process().pool.sensors(sources)
        self._sources = sources
        self._empty = Totals(name, grid_intensity=grid_intensity, price=price)
        self.total = self._empty
        """Of the time in which any window was open, so that nested ones count once."""
        self._totals: dict[str, Totals] = {}
        self._sums: dict[str, Measurement] = {}
        self._lock = thread.RLock()
        self._open: list[tuple[str, object]] = []
        self._overlapping: set[str] = set()

    def __getitem__(self, name: str) -> Totals:
        return self._totals[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._totals)

    def __len__(self) -> int:
        return len(self._totals)

    @contextlib.contextmanager
    def measure(self, name: str, *, units: float = 0) -> Iterator[Measurement]:
        """One more window of that name. `units` is how many samples or tokens it handles."""
        if not isinstance(name, str):
            raise TypeError(f"a window's name must be a string, not {name!r}")
        units = _amount("units", units)
        with self._in_total(name) as stretch:
            add = partial(self._add, units=units, stretch=stretch)
            with measure(name, sources=self._sources, memory=self._memory, on_result=add) as result:
                yield result

    @contextlib.contextmanager
    def _in_total(self, name: str) -> Iterator[_Stretch]:
        """Around the window, so that two which overlap by however little share a stretch."""
        entry = name, _thread_or_task()
        with self._lock:
            if not self._open:
                self._sensors = sensors = this_process().pool.sensors(self._sources)
                wait_for_queued_work()
                sensors.hold()
                self._stretch = _Stretch(sensors.start(sensors.channels, True))
            stretch, sensors = self._stretch, self._sensors
            for other, runner in self._open:
                if other == name or runner != entry[1]:
                    self._overlapping |= {name, other}
            stretch.windows += 1
            self._open.append(entry)
        try:
            yield stretch
        finally:
            with self._lock:
                self._open.remove(entry)
                if not self._open:
                    try:
                        self.total = _added(self.total, *stretch.figures(sensors))
                    finally:
                        sensors.release()

    def _add(self, window: Measurement, units: float, stretch: _Stretch) -> None:
        name = window.name or ""
        with self._lock:
            stretch.last = window
            if name in self._overlapping:
                window = replace(window, warnings=[*window.warnings, _OVERLAP])
            both = self._sums[name] = _sum(self._sums[name], window) if name in self else window
            before = self._totals.get(name) or replace(self._empty, name=name)
            totals = _added(before, window.joules, window.seconds)
            self._totals[name] = replace(
                totals, units=before.units + units, peak_memory=both.peak_memory
            )

    def rows(self) -> list[dict[str, Any]]:
        """One for each name, as `pandas.DataFrame` takes them."""
        return [
            {c: getattr(each, c) for c in _COLUMNS} | {"provenance": self._sums[name].provenance}
            for name, each in self.items()
        ]

    def save(self, path: str | os.PathLike[str]) -> None:
        """A report of the path's type, or with ``.json`` a results file, for one window a row."""
        machine = describe(self._sensors, is_traced())
        records = tuple(
            Record(self.name, key_of(machine), _mean(self._sums[row["name"]], row))
            for row in self.rows()
        )
        whole = SessionCost(self.total.joules, self._sensors.provenance, self.total.seconds, {}, {})
        results = Results({key_of(machine): machine}, records, session=whole)
        write_report(results, Path(path), grid_intensity=self.total.grid_intensity)

    def _table(self) -> list[list[str]]:
        def cells(each: Totals) -> dict[str, str]:
            per_unit, is_total = each.joules_per_unit, each is self.total
            return {
                "window": "total" if is_total else each.name,
                "count": "" if is_total else f"{each.count:,}",
                "energy": format_joules(each.joules),
                "for a unit": "" if per_unit is None else format_joules(per_unit),
                "time": format_seconds(each.seconds),
                "kWh": "" if each.kwh is None else f"{each.kwh:.3g}",
                "CO2": "" if each.co2_grams is None else format_si(each.co2_grams, "g"),
                "cost": "" if each.cost is None else f"{each.cost:.3g}",
            }

        rows = [cells(each) for each in (*self.values(), self.total)]
        used = [title for title in rows[0] if any(row[title] for row in rows)]
        return [used, *([row[title] for title in used] for row in rows)]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(w for each in self._sums.values() for w in each.warnings))

    def __str__(self) -> str:
        warnings = (f"warning: {warning}" for warning in self.warnings)
        caption = f"{self.name} ({self._sensors.provenance})"
        return for_console("\n".join([caption, *align(self._table()), *warnings]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return notebook_table(
            f"{self.name} ({self._sensors.provenance})", self._table(), self.warnings
        )


def _amount(name: str, value: object) -> float:
    """As a plain number: NumPy's overflow when added up, and JSON does not take them."""
    if not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise ValueError(f"{name} must be a number of zero or more, not {value!r}")
    return int(value) if isinstance(value, Integral) else float(value)


def _thread_or_task() -> object:
    asyncio = sys.modules.get("asyncio")
    in_loop = asyncio and getattr(asyncio, "_get_running_loop", bool)()
    return asyncio.current_task() if asyncio and in_loop else thread.get_ident()


def _added(totals: Totals, joules: float | None, seconds: float) -> Totals:
    joules, seconds = _plus(totals.joules, joules), totals.seconds + seconds
    return replace(totals, count=totals.count + 1, joules=joules, seconds=seconds)


def _sum(so_far: Measurement, window: Measurement) -> Measurement:
    """With one stretch of time from the first to the last, and one warning of each kind."""
    peaks = {
        name: max(
            filter(lambda v: v is not None, (so_far.figure(name), window.figure(name))),
            default=None,
        )
        for name in ("peak_memory", "peak_gpu_memory")
    }
    domains = {
        name: replace(r, joules=_plus(r.joules, window.domains[name].joules), uncertainty=None)
        for name, r in so_far.domains.items()
        if name in window.domains
    }
    start, _, count = so_far.windows[0]
    return so_far.figures(
        **{
            n: _plus(so_far.figure(n), window.figure(n))
            for n in ("joules", "own_joules", "seconds", "cpu_seconds")
        },
        **peaks,
        uncertainty=math.hypot(so_far.uncertainty or 0, window.uncertainty or 0),
        domains=domains,
        windows=[Window(start, window.windows[0].end, count + 1)],
        warnings=list({w.code: w for w in (*so_far.warnings, *window.warnings)}.values()),
        unseen=so_far.unseen | dict.fromkeys(window.unseen),
    )


def _mean(total: Measurement, row: Mapping[str, Any]) -> Measurement:
    part, names = (
        1 / row["count"],
        ("joules", "own_joules", "seconds", "cpu_seconds", "uncertainty"),
    )
    recorded = {name: row[name] for name in ("count", "units", "joules", "joules_per_unit", "cost")}
    return total.figures(
        **{name: _scaled(total.figure(name), part) for name in names},
        domains={n: replace(r, joules=_scaled(r.joules, part)) for n, r in total.domains.items()},
        others={"recorded": recorded},
    )
