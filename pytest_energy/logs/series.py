"""From a log's rows to a curve of energy over time."""

import math
import operator
from array import array
from collections.abc import Iterable
from itertools import accumulate, compress, count, islice, pairwise, repeat

from .. import stats
from ..errors import PowerLogError
from ..warning import CodedWarning
from .options import Kind

LATE = 1.5
"""An interval this many times the usual one has missed a sample."""
_FASTER = 100
"""No counter runs this many times faster than it was ever seen to."""
_COUNTER_WORDS = ("total", "cumul", "counter", "import", "export", "reading", "stand")


def steps_of(values: "array[float]") -> "array[float]":
    return array("d", map(operator.sub, islice(values, 1, None), values))


def usual_interval(steps: "array[float]") -> float:
    """High in the range, since loggers that report on change also send bursts."""
    some = [step for step in steps[:: len(steps) // 5000 | 1] if step > 0] or [max(steps)]
    return sorted(some)[int(0.8 * (len(some) - 1))]


def kind_of_energy(values: "array[float]", name: str, notes: list[CodedWarning]) -> Kind:
    pairs = [(a, b) for a, b in pairwise(values[:20_000]) if a != b]
    falls = [b / a for a, b in pairs if b < a]
    # A counter falls only by a rounding error, or most of the way to zero.
    like_resets = all(share < 0.5 or share > 0.999 for share in falls)
    if like_resets and any(word in name.lower() for word in _COUNTER_WORDS) and len(falls) < 3:
        return "counter"
    kind: Kind
    if "interval" in name.lower() or len(falls) >= max(2, 0.3 * len(pairs)):
        kind, reading = "interval", "the energy of each interval"
    elif pairs and like_resets and len(falls) <= len(pairs) / 3:
        kind, reading = "counter", "a cumulative counter"
    else:
        raise PowerLogError(
            f"column {name!r} may be a cumulative counter, or the energy of each interval: "
            "give kind='counter' or kind='interval' (--kind)"
        )
    text = f"column {name!r} is read as {reading}; kind= changes that"
    notes.append(CodedWarning(text, "kind-assumed"))
    return kind


def from_power(steps: "array[float]", watts: "array[float]") -> "array[float]":
    sums = map(operator.add, watts, islice(watts, 1, None))
    areas = map(operator.mul, map(operator.mul, steps, sums), repeat(0.5))
    return array("d", accumulate(areas, initial=0.0))


def from_counter(
    times: "array[float]", readings: "array[float]", notes: list[CodedWarning]
) -> tuple["array[float]", "array[float]"]:
    """The times of the sound readings, and the joules since the first."""
    pairs = list(zip(pairwise(readings[:20_000]), pairwise(times), strict=False))
    typical = stats.median([b - a for (a, b), _ in pairs if b > a] or [0.0])
    rates = [(b - a) / (t - s) for (a, b), (s, t) in pairs if b > a > 0 and t > s]

    def from_zero(row: int, since: float) -> bool:
        """Whether the counter can have come to this reading in the time."""
        return not rates or readings[row] <= _FASTER * fastest * max(times[row] - since, 1)

    fastest = max(rates, default=0.0)
    # A meter that starts shows 0 for a moment, and then its old total again.
    first = next(compress(count(), readings), 0)
    first = 0 if from_zero(first, times[0]) else first
    kept, joules = times[first : first + 1], array("d", [0.0])
    before, level, resets, jumps, recovery = 0.0, readings[first], 0, 0, 0
    for row in range(first + 1, len(times)):
        reading = readings[row]
        if reading < level and reading >= before > 3 * typical:  # the last one was a spike
            level = before
            del kept[-1], joules[-1]
        elif reading < level:
            if recovery <= row:
                recovery = next((r for r in range(row + 1, len(times)) if readings[r]), len(times))
            back = recovery < len(times) and readings[recovery] >= level
            dip = back and level > 3 * (typical if reading else min(typical, level / 4))
            # The last line may be half written.
            if reading > 0.9 * level or dip or (reading and row == len(times) - 1 and row > 1):
                continue
            if from_zero(row, kept[-1]):
                level, resets = 0.0, resets + 1
            else:
                level, jumps = reading, jumps + 1
        kept.append(times[row])
        joules.append(joules[-1] + reading - level)
        before, level = level, reading
    if resets:
        text = f"the counter fell back to zero {resets:,} times, and is counted on from there"
        notes.append(CodedWarning(text, "counter-reset"))
    if jumps:
        text = f"the counter fell to another level {jumps:,} times; those steps count as 0 J"
        notes.append(CodedWarning(text, "counter-jump"))
    if len(kept) < len(times):
        text = f"{len(times) - len(kept):,} readings off the counter's level are left out"
        notes.append(CodedWarning(text, "counter-outliers"))
    return kept, joules


def from_intervals(
    times: "array[float]", amounts: "array[float]", usual: float, at_start: bool
) -> tuple["array[float]", "array[float]"]:
    """Where rows are missing, the power of the row beside them stands in."""
    edges = times + array("d", [times[-1] + usual])
    if not at_start:
        edges = array("d", [times[0] - usual]) + times
    parts = (
        amount * (length / usual if length > LATE * usual else 1)
        for amount, length in zip(amounts, steps_of(edges), strict=True)
    )
    return edges, array("d", accumulate(parts, initial=0.0))


def from_steps(steps: "array[float]", watts: Iterable[float]) -> "array[float]":
    """Each step has one power throughout."""
    return array("d", accumulate(map(operator.mul, steps, watts), initial=0.0))


def from_states(
    times: "array[float]", states: "array[float]"
) -> tuple["array[float]", list[tuple[float, float]]]:
    """The joules so far, and the stretches in which the state was unknown."""
    holes = [
        (times[row], times[row + 1]) for row in range(len(times) - 1) if math.isnan(states[row])
    ]
    # If the user has such a stretch bridged, the last known state holds through it.
    filled = accumulate(states, lambda last, now: last if math.isnan(now) else now, initial=0.0)
    return from_steps(steps_of(times), islice(filled, 1, None)), holes


def drop_unknown(times: "array[float]", readings: "array[float]") -> list[tuple[float, float]]:
    """Take out the readings that are NaN, and give the stretches between those around them."""
    rows = [row for row, reading in enumerate(readings) if not math.isnan(reading)]
    holes = [(times[a], times[b]) for a, b in pairwise(rows) if b > a + 1]
    times[:], readings[:] = (array("d", map(each.__getitem__, rows)) for each in (times, readings))
    return holes


class Overlap(Exception):
    """The error that a log's rows overlap in time.

    Its argument is the first row that begins before the one before it has ended.
    """


def from_spans(
    ends: "array[float]", amounts: Iterable[float], lengths: "array[float]", slack: float
) -> tuple["array[float]", "array[float]", list[tuple[float, float]]]:
    """Rows that say how long they lasted: the times, the joules so far, and what lies between.

    The ends may have been cut to whole seconds, so within `slack` one row follows the other.
    """
    times, joules, holes = array("d", [ends[0] - lengths[0]]), array("d", [0.0]), []
    for row, (end, amount, length) in enumerate(zip(ends, amounts, lengths, strict=True)):
        if (start := end - length) < times[-1] - slack:
            raise Overlap(row)
        if start > times[-1] + slack:
            holes.append((times[-1], start))
            times.append(start)
            joules.append(joules[-1])
        times.append(max(end, min(times[-1] + length, end + slack / 2), times[-1]))
        joules.append(joules[-1] + amount)
    return times, joules, holes
