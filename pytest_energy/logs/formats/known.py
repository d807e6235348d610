"""What a known format has to provide, and the one reader that they share."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple, TextIO

from ...errors import PowerLogError
from ...provenance import Provenance
from ...text.units import WATTS
from ...warning import CodedWarning
from ..devices import ALL, ANY, several_devices, side_by_side
from ..electrical import AMPS
from ..numbers import Numbers, find_mark, split_number
from ..options import LogOptions
from ..samples import Meaning, Samples
from ..table import find_table
from ..text import BOM, uncoloured
from ..timeline import Hints, Timeline
from ..units import FACTORS

Cells = Mapping[str, str]
_MISSING = ("", "-", "n/a", "-n/a-", "nan", "<not counted>", "unavailable", "unknown", "none")
_LONGEST_LINE = 2**20
_BATCH = 500


class Entry(NamedTuple):
    """One moment of one device."""

    line: int
    time: str | None
    """As the tool wrote it. None where it wrote none."""
    cells: Cells
    seconds: float | None = None
    """For how long it measured, up to its time."""
    device: str = ""
    """Where several are to be added up."""


class Quantity(NamedTuple):
    """What a device's values are: their unit and their meaning."""

    unit: str
    meaning: Meaning
    assumed: bool = False
    """Whether the unit is a guess from the name."""


@dataclass(frozen=True)
class Format:
    """A known tool's log: how to recognise it, and how to read its entries."""

    name: str
    title: str
    signature: str
    """A regular expression that only this tool's files match, near their start."""
    entries: Callable[[TextIO, LogOptions], Iterator[Entry]]
    quantity: Callable[[str, Cells], Quantity | None]
    """What the cell of this name holds, if it is power or energy."""
    totals: Sequence[str]
    """Patterns of the names that add up, with nothing twice. The first to fit counts."""
    beside: str = "$^"
    """Names that join whichever total it is, as the memory's joins the processor's."""
    whole: str = "$^"
    """A total that nothing joins, as the memory lies inside the whole platform."""
    devices: Sequence[str] = ()
    """The cells that tell one device from another."""
    time_name: str = "time"
    dayfirst: bool | None = None
    without_times: str = ""
    """How to make the tool write them."""
    is_table: bool = False
    whole_seconds: bool = False
    """Whether it cuts its times to the second, however many rows a second it writes."""
    slack_seconds: float = 0.02
    """By how much an entry's time may be off from its seconds."""
    on_overlap: str = "If a second run begins there, split the file"
    reports_changes: bool = False
    """Whether it writes a row only for a change, so that a long pause is no gap."""
    sums_its_runs: bool = False
    provenance: Provenance = "measured"


def lines_of(file: TextIO) -> Iterator[tuple[int, str]]:
    """With their numbers, and their line ends: only a cut file's last line has none."""
    file.seek(0)
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
        if line.strip("\0" + BOM).strip():
            yield number, uncoloured(line.replace("\0", "")).lstrip(BOM)


def damaged(number: int, line: str) -> PowerLogError:
    state = "is damaged" if line.endswith("\n") else "is cut short"
    return PowerLogError(f"line {number} {state}: {line.strip()[:80]!r}. Mend it, or delete it")


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """Without what people and spreadsheets change in a header: case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", name).casefold()


def respelled(names: Iterable[str], own: Iterable[str]) -> list[str]:
    """A header's names, with those that are the tool's `own` spelled as it does."""
    spellings = {plain_name(name): name for name in own}
    return [spellings.get(plain_name(name), name) for name in names]


def header_with(*names: str) -> str:
    """A signature: a line with each of these patterns, in any order, case and punctuation."""
    spaced = (re.sub("[ _]", r"[\\W_]{0,3}", name) for name in names)
    return "(?i)^" + "".join(rf"(?=.*\b{name}\b)" for name in spaced)


def table_rows(
    file: TextIO,
    options: LogOptions,
    names: Iterable[str] = (),
    *,
    is_footer: str = "$^",
    holding: str = "",
    fewest_cells: int | None = None,
) -> Iterator[tuple[int, dict[str, str]]]:
    """The rows of a tool that writes CSV, which a spreadsheet may have saved in its own way.

    Args:
        names: Its columns, as the tool spells them.
        is_footer: A pattern of lines to leave out.
        holding: A pattern without which a line is left out.
        fewest_cells: That a row must have, if not all.
    """
    table = find_table(file)
    keys = respelled(table.names, names)
    sample = (cell for i in table.having("number") for cell in table.cells(i))
    mark = options.decimal or find_mark(sample)
    table = replace(table, shapes=table.shapes[:fewest_cells])
    numbers = Numbers(mark, table.delimiter, {})

    def plain(cell: str) -> str:
        is_local = "," in cell or (mark == "," and "." in cell) or not cell.isascii()
        number = split_number(cell) if is_local else None
        return repr(numbers([cell])[0]) if number and not number[1] else cell.strip()

    for number, line in lines_of(file):
        if (
            number <= table.lines_above
            or re.search(is_footer, line)
            or not re.search(holding, line)
        ):
            continue
        rows, count = table.parse(line)
        if count and not rows:
            raise damaged(number, line)
        cells = list(map(plain, rows[0])) if rows else []
        # Or it is the header again.
        if any(cell and cell != name for name, cell in zip(table.names, cells, strict=False)):
            yield number, dict(zip(keys, cells, strict=False))


def value_of(entry_line: int, name: str, cells: Cells) -> float:
    """NaN where the tool itself says that it has none."""
    if name not in cells:
        raise PowerLogError(f"the sample at line {entry_line} lacks {name}: is it damaged or cut?")
    if (cell := cells[name]).lower() in _MISSING:
        return math.nan
    try:
        return value if 0 <= (value := float(cell)) < math.inf else math.nan
    except ValueError:
        raise damaged(entry_line, f"{cell}\n") from None


def _chosen_names(known: Format, cells: Cells, options: LogOptions) -> list[str]:
    names = [name for name in cells if known.quantity(name, cells)]
    listed = ", ".join(map(repr, names)) or "none"
    if options.column is not None:
        return [_find(text, names, cells, known, listed) for text in _parts(options.column, names)]
    for total in known.totals:
        if found := [name for name in names if re.fullmatch(total, name)]:
            if re.fullmatch(known.whole, found[0]):
                return found
            meaning = known.quantity(found[0], cells)
            more = [name for name in names if re.fullmatch(known.beside, name)]
            return found + [name for name in more if known.quantity(name, cells) == meaning]
    raise PowerLogError(
        f"no total is known among its columns of power or energy ({listed}). Name one with "
        "column= (--column), or several to add as A+B"
    )


def _parts(column: str | int, names: Sequence[str]) -> list[str]:
    return [str(column)] if column in names else [p.strip() for p in str(column).split("+")]


def _find(text: str, names: Sequence[str], cells: Cells, known: Format, listed: str) -> str:
    if known.is_table and text.isdecimal() and int(text) < len(cells):
        text = list(cells)[int(text)]
    for spelled in (str, plain_name, lambda name: plain_name(re.sub(r"[\[(].*", "", name))):
        if len(found := [name for name in names if spelled(name) in (text, plain_name(text))]) == 1:
            return found[0]
    raise PowerLogError(
        f"{text!r} is not one of the columns of {known.title}, which are {listed}; "
        "format='table' (--format) reads any table"
    )


def _chosen(known: Format, entries: Iterator[Entry], options: LogOptions) -> Iterator[Entry]:
    """The entries that `where` leaves: of one device, or of several that are to be added up."""
    where = {name.casefold(): text.strip() for name, text in options.where.items()}
    added = [name for name, text in where.items() if text == ALL]
    watched = [name for name in known.devices if name.casefold() not in where]
    seen = defaultdict[tuple[str, str], set[str]](set)
    keys: set[str] = set()
    is_mixed = False
    for entry in entries:
        cells = {name.casefold(): cell for name, cell in entry.cells.items()} if where else {}
        keys |= cells.keys()
        if not where or all(text in (ALL, ANY, cells.get(name)) for name, text in where.items()):
            if added:
                labels = (cells.get(name, "") for name in added)
                entry = entry._replace(device=" ".join([entry.device, *labels]))
            for name in watched:
                if (label := entry.cells.get(name)) and label not in seen[name, entry.device]:
                    is_mixed = is_mixed or bool(seen[name, entry.device])
                    seen[name, entry.device].add(label)
            if not is_mixed:
                yield entry
    if unknown := where.keys() - keys if keys else None:
        raise PowerLogError(
            f"{min(unknown)!r} is not one of its columns: {', '.join(sorted(keys))}"
        )
    for (name, _), devices in seen.items():
        if len(devices) > 1:
            raise several_devices(name, devices)


def _quantity(known: Format, names: Sequence[str], cells: Cells, options: LogOptions,
              notes: list[CodedWarning]) -> Quantity:  # fmt: skip
    quantity, *others = {each for name in names if (each := known.quantity(name, cells))}
    if others:
        raise PowerLogError(f"{' and '.join(names)} are of different kinds, and cannot be added")
    if options.unit and quantity.assumed:
        return Quantity(options.unit, "held" if options.unit in WATTS else "counter")
    if options.unit and options.unit != quantity.unit:
        raise PowerLogError(f"{known.title} gives {names[0]} in {quantity.unit}: leave unit= out")
    if quantity.unit not in FACTORS:
        raise PowerLogError(f"the unit of {names[0]!r} is not in the file: give unit= (--unit)")
    if quantity.assumed:
        text = f"the file names no unit, and is read as {quantity.unit}; unit= changes that"
        notes.append(CodedWarning(text, "unit-assumed"))
    return quantity


def _seconds_a_row(known: Format, meaning: Meaning, options: LogOptions,
                   notes: list[CodedWarning]) -> float:  # fmt: skip
    if options.interval or meaning == "counter":
        if not options.interval:  # its total does not depend on this
            text = "it has no times, so its rows are put a second apart; interval= changes that"
            notes.append(CodedWarning(text, "time-format-assumed"))
        return options.interval or 1.0
    raise PowerLogError(
        f"{known.title} wrote no times: give the seconds between rows as interval= (--interval)"
        + (f", or run it with {known.without_times}" if known.without_times else "")
    )


def read_known(known: Format, file: TextIO, options: LogOptions) -> Samples:
    if options.volts or options.unit in AMPS:
        raise PowerLogError(
            f"a current is not read from a log of {known.title}: leave volts= and unit= out, or "
            "give format='table' (--format)"
        )
    entries = _chosen(known, known.entries(file, options), options)
    try:
        return _samples(known, entries, options)
    except PowerLogError:
        for _ in entries:  # if there are several devices, that is the first thing to settle
            pass
        raise


def _samples(known: Format, entries: Iterator[Entry], options: LogOptions) -> Samples:
    notes = list[CodedWarning]()
    if not (first := next(entries, None)):
        hint = "; check where= (--where)" if options.where else "; format= (--format) names another"
        raise PowerLogError(f"it holds no sample as {known.title} writes them{hint}")
    names = _chosen_names(known, first.cells, options)
    quantity = _quantity(known, names, first.cells, options, notes)
    stated = known.quantity(names[0], first.cells)
    step = None if first.time else _seconds_a_row(known, quantity.meaning, options, notes)
    cells, values, lengths, lines = [], array("d"), array("d"), array("q")
    skipped, devices, rows_of = [], [], dict[str, int]()
    for entry in chain([first], entries):
        index = rows_of[entry.device] = rows_of.get(entry.device, -1) + 1
        if (
            entry.cells.keys() - first.cells.keys()
            and _chosen_names(known, entry.cells, options) != names
        ):
            raise PowerLogError(
                f"the samples at line {first.line} and line {entry.line} have different parts"
            )
        if entry.device and known.quantity(names[0], entry.cells) != stated:
            raise PowerLogError(
                f"the samples at line {first.line} and line {entry.line} are of different kinds, "
                "and cannot be added: choose one device with where= (--where)"
            )
        value = FACTORS[quantity.unit] * sum(value_of(entry.line, n, entry.cells) for n in names)
        if math.isnan(value):
            skipped.append(entry.line)
            if not known.reports_changes:
                continue
        cells.append(repr(index * step) if step else entry.time or "")
        values.append(value)
        devices.append(entry.device)
        lengths.append(entry.seconds or 0.0)
        lines.append(entry.line)
    sample = cells[:_BATCH] or [first.time or "0"]
    hints = Hints(bool(split_number(sample[0])), dayfirst=known.dayfirst)
    name = "elapsed (s)" if step else known.time_name
    timeline = Timeline(name, sample, cells, hints, options, notes)
    times = array("d")
    for start in range(0, len(cells), _BATCH):
        times.fromlist(timeline.read(cells[start : start + _BATCH]))
    if bad := [row for row, time in enumerate(times) if not math.isfinite(time)]:
        raise damaged(lines[bad[0]], f"{cells[bad[0]]}\n")
    has_lengths = first.seconds is not None and quantity.meaning in ("mean", "amount")
    return Samples(
        " + ".join(names), quantity.unit, quantity.meaning, timeline, times, values, notes,
        len(skipped), next(iter(skipped), 0), lengths if has_lengths else None, lines,
        side_by_side(devices, times) if len(rows_of) > 1 else (),
    )  # fmt: skip
