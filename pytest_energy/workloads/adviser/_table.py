"""What the adviser returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from pytest_energy.tables import align
from pytest_energy.units import format_joules


@dataclass(frozen=True)
class Saving:
    """Energy saved, as a share `value` of the original's, with its 95% interval `low` to `high`."""

    value: float
    low: float
    high: float
    original_joules: float

    @property
    def joules(self) -> float:
        """The saving in one run of the example."""
        return self.value * self.original_joules

    def __str__(self) -> str:
        return f"{format_joules(self.joules)}, {self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


@dataclass(frozen=True)
class Row:
    """What was chosen for one convolution: a `method` and `ratio` as in `factorize`, or "dense"."""

    layer: str
    method: str = "dense"
    ratio: float = 1.0
    error: float = 0.0
    """Of the model's output, with only this layer changed."""
    saved: Saving | None = None
    """Of this layer's energy."""
    reason: str = ""
    """Why it stays dense."""


@dataclass(frozen=True)
class Table:
    """What `advise` chose and why, with a row for each convolution. Print it to read it.

    `error` is the relative error of the new model's output on the example, `quality` its score if
    one was asked for, and `provenance` says whether the energy was measured or estimated.
    """

    rows: list[Row]
    provenance: str
    error: float = 0.0
    held_out_error: float = 0.0
    """On the half of the example that the factors were not fitted to."""
    quality: float | None = None
    saved: Saving | None = None
    """Of the whole model. The interval is where one more measurement should fall."""
    warnings: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        cells = [("layer", "choice", "output error", f"energy saved ({self.provenance})")]
        for row in self.rows:
            cells.append(
                (row.layer, f"{row.method} {row.ratio:g}", f"{row.error:.4f}", str(row.saved))
                if row.saved
                else (row.layer, "dense", "", row.reason)
            )
        if self.saved:
            cells.append(("whole model", "", f"{self.error:.4f}", str(self.saved)))
        lines = align(cells)
        if self.saved:
            lines.append(
                f"output error on the images that were kept back: {self.held_out_error:.4f}"
            )
        if self.quality is not None:
            lines.append(f"quality: {self.quality:.4g}")
        if not self.saved:
            lines.append("Nothing saves energy within the limit here, so the model is unchanged.")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])


class Advice(NamedTuple):
    """What `advise` returns: the new `model` and its `table`. It unpacks as a pair."""

    model: nn.Module
    table: Table

    def __str__(self) -> str:
        return str(self.table)
