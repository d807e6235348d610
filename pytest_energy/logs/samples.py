"""What every reader of a log gives: times, values, and what the values mean."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from ..warning import CodedWarning
from .timeline import Timeline

Meaning = Literal["sample", "mean", "held", "amount", "counter"]

MEANINGS: dict[Meaning, str] = {
    "sample": "power",
    "mean": "the mean power since the row before",
    "held": "power that holds until the next row",
    "amount": "energy per interval",
    "counter": "a cumulative counter",
}


@dataclass(frozen=True)
class Samples:
    """The times and values that were read from a log, and what the values mean."""

    column: str
    unit: str
    meaning: Meaning
    timeline: Timeline
    times: "array[float]"
    """As `Timeline.read` gives them."""
    values: "array[float]"
    """In watts or joules. In a log of changes it may be NaN, for unknown from then on."""
    notes: list[CodedWarning]
    skipped: int = 0
    first_skipped_line: int = 0
    lengths: "array[float] | None" = None
    """The seconds up to each row's time that it stands for, where the log says so."""
    lines: "array[int] | None" = None
    devices: Sequence[Sequence[int]] = ()
    """The rows of each device, where several are to be added up."""

    def of_rows(self, rows: Sequence[int]) -> "Samples":
        def some(column: "array[Any] | None") -> Any:
            return column and array(column.typecode, map(column.__getitem__, rows))

        return replace(
            self, times=some(self.times), values=some(self.values), lengths=some(self.lengths),
            lines=some(self.lines), devices=(),
        )  # fmt: skip
