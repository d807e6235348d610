"""``perf stat -I``, as text, with ``-x`` or with ``-j``: each event's joules since the last row."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import TextIO

from ...errors import PowerLogError
from ..cells import json_cells
from ..options import LogOptions
from .known import Entry, Format, Quantity, damaged, lines_of

_GAP = r"[\s,;|\"]+"
_TIME = re.compile(rf"[\s\"]*(\d+[.,]\d+)(?={_GAP})")
_EVENT = re.compile(
    rf"{_GAP}(?:(?P<socket>[SN]\d[\w-]*){_GAP}\d+{_GAP}|(?P<cpu>CPU\d+){_GAP})?"
    rf"(?P<value><not \w+>|\d[\d.,'’ \u202f\xa0]*?){_GAP}"
    rf"Joules{_GAP}(?P<event>power\w*/energy-\w+/)"
)
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_STARTED = re.compile(rf"# started on \w+ ({'|'.join(_MONTHS)}) +(\d+) (\d+):(\d+):(\d+) (\d{{4}})")


def _plain(value: str) -> str:
    """perf groups digits as the locale does, and always writes two decimals."""
    if value.startswith("<"):
        return "-"
    match = re.fullmatch(r"(\d+|\d{1,3}(?:\D\d{3})+)(?:[.,](\d\d?))?", value)
    return f"{re.sub(r'[^0-9]', '', match[1])}.{match[2] or 0}" if match else f"{value}?"


def _parsed(number: int, line: str) -> tuple[float, dict[str, str]] | None:
    """The time of a line, and its joules if it has any."""
    if (fields := json_cells(line)) and "interval" in fields:
        place = next((fields[key] for key in ("socket", "die", "cpu") if key in fields), "")
        name = f"{place} {fields.get('event')}".strip()
        cells = {name: fields.get("counter-value", "?")} if fields.get("unit") == "Joules" else {}
        if not re.fullmatch(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?", fields["interval"]):
            raise damaged(number, line)
        return float(fields["interval"]), cells
    time = _TIME.match(line)
    event = _EVENT.match(line, time.end()) if time else None
    if time and event:
        name = f"{event['socket'] or event['cpu'] or ''} {event['event']}".strip()
        return float(time[1].replace(",", ".")), {name: _plain(event["value"])}
    if re.match(r"\s*[\d.,]+\s+Joules", line) or line.lstrip().startswith("summary"):
        return None  # the total of the whole run
    if "Joules" in line or not line.endswith("\n"):
        raise damaged(number, line)
    return (float(time[1].replace(",", ".")), {}) if time and "seconds" not in line else None


def _entries(file: TextIO, options: LogOptions) -> Iterator[Entry]:
    began, before, now, first_line = None, 0.0, None, 0
    cells: dict[str, str] = {}

    def entry() -> Entry:
        assert now is not None
        time = (
            (began + timedelta(seconds=now)).isoformat(" ", "microseconds") if began else repr(now)
        )
        return Entry(first_line, time, cells, now - before)

    for number, line in lines_of(file):
        if now is None and (match := _STARTED.search(" ".join(line.split()))):
            try:
                day, *clock, year = map(int, match.groups()[1:])
                began = datetime(year, _MONTHS.index(match[1]) + 1, day, *clock)  # type: ignore[arg-type]
            except ValueError:
                raise damaged(number, line) from None
        if line.lstrip().startswith("#") or not (found := _parsed(number, line)):
            continue
        if found[0] != now:
            if now is not None:
                yield entry()
            if not (now or 0) < found[0] < 1e8:
                raise PowerLogError(
                    f"line {number}: its time goes back. If another run begins, split the file"
                )
            before, now, first_line, cells = now or 0.0, found[0], number, {}
        cells |= found[1]
    if now is not None:
        yield entry()


FORMAT = Format(
    "perf",
    "perf stat -I",
    r'Joules\W+power\w*/energy-|^(?=.*"Joules").*"event"\W+power\w*/energy-',
    _entries,
    lambda name, cells: Quantity("J", "amount"),
    # The cores and the built-in GPU lie inside the package, and that inside psys.
    totals=(r".*/energy-pkg/", r".*/energy-psys/"),
    beside=r".*/energy-ram/",
    whole=r".*/energy-psys/",
    time_name="time (s)",
)
