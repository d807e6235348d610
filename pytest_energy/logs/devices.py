"""Telling devices apart. Read as those of one, their rows would give their mean for their sum."""

import operator
import re
from array import array
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import accumulate, compress, count, groupby, islice, pairwise

from .. import stats
from ..errors import PowerLogError
from .cells import Row
from .columns import QUANTITY_COLUMN, UNIT_COLUMN, is_draw
from .table import LogTable
from .units import words_of

ALL = "*"
"""As a value of `where`: this column names devices, which are to be added up."""
ANY = "?"
"""As a value of `where`: whatever this column says, the rows are of one device."""

_THING = r"(?:gpu|device|dev|entity|channel|sensor|host|plug|outlet|socket|meter|node|rail|topic)"
_DEVICE = re.compile(
    rf"{_THING}(?: ?(?:index|idx|id|name|number|no))?|hostname|appliance|(?:ip|mac)(?: address)?"
    r"|.*\b(?:uuid|serial)"
)
_MAYBE_DEVICE = re.compile(r"(?:\w+ )*(?:index|id|name)")
_ADDRESS = re.compile(r"\s*\d{1,3}(?:\.\d{1,3}){3}\s*")
_MOST_DEVICES, _FEW_NUMBERS, _LOOKED_AT_ROWS = 255, 16, 5000


def several_devices(name: str, devices: Iterable[str], can_add: bool = True) -> PowerLogError:
    some = sorted(devices)
    if names_quantities(name):
        some.sort(key=lambda label: not is_draw(label))
        if not is_draw(some[0]):  # no example, which could be followed to a wrong figure
            return PowerLogError(
                f"its rows are of several quantities ({name}: {', '.join(some[:8])}). Choose that "
                f"of power or energy with where= (--where '{name}=...')"
            )
    choice = (
        f"({name}: {', '.join(some[:8])}). Choose one with where={{{name!r}: {some[0]!r}}} "
        f"(--where '{name}={some[0]}')"
    )
    if names_quantities(name):
        return PowerLogError(f"its rows are of several quantities {choice}")
    adding = f", or add them up with the value {ALL}" if can_add else ""
    return PowerLogError(
        f"its rows are of several devices {choice}{adding}. If they are of one after all, the "
        f"value {ANY} ignores that column"
    )


def names_quantities(name: str) -> bool:
    """Whether a column tells a row's quantity or unit. Such rows cannot be added up."""
    words = words_of(name).lower()
    return bool(QUANTITY_COLUMN.fullmatch(words) or UNIT_COLUMN.fullmatch(words))


def side_by_side(labels: Iterable[Hashable], times: "array[float]") -> list[list[int]]:
    """The rows of each device, if there are several. A label that follows another continues it."""
    groups = defaultdict(list)
    for row, label in enumerate(labels):
        groups[label].append(row)
    spans = [
        (min(map(times.__getitem__, rows)), max(map(times.__getitem__, rows)), rows)
        for rows in groups.values()
    ]
    devices: list[list[int]] = []
    ends: list[float] = []
    for start, end, rows in sorted(spans):
        index = next((i for i, last in enumerate(ends) if last < start), len(ends))
        if index == len(ends):
            devices.append([])
            ends.append(end)
        devices[index] += rows
        ends[index] = end
    return list(map(sorted, devices)) if len(devices) > 1 else []


class _Labels(dict[str, int]):
    """A column that may tell devices apart, as one small number for each sample."""

    def __init__(self, name: str, is_text: bool) -> None:
        self.name, self.is_text, self.codes = name, is_text, bytearray()

    def __missing__(self, cell: str) -> int:
        code = self[cell] = self[cell.strip()] if cell != cell.strip() else len(self)
        return code

    @property
    def devices(self) -> set[str]:
        return {cell.strip() for cell in self} - {""}

    def of_rows(self, rows: Sequence[int]) -> "_Labels":
        some = _Labels(self.name, self.is_text)
        some.codes = bytearray(map(self.codes.__getitem__, rows))
        present = set(some.codes)
        some.update({cell: code for cell, code in self.items() if code in present})
        return some


class DeviceWatch:
    """A check that a log's rows are those of one device.

    Show it the row of each sample, and `check` it once their times are known.
    """

    def __init__(self, table: LogTable, taken: Collection[int], can_add: bool) -> None:
        self._columns, self._can_add = {}, can_add
        for index, shape in enumerate(table.shapes):
            name, cells = table.names[index] or str(index), set(table.cells(index))
            is_label = len(cells) <= _FEW_NUMBERS and all(c.strip().isdecimal() for c in cells)
            is_text = shape is None or all(map(_ADDRESS.fullmatch, cells))
            is_key = table.keyed and index % 2 == 0
            if index not in taken and not is_key and (is_text or is_label or _is_named(name)):
                self._columns[index] = _Labels(name, is_text)

    def see(self, rows: Sequence[Row]) -> None:
        for index, labels in list(self._columns.items()):
            try:
                labels.codes.extend(map(labels.__getitem__, map(operator.itemgetter(index), rows)))
            except ValueError:  # so many values name no devices
                del self._columns[index]

    def check(self, times: "array[float]", rows: Sequence[int] | None = None) -> None:
        """Of all the samples, or of these `rows` among them."""
        columns = list(self._columns.values())
        if rows is not None:
            columns = [labels.of_rows(rows) for labels in columns]
            times = array("d", map(times.__getitem__, rows))
        varied = [labels for labels in columns if len(labels.devices) > 1]
        varied.sort(key=lambda each: (not names_quantities(each.name), not _is_named(each.name)))
        for labels in varied:
            # "GPU" may also be a load in percent, which is no count from zero or one.
            is_number = not labels.is_text and len(words_of(labels.name).split()) == 1
            counts = all(len(device) < 2 for device in labels.devices) or not is_number
            if names_quantities(labels.name) and not labels.is_text:  # ids are whole, and recur
                are_whole = all(map(str.isdecimal, labels.devices))
                counts = are_whole and len(labels.devices) <= len(times) / 2
            if (_is_named(labels.name) and counts) or _run_side_by_side(times, labels):
                raise several_devices(labels.name, labels.devices, self._can_add)


def _is_named(name: str) -> bool:
    return bool(_DEVICE.fullmatch(words_of(name).lower())) or names_quantities(name)


def _regularity(times: Sequence[float]) -> float:
    """The share of the steps that are about as long as the usual one."""
    steps = [b - a for a, b in pairwise(sorted(times))]
    usual = stats.median(steps)
    return sum(abs(step - usual) <= usual / 4 for step in steps) / len(steps) if usual else 0.0


def _run_side_by_side(times: "array[float]", labels: _Labels) -> bool:
    """Whether each label's rows keep a beat of their own over the same time, in whatever order."""
    codes = labels.codes
    first = next(compress(count(), map(operator.ne, codes, islice(codes, 1, None))))
    # Look at the time in which the second label begins, wherever the file has its rows.
    near = times[first + 1 : first + _LOOKED_AT_ROWS]
    low, high = min(near), max(near)
    rows: Sequence[int] = range(max(0, first - 1), first + 1 + len(near))
    if len(times) <= 2 * _LOOKED_AT_ROWS:
        rows = range(len(times))
    elif abs(times[first + 1] - times[first]) > (high - low) / 10:
        rows = list(compress(count(), (low <= time <= high for time in times)))
    groups = defaultdict(list)
    for row in rows:
        groups[codes[row]].append(times[row])
    series = sorted((each for each in groups.values() if len(each) > 1), key=len)[-2:]
    if len(series) < 2 or max(map(min, series)) >= min(map(max, series)):
        return False
    in_turns = sum(codes[a] != codes[b] for a, b in pairwise(rows)) / len(rows)
    often = 0.25 if labels.is_text else 0.5  # one device may report less often than the other
    if in_turns > often and _MAYBE_DEVICE.fullmatch(words_of(labels.name).lower()):
        return len(groups) <= len(rows) / 2
    own = min(map(_regularity, series))
    together = _regularity([times[row] for row in rows])
    ordered = [times[row] for row in rows]
    goes_back = min(sum(map(way, ordered, ordered[1:])) for way in (operator.gt, operator.lt))
    take_turns = (labels.is_text or _is_named(labels.name)) and in_turns > 0.8
    return own > 0.8 and bool(together < own - 0.05 or goes_back or take_turns)


def check_unlabelled(name: str, steps: "array[float]", values: "array[float]") -> None:
    """Without a column that tells them apart, devices show as bursts of rows with their levels."""
    some = steps[:1000]
    mean = sum(some) / len(some)
    sizes = [len(list(run)) + 1 for close, run in groupby(s < mean / 10 for s in some) if close]
    if len(sizes) < 2 or sum(sizes) < 0.9 * len(some):
        return
    if "power.draw" in name and max(step for step in some if step < mean / 10) < 0.05:
        raise PowerLogError(
            "its rows come in bursts, as those of several GPUs do. Log one with nvidia-smi -i, or "
            "add index to --query-gpu and choose with where= (--where)"
        )

    # The devices may come in any order within a burst.
    bursts = accumulate((step >= mean / 10 for step in some), initial=0)
    levels = [value for _, value in sorted(zip(bursts, values, strict=False))]

    def change(lag: int) -> float:
        return stats.mean([abs(b - a) for a, b in zip(levels, levels[lag:], strict=False)])

    if 3 * change(size := round(stats.median(sizes))) < change(1):
        raise PowerLogError(
            f"each moment has {size} rows at different levels, as {size} devices would give. Add a "
            "column that names the device, and choose one with where= (--where)"
        )
