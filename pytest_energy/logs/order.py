"""Bringing a log's rows into the order of time, with each moment once."""

import operator
from array import array
from collections.abc import Callable
from itertools import compress, count, groupby, islice

from .. import stats
from ..errors import PowerLogError
from ..warning import CodedWarning
from .series import steps_of, usual_interval

_FEW_JUMPS = 20
_ROWS_TO_RECOGNISE = 6
_CLOCKS_CHANGED = (
    "If the clocks changed, give the log's timezone= (--timezone), such as Europe/Amsterdam, or "
    "+01:00 for a clock without summer time. "
)
_OTHER_ROWS = (
    "If a new run begins there, split the file; if they are another device's rows, give where= "
    "(--where)"
)

Show = Callable[[float], str]


class _GoesBack(Exception):
    """The error that a log's time goes back in a way that sorting does not mend."""


def find_restart(times: "array[float]") -> int | None:
    """The first row at which an elapsed time starts again, as opposed to being out of order."""
    jumps = list(compress(count(1), map(operator.gt, times, islice(times, 1, None))))
    if not jumps or len(jumps) > len(times) / 3:
        return None
    interval = usual_interval(steps_of(times))
    for row in jumps:
        is_at_start = times[row] <= times[0] + interval
        if times[row - 1] - times[row] > (1.5 if is_at_start else 5) * interval:
            return row
    return None


def put_in_order(
    times: "array[float]",
    values: "array[float]",
    show: Show,
    notes: list[CodedWarning],
    follows_summer_time: bool,
) -> "array[float]":
    """Sort in place, and give the intervals."""
    if min(steps := steps_of(times)) < 0:
        if sum(step < 0 for step in steps) > sum(step > 0 for step in steps):
            times.reverse()
            values.reverse()
            steps = steps_of(times)
        if min(steps) < 0:
            try:
                steps = _sort(times, values, steps, show, notes)
            except _GoesBack as error:
                advice = _CLOCKS_CHANGED if follows_summer_time else ""
                raise PowerLogError(f"{error}. {advice}{_OTHER_ROWS}") from None
    if times[0] == times[-1]:
        raise PowerLogError("all its rows have the same time")
    return steps


def _sort(
    times: "array[float]",
    values: "array[float]",
    steps: "array[float]",
    show: Show,
    notes: list[CodedWarning],
) -> "array[float]":
    jumps = list(compress(count(1), (step < 0 for step in steps)))
    for row in jumps if len(jumps) <= _FEW_JUMPS else ():
        _check_jump(times, values, row, usual_interval(steps), show)
    first_jump = f"its time goes back from {show(times[jumps[0] - 1])} to {show(times[jumps[0]])}"
    were_coarse = steps.count(0) > 0.1 * len(steps)
    # Where the file is mostly in order, its own steps tell the logger's beat.
    beat = stats.median([s for s in steps[:100_000] if s > 0] or [0]) * (
        len(jumps) < len(steps) / 4
    )
    # A logger that reports on change keeps no beat, so some of its rows were always close.
    were_crowded = sum(0 <= step < 0.75 * beat for step in steps) / len(steps)
    order = array("q", sorted(range(len(times)), key=times.__getitem__))
    times[:] = array("d", map(times.__getitem__, order))
    values[:] = array("d", map(values.__getitem__, order))
    notes.append(CodedWarning("rows that were out of order have been sorted", "rows-sorted"))
    drop_repeats(times, values, notes)
    steps = steps_of(times)
    crowded = sum(step < 0.75 * beat or not step for step in steps)
    if not were_coarse and crowded > max(0.3, were_crowded + 0.15) * len(steps):
        raise _GoesBack(f"{first_jump}, and the rows from there differ from the first")
    return steps


def drop_repeats(times: "array[float]", values: "array[float]", notes: list[CodedWarning]) -> None:
    """Downloads that overlap give the same rows twice. The times are in order."""
    keep, seen, last = bytearray(), set[float](), None
    for time, value in zip(times, values, strict=True):
        if time != last:
            seen.clear()
        keep.append(value not in seen)
        seen.add(value)
        last = time
    if repeats := keep.count(0):
        times[:], values[:] = (array("d", compress(each, keep)) for each in (times, values))
        notes.append(CodedWarning(f"{repeats:,} repeated rows count once", "rows-repeated"))


def one_amount_a_moment(
    times: "array[float]", amounts: "array[float]", show: Show, notes: list[CodedWarning]
) -> None:
    """Amounts of energy add up, so a second one for a moment must not be the first one again."""
    shared = [row for row, step in enumerate(steps_of(times)) if not step]
    if all(amounts[row] == amounts[row + 1] for row in shared):
        if len(shared) < len(times) / 4 or len(set(amounts)) > 1:
            drop_repeats(times, amounts, notes)
    elif any(note.code == "rows-sorted" for note in notes):
        raise PowerLogError(
            f"it has two amounts for {show(times[shared[0]])}: delete the older download's"
        )


def _check_jump(
    times: "array[float]", values: "array[float]", row: int, interval: float, show: Show
) -> None:
    """Two readings of one moment cannot be sorted: the clock changed, or the device."""
    if _restates(times, values, row):
        return
    back = times[row - 1] - times[row]
    twins = [i for i in range(row) if abs(times[i] - times[row]) <= interval]
    copies = [i for i in twins if times[i] == times[row] and values[i] == values[row]]
    again = values[row : row + _ROWS_TO_RECOGNISE]
    surely_copied = len(set(again)) > 1 and any(values[i : i + len(again)] == again for i in copies)
    an_hour = abs(back + interval - 3600) <= interval / 2 + 2
    if (an_hour and not surely_copied) or (back > 5 * interval and twins and not copies):
        raise _GoesBack(f"its time goes back from {show(times[row - 1])} to {show(times[row])}")


def _restates(times: "array[float]", values: "array[float]", row: int) -> bool:
    """A download of changes begins with the state then in force, under a time of its own."""
    for earlier in range(row - 1):
        if times[earlier] < times[row] < times[earlier + 1] and values[earlier] == values[row]:
            size = min(_ROWS_TO_RECOGNISE, len(times) - row - 1, row - earlier - 1)
            first, second = slice(earlier + 1, earlier + 1 + size), slice(row + 1, row + 1 + size)
            return times[first] == times[second] and values[first] == values[second]
    return False


def spread_shared_times(
    times: "array[float]", steps: "array[float]", notes: list[CodedWarning], are_cut: bool = False
) -> "array[float]":
    """A spreadsheet that drops the seconds leaves many rows with one time. Gives the intervals.

    Where the times surely `are_cut`, a single pair of such rows is enough.
    """
    some = steps[:100_000]
    if some.count(0) <= (0 if are_cut else 0.6 * len(some)) or not any(some):
        return steps
    tick = min(step for step in steps if step)
    groups = [(time, len(list(group))) for time, group in groupby(times)]
    row = 0
    for index, (time, size) in enumerate(groups):
        # The log may begin late in its first tick, and end early in its last.
        beside = 1 if index == 0 else -2 if index == len(groups) - 1 else index
        whole = max(size, groups[beside][1])
        slots = range(whole - size, whole) if index == 0 else range(size)
        times[row : row + size] = array("d", [time + tick * slot / whole for slot in slots])
        row += size
    text = "rows that share a time are spread evenly up to the next"
    notes.append(CodedWarning(text, "rows-spread"))
    return steps_of(times)
