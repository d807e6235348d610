"""Windows from a Python logging file, in which lines mark where runs start and end."""

import math
import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from pathlib import Path
from typing import NamedTuple

from ..errors import PowerLogError
from .stamps import Stamps
from .text import BOM, opened
from .zones import ABBREVIATION, check_abbreviations, localize

_LINE = re.compile(
    r"\[?(\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?"
    rf"(?:Z| ?[-+]\d\d:?\d\d| (?:UTC|GMT|{ABBREVIATION})\b)?)\]?"
    r"(?:.*?\b(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\b\]?(?::[\w.]+:)?)?[-\s:|]*(.*)"
)
_MARK = re.compile(
    r"(?<![^\W_])(?:(start(?:ed)?|begin)|end(?:ed)?|stop(?:ped)?|finished)(?![^\W_])[-_:\s]*",
    re.IGNORECASE,
)


class Run(NamedTuple):
    """A named window, between a start line and its end line."""

    name: str
    start: float
    end: float


@dataclass(frozen=True)
class Runs:
    """The runs that a logging file marks, and the lines that are in none."""

    runs: list[Run]
    unmatched: list[str]
    """Each line that is in no run, with its number and the reason."""
    starts_without_end: int
    ends_without_start: int


def _find_mark(message: str) -> re.Match[str] | None:
    """A word of its own comes before part of one, as in "front-end build started"."""

    def joined(mark: re.Match[str]) -> bool:
        return any(c in mark.string[max(0, mark.start() - 1) : mark.end()] for c in "-_")

    return min(_MARK.finditer(message), key=joined, default=None)


def read_runs(
    path: Path,
    zone: tzinfo | None,
    renames: Sequence[tuple[str, str]] = (),
    encoding: str | None = None,
) -> Runs:
    marks, unmatched = [], {}
    with opened(path, encoding) as file:
        for number, line in enumerate(map(str.strip, file), 1):
            match = _LINE.fullmatch(line[:4096].lstrip(BOM))
            if match and (mark := _find_mark(match[2])):
                name = (match[2][: mark.start()] + match[2][mark.end() :]).strip("-_: ")
                for old, new in renames:
                    name = name.replace(old, new)
                marks.append((number, match[1], bool(mark[1]), name or "run"))
            elif line:
                # Not its text: these notes are saved, and a log may hold secrets.
                unmatched[number] = "neither a start nor an end"
        if not marks:
            raise PowerLogError(
                "it is neither a results file, nor a logging file with lines such as "
                "'2024-06-03 11:36:00,247 - INFO - start-train'"
            )
        texts = [text for _, text, _, _ in marks]
        stamps = Stamps(texts, dayfirst=False)
        seconds = stamps(texts)
        check_abbreviations(stamps.abbreviations, zone)
    times = array("d", filter(math.isfinite, seconds))
    if not stamps.zoned:
        localize(times, zone)
    moments = iter(times)
    runs: list[Run] = []
    started: dict[str, tuple[int, float]] = {}
    for (number, text, starts, name), wall in zip(marks, seconds, strict=True):
        if not math.isfinite(wall):
            unmatched[number] = f"its time is not valid, or not like the others: {text}"
            continue
        moment, earlier = next(moments), started.pop(name, None)
        if earlier and not starts and moment >= earlier[1]:
            runs.append(Run(name, earlier[1], moment))
            continue
        if earlier:
            unmatched[earlier[0]] = f"a start without an end: {name}"
        if starts:
            started[name] = number, moment
        else:
            unmatched[number] = f"an end without a start: {name}"
    unmatched |= {line: f"a start without an end: {name}" for name, (line, _) in started.items()}
    lines = [f"line {number}: {text}" for number, text in sorted(unmatched.items())]
    is_start = [mark[2] for mark, wall in zip(marks, seconds, strict=True) if math.isfinite(wall)]
    return Runs(runs, lines, is_start.count(True) - len(runs), is_start.count(False) - len(runs))
