"""What was counted, and what it costs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType

from ...text.console import for_console
from ...text.tables import align
from ...text.units import format_bytes

PAPER_WEIGHTS: Mapping[str, float] = MappingProxyType(
    {"mul": 10, "add": 1, "sub": 1, "div": 10, "exp": 40}
)
"""Table 5 of Dabbagh et al., "A Design Methodology for Energy Aware Neural Networks"."""

_CHEAPER_BY = 0.25


class Cost(float):
    """What `Tally.cost` gives: the weighted sum of the kernels, as a float that knows its parts.

    `parts` has each kernel's cost and `shares` its share of the `total`, the largest first.
    Printing it gives a table.
    """

    def __new__(cls, parts: Mapping[str, float], unweighted: Mapping[str, int]) -> "Cost":
        return super().__new__(cls, math.fsum(parts.values()))

    def __init__(self, parts: Mapping[str, float], unweighted: Mapping[str, int]) -> None:
        self.total = float(self)
        self.parts = dict(sorted(parts.items(), key=lambda part: -part[1]))
        self.shares = {name: part / (self.total or 1) for name, part in self.parts.items()}
        self.ranking = [(name, part * _CHEAPER_BY) for name, part in self.parts.items()]
        """Each kernel and what it would save if it were 25% cheaper, the most first."""
        self.unweighted = dict(unweighted)
        """The counts of kernels that have no weight, and so are not in the total."""

    def __getnewargs__(self) -> tuple[dict[str, float], dict[str, int]]:  # type: ignore[override]
        return self.parts, self.unweighted

    def __str__(self) -> str:
        rows = [("kernel", "cost", "share", "saved if 25% cheaper")]
        rows += [
            (name, f"{self.parts[name]:,.6g}", f"{self.shares[name]:.1%}", f"{saved:,.6g}")
            for name, saved in self.ranking
        ]
        lines = align([*rows, ("total", f"{self.total:,.6g}", "", "")])
        if self.unweighted:
            lines.append(f"not in the total, for want of a weight: {_listed(self.unweighted)}")
        return for_console("\n".join(lines))


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items())


@dataclass
class Tally:
    """The counts of a block, or of one operator or module in it."""

    macs: int = 0
    """Multiply-accumulates of matrix products, convolutions and attention."""
    kernels: dict[str, int] = field(default_factory=lambda: dict.fromkeys(PAPER_WEIGHTS, 0))
    """Scalar operations of all operators, those of the MACs included."""
    allocated_bytes: int = 0
    intermediate_bytes: int = 0
    """Of the tensors that were made, and then read by another operator."""
    peak_tensor_memory: int = 0
    """The most bytes that were alive at once, of the tensors that it made itself."""
    calls: int = 0
    """Of operators."""
    uncounted: dict[str, int] = field(default_factory=dict)
    """Calls of operators that have no rule. Their arithmetic is missing from the counts."""

    @property
    def operations(self) -> int:
        """Scalar operations of all kinds together."""
        return sum(self.kernels.values())

    def cost(self, weights: Mapping[str, float] | None = None) -> Cost:
        """Weigh each kind of operation by what it costs, and add them up.

        Args:
            weights: The cost of one operation of each kind, as from `measure_weights`;
                `PAPER_WEIGHTS` by default. Kinds that it lacks go to the result's `unweighted`.

        Example:
            >>> Tally(kernels={"mul": 4, "add": 3}).cost({"mul": 10, "add": 1}).total
            43.0
        """
        weights = PAPER_WEIGHTS if weights is None else weights
        for name, weight in weights.items():
            if not 0 <= weight < math.inf:
                raise ValueError(f"the weight of {name!r} must be zero or more, not {weight!r}")
        parts = {name: n * weights[name] for name, n in self.kernels.items() if name in weights}
        return Cost(parts, {k: n for k, n in self.kernels.items() if n and k not in weights})


@dataclass
class Counts(Tally):
    """What `count_ops` gives: the `Tally` of the whole block, and one for each part of it.

    ``by_operator["addmm"]`` is that of one torch operator. Printing it ranks the operators.
    """

    by_operator: dict[str, Tally] = field(default_factory=dict, repr=False)
    by_module: dict[str, Tally] = field(default_factory=dict, repr=False)
    """By names such as ``ResNet.layer1.0``. A module's tally includes those inside it."""

    def __str__(self) -> str:
        ranked = sorted(self.by_operator.items(), key=lambda item: -item[1].operations)
        rows = [("operator", "calls", "MACs", "operations", "intermediates", "peak")]
        rows += [
            (
                name, f"{t.calls:,}", f"{t.macs:,}", f"{t.operations:,}",
                format_bytes(t.intermediate_bytes), format_bytes(t.peak_tensor_memory),
            )
            for name, t in [*ranked, ("total", self)]
            if t.operations or t.allocated_bytes or t is self
        ]  # fmt: skip
        lines = [*align(rows), f"kernels: {_listed(self.kernels)}"]
        if self.uncounted:
            lines.append(f"no rule, so not counted: {_listed(self.uncounted)}")
        return for_console("\n".join(lines))
