"""A device's energy over time, and the sum of several."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..errors import PowerLogError
from . import series
from .samples import Meaning


class Gap(NamedTuple):
    """A stretch of a log in which rows are missing.

    The ends are on the log's axis, as `PowerLog.times` are.
    """

    start: float
    end: float
    bridged: bool


class Curve(NamedTuple):
    """Energy over time."""

    meaning: Meaning
    times: "array[float]"
    joules: "array[float]"
    watts: "array[float] | None"
    """In a log of samples."""
    interval: float
    max_gap: float
    gaps: list[Gap]


def _at(moments: Sequence[float], times: "array[float]", values: "array[float]") -> Iterator[float]:
    """The values on the straight lines between the rows."""
    for moment in moments:
        row = bisect_right(times, moment) - 1
        if reach := moment - times[row]:
            share = reach / (times[row + 1] - times[row])
            yield values[row] + (values[row + 1] - values[row]) * share
        else:
            yield values[row]


def _merged(gaps: list[Gap]) -> list[Gap]:
    merged: list[Gap] = []
    for gap in sorted(gaps):
        if merged and gap.start < (last := merged[-1]).end:
            merged[-1] = Gap(last.start, max(last.end, gap.end), last.bridged and gap.bridged)
        else:
            merged.append(gap)
    return merged


def added(curves: Sequence[Curve]) -> Curve:
    """The sum of several devices, over the time that they share. A gap in one is a gap in it."""
    first, last = max(c.times[0] for c in curves), min(c.times[-1] for c in curves)
    if first >= last:
        raise PowerLogError(
            "its devices share no stretch of time: choose one with where= (--where)"
        )
    if len({curve.meaning for curve in curves}) > 1:
        raise PowerLogError("its devices seem to be of different kinds: give kind= (--kind)")
    times = array("d", sorted({t for curve in curves for t in curve.times if first <= t <= last}))
    parts = (_at(times, c.times, c.joules if c.watts is None else c.watts) for c in curves)
    sums = array("d", map(sum, zip(*parts, strict=True)))
    if curves[0].watts is None:
        watts, joules = None, array("d", (total - sums[0] for total in sums))
    else:
        watts, joules = sums, series.from_power(series.steps_of(times), sums)
    gaps = [
        Gap(max(first, gap.start), min(last, gap.end), gap.bridged)
        for curve in curves
        for gap in curve.gaps
        if gap.start < last and gap.end > first
    ]
    interval, max_gap = max(c.interval for c in curves), max(c.max_gap for c in curves)
    return Curve(curves[0].meaning, times, joules, watts, interval, max_gap, _merged(gaps))
