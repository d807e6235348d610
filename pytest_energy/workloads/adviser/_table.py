"""What the adviser returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from torch import nn

from pytest_energy.text.tables import align
from pytest_energy.text.units import format_joules
from pytest_energy.workloads.adviser._language import Perplexity
from pytest_energy.workloads.adviser._outputs import Agreement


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
    """What was chosen for one layer: a `method` and `ratio` as in `factorize`, or "dense"."""

    layer: str
    method: str = "dense"
    ratio: float = 1.0
    error: float = 0.0
    """Of the model's output, with only this layer changed."""
    saved: Saving | None = None
    """Of this layer's energy, after the changes that lose nothing."""
    reason: str = ""
    """Why it stays as it is."""
    int8: bool = False
    """Whether its weight, or each of its factors, is in int8."""

    @property
    def choice(self) -> str:
        factors = [] if self.method == "dense" else [f"{self.method} {self.ratio:g}"]
        return " ".join([*factors, "int8"] if self.int8 else factors) or "dense"


@dataclass(frozen=True)
class Quantized:
    """What torch's own int8 quantization does to the original model, or the `reason` it cannot.

    `kind` is "static", for convolutions and linear layers, or "dynamic", for linear layers alone.
    """

    kind: str = ""
    saved: Saving | None = None
    error: float = 0.0
    agreement: Agreement | None = None
    reason: str = ""
    perplexity: Perplexity | None = None
    keeps_limit: bool = False


@dataclass(frozen=True)
class Table:
    """What `advise` chose and why, with a row for each layer. Print it to read it.

    `error` is the relative error of the new model's output on the example, `quality` its score if
    one was asked for, and `provenance` says whether the energy was measured or estimated.
    """

    rows: list[Row]
    provenance: str
    error: float = 0.0
    held_out_error: float = 0.0
    """On the half of the inputs that the factors were not fitted to."""
    quality: float | None = None
    saved: Saving | None = None
    """Of the whole model. The interval is where one more measurement should fall."""
    warnings: list[str] = field(default_factory=list)
    agreement: Agreement | None = None
    """Of a classifier's answers, or of integer outputs, on the inputs that were kept back."""
    lossless: tuple[str, ...] = ()
    """The changes that leave the output as it is."""
    saved_losslessly: Saving | None = None
    saved_by_factors: Saving | None = None
    """By factors and int8, of the energy that is left after those changes."""
    int8: Quantized | None = None
    perplexity: Perplexity | None = None
    """Of a language model."""

    def __str__(self) -> str:
        cells = [("layer", "choice", "output error", f"energy saved ({self.provenance})")]
        for row in self.rows:
            cells.append(
                (row.layer, row.choice, f"{row.error:.4f}", str(row.saved))
                if row.saved
                else (row.layer, "dense", "", row.reason)
            )
        lines = [*align(cells), ""]
        if whole := self._whole_models():
            kept = "perplexity" if self.perplexity else "same answers"
            heading = "", "energy saved", "error on kept-back inputs", kept
            lines += align([heading, *whole])
        if self.quality is not None:
            lines.append(f"quality: {self.quality:.4g}")
        if not self.saved:
            lines.append("Nothing saves energy within the limit here, so the model is unchanged.")
        if self.int8 and not self.int8.saved:
            lines.append(f"torch's int8 is not shown, as {self.int8.reason}")
        elif self.int8 and not self.int8.keeps_limit:
            lines.append("torch's int8 does not keep the limit.")
        elif self.int8 and self.int8.saved and self.int8.saved.low > self._most_saved():
            lines.append("torch's int8 saves more, and keeps the limit: use that instead.")
        return "\n".join([*lines, *(f"warning: {warning}" for warning in self.warnings)])

    def _most_saved(self) -> float:
        return self.saved.high if self.saved else 0.0

    def _whole_models(self) -> list[tuple[str, str, str, str]]:
        cells = []
        if self.saved_losslessly:
            cells.append((", ".join(self.lossless), str(self.saved_losslessly), "", ""))
            factors = str(self.saved_by_factors or "nothing")
            cells.append(("changed layers, of the rest", factors, "", ""))
        if self.saved:
            error, same = f"{self.held_out_error:.4f}", str(self.perplexity or self.agreement or "")
            cells.append(("whole model", str(self.saved), error, same))
        if self.int8 and self.int8.saved:
            error = f"{self.int8.error:.4f}"
            same = str(self.int8.perplexity or self.int8.agreement or "")
            name = f"instead: torch's {self.int8.kind} int8"
            cells.append((name, str(self.int8.saved), error, same))
        return cells


class Advice(NamedTuple):
    """What `advise` returns: the new `model` and its `table`. It unpacks as a pair."""

    model: nn.Module
    table: Table

    def __str__(self) -> str:
        return str(self.table)
