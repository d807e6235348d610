"""What a regression is laid to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from .fields import number, required, typed, whole
from .metrics import Metric


@dataclass(frozen=True)
class Blame:
    """A function that takes more energy or time, or a line that allocates more, in one call."""

    metric: str
    function: str
    file: str
    line: int
    old: float | None
    """None if it was not seen on the old side, where it may have cost something all the same."""
    new: float
    inside: str | None = None
    """Where most of the growth lies, if that is in something that it calls."""

    @property
    def place(self) -> str:
        return f"{self.function} ({self.file}:{self.line})" if self.file else self.function

    def growth(self, metric: Metric) -> str:
        text = f"{metric.format(self.old)} -> {metric.format(self.new)}"
        return f"{text}, mostly in {self.inside}" if self.inside else text

    @classmethod
    def from_dict(cls, data: object) -> "Blame":
        if not isinstance(data, Mapping):
            raise ValueError(f"'blame' should hold objects, not {data!r:.40}")
        row: Mapping[str, Any] = data
        metric, function, file = (required(row, key, str) for key in ("metric", "function", "file"))
        old, new = number(row, "old"), number(row, "new") or 0
        line = whole(row, "line") or 0
        return cls(metric, function, file, line, old, new, typed(row, "inside", str))
