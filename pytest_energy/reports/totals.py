"""The energy of a whole run, in kWh and in CO₂."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..results.record import Record
from ..results.session import SessionCost
from ..sources.protocol import Provenance
from ..text.tables import printable
from ..text.units import JOULES, counted, format_joules, format_seconds, format_si

# The ends of neighbouring windows come from two clocks, so they may cross by a little.
_SLACK_SECONDS = 1e-3
_NOTABLE_SHARE = 0.005


@dataclass(frozen=True)
class Total:
    """The summed energy of the results of one provenance."""

    provenance: Provenance
    joules: float
    calls: int
    results: int
    overlapping: bool
    """Windows shared a sensor's time, as parallel tests do, so `joules` is an upper bound."""


def calls(record: Record) -> int:
    return sum(window.calls for window in record.figures.windows)


def spent_joules(record: Record) -> float | None:
    """A record's figures are for one call; this is for all the calls in its windows."""
    joules = record.figures.joules
    return None if joules is None or not record.figures.windows else joules * calls(record)


def kwh(joules: float) -> float:
    return joules / JOULES["kWh"]


def _nested(records: Sequence[Record]) -> set[int]:
    """The positions of blocks that lie inside another block of their test."""
    spans: dict[tuple[str, str], list[tuple[float, float, int]]] = {}
    for index, record in enumerate(records):
        for window in record.figures.windows:
            spans.setdefault((record.id, record.machine), []).append(
                (window.start, window.end, index)
            )
    outermost = set()
    for found in spans.values():
        reach = -math.inf
        for _, end, index in sorted(found, key=lambda span: (span[0], -span[1])):
            if end > reach:
                reach = end
                outermost.add(index)
    return set(range(len(records))) - outermost


def _overlapping(records: Sequence[Record]) -> bool:
    spans = sorted(
        # An estimate counts one process's CPU time, so only the same test can count it again.
        ((r.machine, r.id if r.figures.provenance == "estimated" else ""), w.start, w.end)
        for r in records
        for w in r.figures.windows
    )
    return any(
        scope == next_scope and next_start < end - _SLACK_SECONDS
        for (scope, _, end), (next_scope, next_start, _) in pairwise(spans)
    )


def totals(records: Sequence[Record]) -> list[Total]:
    """One total for each provenance: an estimate is never added to a measurement."""
    known = [r for r in records if r.figures.joules is not None and r.figures.windows]
    # A `Recorder`'s windows interleave and nest, so it gives their total itself.
    known = [record for record in known if "recorded" not in record.figures.others]
    nested = _nested(known)
    groups: dict[Provenance, list[Record]] = {}
    for index, record in enumerate(known):
        if index not in nested:
            groups.setdefault(record.figures.provenance, []).append(record)
    return [
        Total(
            provenance,
            math.fsum(spent_joules(record) or 0 for record in group),
            sum(map(calls, group)),
            len(group),
            _overlapping(group),
        )
        for provenance, group in groups.items()
    ]


def _amounts(joules: float, grid_intensity: float | None) -> str:
    text = f"{format_joules(joules)} = {kwh(joules):.3g} kWh"
    if grid_intensity is None:
        return text
    grams = format_si(kwh(joules) * grid_intensity, "g")
    return f"{text}, {grams} CO2 at {grid_intensity:g} g/kWh"


def describe_session(cost: SessionCost | None, grid_intensity: float | None) -> list[str]:
    if cost is None:
        return []
    start, took = f"whole session ({cost.provenance})", format_seconds(cost.seconds)
    if cost.joules is None:
        return [f"{start}: unknown, since a sensor had no reading for part of its {took}"]
    parts = ", ".join(f"{name} {format_joules(joules)}" for name, joules in cost.parts.items())
    at_least = "at least " if cost.is_lower_bound else ""
    lines = [f"{start}: {at_least}{_amounts(cost.joules, grid_intensity)}, in {took}"]
    if cost.extrapolated_seconds:
        lines[0] += f"; its first {format_seconds(cost.extrapolated_seconds)} are extrapolated"
    lines += [f"of which {parts}"] if parts else []
    seen = cost.joules * (1 - cost.extrapolated_seconds / (cost.seconds or 1))
    notable = [item for item in cost.fixtures.items() if item[1] > _NOTABLE_SHARE * seen]
    if named := ", ".join(f"{name} {format_joules(joules)}" for name, joules in notable[:5]):
        lines.append(f"hungriest fixtures: {printable(named)}")
    return lines


def describe_totals(records: Sequence[Record], grid_intensity: float | None) -> list[str]:
    """`grid_intensity` is in grams of CO₂ a kWh."""
    lines = []
    for total in totals(records):
        amounts = _amounts(total.joules, grid_intensity)
        scope = f"{counted(total.calls, 'call')} of {counted(total.results, 'result')}"
        if total.overlapping:
            amounts, scope = f"at most {amounts}", f"{scope}, whose windows overlap"
        lines.append(f"total ({total.provenance}): {amounts}, over {scope}")
    if unknown := sum(spent_joules(each) is None for each in records if not each.incidental):
        lines.append(f"in no total: {counted(unknown, 'result')} of unknown energy or call count")
    return lines
