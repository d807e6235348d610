"""What a kind of figure means. The gate and the reports work from these declarations alone."""

from dataclasses import dataclass
from typing import Literal

from ..text import units

Noise = Literal["paired", "floor", "exact"]
Comparable = Literal["machine", "platform", "anywhere"]


@dataclass(frozen=True)
class Metric:
    """One figure of a result, in which more is worse.

    >>> Metric("queries", "SQL queries", noise="exact", comparable="anywhere", budget="max_queries")

    Args:
        name: Its field in a results file. A dot leads into an object.
        label: What reports call it.
        unit: ``J``, ``B``, ``s`` or another symbol; none for a count.
        noise: How it is judged. ``paired``: by an interval of new ÷ old. ``floor``: it must grow
            by the tolerance and by `least_step` more. ``exact``: any growth is a regression.
        comparable: Where a stored figure holds: on its own ``machine``, on any of its
            ``platform`` and Python version, or ``anywhere``.
        budget: The keyword of the ``energy`` marker that limits it.
        least_tolerance: The growth that is allowed even where the user allows less.
    """

    name: str
    label: str
    unit: str = ""
    noise: Noise = "paired"
    comparable: Comparable = "machine"
    budget: str | None = None
    least_step: float = 0.0
    least_tolerance: float = 0.0

    @property
    def of_first_call(self) -> bool:
        return self.name.startswith("first_call.")

    def format(self, value: float | None) -> str:
        if self.unit == "B":
            return units.format_bytes(value)
        return units.format_si(value, self.unit) if self.unit else units.format_count(value)

    def parse(self, budget: object) -> float:
        """Read a number, or text such as ``"50 mJ"``."""
        known = {"J": units.JOULES, "B": units.BYTES, "s": units.SECONDS, "": units.COUNTS}
        # Rounded, so that "4.1 G" is not a hair under 4,100,000,000.
        return float(f"{units.parse_quantity(budget, known.get(self.unit, {self.unit: 1})):.15g}")


_BLOCK = 2 * 2**20
"""Allocators take and keep memory in pieces this large, so a smaller change means nothing."""

JOULES = Metric("joules", "energy", "J", "paired", "machine", "max_joules")
SECONDS = Metric("seconds", "time", "s", "paired", "machine", "max_seconds")
MEMORY = Metric("peak_memory", "peak memory", "B", "floor", "platform", "max_memory", _BLOCK)
GPU_MEMORY = Metric(
    "peak_gpu_memory", "peak GPU memory", "B", "floor", "platform", "max_gpu_memory", _BLOCK
)
ALLOCATED = Metric("peak_allocated", "peak allocated", "B", "floor", "platform", None, 16 * 2**10)
LEAKED = Metric("leaked_bytes", "leak", "B", "floor", "platform", "max_leak", 512, 0.25)
COUNTS = (
    Metric("macs", "MACs", "", "exact", "anywhere", "max_macs"),
    Metric("operations", "operations", "", "exact", "anywhere"),
    Metric("peak_tensor_memory", "peak tensor memory", "B", "exact", "anywhere"),
    Metric("intermediate_bytes", "intermediates", "B", "exact", "anywhere"),
)
# One call meets cold caches and page faults by chance, so only gross growth counts.
FIRST_CALL = (
    Metric("first_call.joules", "first call's energy", "J", "floor", "machine", None, 0.002, 1.0),
    Metric(
        "first_call.peak_memory", "first call's memory", "B", "floor", "platform", None,
        2 * _BLOCK, 0.5,
    ),
)  # fmt: skip

FORMAT_1 = {
    metric.name: metric
    for metric in (JOULES, MEMORY, GPU_MEMORY, ALLOCATED, LEAKED, *COUNTS, *FIRST_CALL)
}
"""The metrics that every reader of a results file knows. A file declares any others itself."""
