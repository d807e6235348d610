"""From a log's rows to a curve of energy over time."""

import operator
from array import array
from collections.abc import Callable
from itertools import accumulate, compress, count, groupby, islice, pairwise, repeat

from .. import stats
from ..errors import PowerLogError
from ..warning import CodedWarning
from .options import Kind

LATE = 1.5
"""An interval this many times the usual one has missed a sample."""
_FEW_JUMPS = 20
_FASTER = 100
"""No counter runs this many times faster than it was ever seen to."""
_COUNTER_WORDS = ("total", "cumul", "counter", "import", "export", "reading", "stand")


def steps_of(values: "array[float]") -> "array[float]":
    return array("d", map(operator.sub, islice(values, 1, None), values))


def usual_interval(steps: "array[float]") -> float:
    """High in the range, since loggers that report on change also send bursts."""
    some = [step for step in steps[:: len(steps) // 5000 | 1] if step > 0] or [max(steps)]
    return sorted(some)[int(0.8 * (len(some) - 1))]


def put_in_order(
    times: "array[float]",
    values: "array[float]",
    show: Callable[[float], str],
    notes: list[CodedWarning],
) -> "array[float]":
    """Sort in place, and give the intervals."""
    if min(steps := steps_of(times)) < 0:
        if sum(step < 0 for step in steps) > sum(step > 0 for step in steps):
            times.reverse()
            values.reverse()
            steps = steps_of(times)
        if jumps := list(compress(count(1), (step < 0 for step in steps))):
            for row in jumps if len(jumps) <= _FEW_JUMPS else ():
                _check_jump(times, values, row, usual_interval(steps), show)
            order = array("q", sorted(range(len(times)), key=times.__getitem__))
            times[:] = array("d", map(times.__getitem__, order))
            values[:] = array("d", map(values.__getitem__, order))
            text = "rows that were out of order have been sorted"
            notes.append(CodedWarning(text, "rows-sorted"))
            steps = steps_of(times)
    if times[0] == times[-1]:
        raise PowerLogError("all its rows have the same time")
    if (some := steps[:100_000]).count(0) > 0.6 * len(some) and any(some):
        _spread(times, min(step for step in steps if step))
        text = "rows that share a time are spread evenly up to the next"
        notes.append(CodedWarning(text, "rows-spread"))
        steps = steps_of(times)
    return steps


def _check_jump(
    times: "array[float]", values: "array[float]", row: int, interval: float,
    show: Callable[[float], str],
) -> None:  # fmt: skip
    """Two readings of one moment cannot be sorted: the clock changed, or the device."""
    back = times[row - 1] - times[row]
    twins = [i for i in range(row) if abs(times[i] - times[row]) <= interval]
    repeated = any(times[i] == times[row] and values[i] == values[row] for i in twins)
    an_hour = abs(back + interval - 3600) <= interval / 2 + 2
    if an_hour or (back > 5 * interval and twins and not repeated):
        raise PowerLogError(
            f"its time goes back from {show(times[row - 1])} to {show(times[row])}. If the clocks "
            "changed, give the log's timezone= (--timezone), such as Europe/Amsterdam, or +01:00 "
            "for a clock without summer time; if another device's rows begin there, "
            "where= (--where)"
        )


def _spread(times: "array[float]", tick: float) -> None:
    groups = [(time, len(list(group))) for time, group in groupby(times)]
    row = 0
    for index, (time, size) in enumerate(groups):
        # The log may begin late in its first tick, and end early in its last.
        beside = 1 if index == 0 else -2 if index == len(groups) - 1 else index
        whole = max(size, groups[beside][1])
        slots = range(whole - size, whole) if index == 0 else range(size)
        times[row : row + size] = array("d", [time + tick * slot / whole for slot in slots])
        row += size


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
