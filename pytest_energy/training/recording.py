"""`Recording`: the totals of a run at one moment, as a table, as rows and as a file."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from ..reports.formats import write_report
from ..results.file import Results
from ..results.machine import key_of
from ..results.record import Record
from ..results.session import SessionCost
from ..text.console import for_console
from ..text.html import notebook_table
from ..text.tables import align
from ..text.units import format_joules, format_seconds, format_si
from ..warning import CodedWarning
from .totals import Totals

K = TypeVar("K")
V = TypeVar("V")

BETWEEN = "between windows"
_COLUMNS = (
    "name", "count", "units", "joules", "joules_per_unit", "seconds", "peak_memory", "kwh",
    "co2_grams", "cost", "provenance",
)  # fmt: skip
_MOST_PARTS_SHOWN = 16


def joined(a: Mapping[K, V], b: Mapping[K, V], how: Callable[[V, V], V]) -> dict[K, V]:
    """The entries of both, with those that share a key made one."""
    return {**a, **b, **{key: how(a[key], b[key]) for key in a if key in b}}


class Figures(Mapping[str, Totals]):
    """What a `Recorder` and a `Recording` have in common: `Totals` by name, and their reports."""

    def recording(self) -> "Recording":
        """The figures as they are now."""
        raise NotImplementedError

    def __getitem__(self, name: str) -> Totals:
        now = self.recording()
        return now.between if name == BETWEEN else now.windows[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.recording().windows)

    def __len__(self) -> int:
        return len(self.recording().windows)

    @property
    def overall(self) -> Totals:
        """From the first window's start to the last one's end: `total` and `between` together."""
        now = self.recording()
        return replace(now.total.plus(now.between), count=0)

    @property
    def warnings(self) -> list[CodedWarning]:
        found = self.recording().all_totals()
        texts = {text: code for each in found for code, text in each.warnings.items()}
        return [CodedWarning(text, code) for text, code in texts.items()]

    def rows(self) -> list[dict[str, Any]]:
        """For `pandas.DataFrame`: one for each name, and one for the time between windows."""
        return [{c: getattr(each, c) for c in _COLUMNS} for each in self.recording().listed()]

    def __str__(self) -> str:
        now = self.recording()
        warnings = (f"warning: {warning}" for warning in now.warnings)
        return for_console("\n".join([now.caption, *align(now.table()), *warnings]))

    __repr__ = __str__

    def _repr_html_(self) -> str:
        now = self.recording()
        return notebook_table(now.caption, now.table(), now.warnings)


@dataclass(frozen=True, repr=False)
class Recording(Figures):
    """The figures of one process, one machine or a whole job. It reads as a `Recorder` does.

    >>> whole = run.gather()
    >>> whole.total.joules, whole["forward"].joules_per_unit, whole.ranks[1].total.joules
    """

    name: str
    windows: dict[str, Totals]
    total: Totals
    """Of the time in which any window was open, so that nested ones count once."""
    between: Totals
    """Of the time between windows."""
    machine: dict[str, Any]
    """What a results file says of the hardware. For a job, that of its lowest rank."""
    ranks: "dict[int, Recording]" = field(default_factory=dict)
    machines: "dict[str, Recording]" = field(default_factory=dict)
    """Like `ranks`, these add up to the job's figures."""
    missing: tuple[int, ...] = ()
    """The ranks whose figures are absent or out of date. The job's are then lower bounds."""

    def recording(self) -> "Recording":
        return self

    def all_totals(self) -> list[Totals]:
        return [*self.windows.values(), self.total, self.between]

    def listed(self) -> list[Totals]:
        """The rows of a report. A lone window has no time between."""
        has_gaps = self.between.seconds and (self.total.count > 1 or len(self.ranks) > 1)
        return [*self.windows.values(), *([self.between] if has_gaps else [])]

    def with_each(self, change: Callable[[Totals], Totals]) -> "Recording":
        windows = {name: change(each) for name, each in self.windows.items()}
        return replace(
            self, windows=windows, total=change(self.total), between=change(self.between)
        )

    def _joined(self, other: "Recording", how: Callable[[Totals, Totals], Totals]) -> "Recording":
        return replace(
            self,
            windows=joined(self.windows, other.windows, how),
            total=how(self.total, other.total),
            between=how(self.between, other.between),
        )

    def then(self, later: "Recording") -> "Recording":
        """With the figures of the run that went on from this one."""
        return replace(
            self._joined(later, Totals.plus),
            machine=later.machine,
            ranks=joined(self.ranks, later.ranks, Recording.then),
            machines=joined(self.machines, later.machines, Recording.then),
            missing=later.missing,
        )

    def beside(self, other: "Recording") -> "Recording":
        """With another rank's part."""
        both = self._joined(other, Totals.beside)
        longest = max(each.total.seconds + each.between.seconds for each in (self, other))
        idle = min(both.between.seconds, longest - both.total.seconds)
        return replace(both, between=replace(both.between, seconds=idle))

    def _parts(self) -> list[Totals]:
        named = {f"rank {n}": part for n, part in self.ranks.items() if len(self.ranks) > 1}
        named |= {
            f"machine {n}": part for n, part in self.machines.items() if len(self.machines) > 1
        }
        return [replace(part.overall, name=name) for name, part in named.items()]

    def results(self) -> Results:
        """As a results file holds it: a result for each row, with the mean of its windows."""
        key, overall = key_of(self.machine), self.overall
        records = [Record(self.name, key, each.mean()) for each in self.listed()]
        records += [
            Record(f"{self.name}, parts", key, replace(each, count=1).mean())
            for each in self._parts()
        ]
        whole = SessionCost(
            overall.joules,
            overall.provenance or "mixed",
            overall.seconds,
            {},
            {},
            is_lower_bound=overall.is_lower_bound,
        )
        return Results({key: self.machine}, tuple(records), session=whole)

    def save(self, path: str | os.PathLike[str]) -> None:
        """A report of the path's type, or with ``.json`` a results file."""
        write_report(self.results(), Path(path), grid_intensity=self.total.grid_intensity)

    @property
    def caption(self) -> str:
        return f"{self.name} ({self.total.provenance})"

    def table(self) -> list[list[str]]:
        def cells(each: Totals) -> dict[str, str]:
            per_unit, at_least = each.joules_per_unit, "≥ " if each.is_lower_bound else ""
            return {
                "window": each.name,
                "count": f"{each.count:,}" if each.count else "",
                "energy": at_least + format_joules(each.joules),
                "for a unit": "" if per_unit is None else format_joules(per_unit),
                "time": format_seconds(each.seconds),
                "kWh": "" if each.kwh is None else f"{each.kwh:.3g}",
                "CO2": "" if each.co2_grams is None else format_si(each.co2_grams, "g"),
                "cost": "" if each.cost is None else f"{each.cost:.3g}",
            }

        shown = [*self.windows.values(), replace(self.total, name="total", count=0)]
        if len(self.listed()) > len(self.windows):
            shown += [self.between, replace(self.overall, name="overall")]
        rows = [cells(each) for each in shown + self._parts()[-_MOST_PARTS_SHOWN:]]
        used = [title for title in rows[0] if any(row[title] for row in rows)]
        return [used, *([row[title] for title in used] for row in rows)]
