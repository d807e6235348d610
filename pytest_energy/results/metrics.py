"""What a kind of figure means. The gate and the reports work from these declarations alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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

    The further fields are for figures that need more care than that.
    """

    name: str
    label: str
    unit: str = ""
    noise: Noise = "paired"
    comparable: Comparable = "machine"
    budget: str | None = None
    least_step: float = 0.0
    least_tolerance: float = 0.0
    required: bool = False
    """Whether a result that lacks it cannot be judged."""
    if_unknown: str = "its warning says why"
    """What the user can do about a missing figure."""
    if_unseen: str = "its warning says why"
    """And about one that is only a lower bound."""
    repeats: bool = False
    """Whether it comes out so alike each time that one look is enough to pass."""
    uncertainty: str | None = None
    """The field that says how far it may be off."""
    undisturbed: str | None = None
    """The field with the most that it would have been without other programs."""
    checked_by: str | None = None
    """The metric that can contradict it, where it is only estimated from CPU time."""
    remainder: str | None = None
    """The field that tallies, by name, what it leaves out."""
    depends_on: str | None = None
    """The field with the version of a library whose upgrade may change it."""
    hardware: str | None = None
    """The part of a machine's description that must match too, besides its platform."""
    chance_share: float = 0.0
    """How much a single window may gain by chance on another day, up to `chance_most`."""
    chance_most: float = 0.0
    ratio_budget: str | None = None
    """The keyword of the marker that limits its ratio to that of a reference."""
    step_in_one_process: float = 0.0
    """In place of `least_step`, between benchmarks that took turns."""
    finer: tuple[str, ...] = ()
    """The metrics that add up to a part of it, and show smaller differences."""

    @property
    def of_first_call(self) -> bool:
        return self.name.startswith("first_call.")

    def own_part(self, figure: Callable[[str], float | None]) -> float | None:
        """Its value among some figures, without what other programs added."""
        value = figure(self.name)
        limit = figure(self.undisturbed) if self.undisturbed else None
        return min(value, limit) if value and limit else value

    def format(self, value: float | None) -> str:
        if self.unit == "B":
            return units.format_bytes(value)
        if self.unit == "s":
            return units.format_seconds(value)
        return units.format_si(value, self.unit) if self.unit else units.format_count(value)

    def parse(self, budget: object) -> float:
        """Read a number, or text such as ``"50 mJ"``."""
        known = {"J": units.JOULES, "B": units.BYTES, "s": units.SECONDS, "": units.COUNTS}
        # Rounded, so that "4.1 G" is not a hair under 4,100,000,000.
        return float(f"{units.parse_quantity(budget, known.get(self.unit, {self.unit: 1})):.15g}")


_BLOCK = 2 * 2**20
"""Allocators take and keep memory in pieces this large, so a smaller change means nothing."""
_WITHOUT_MEMORY = "do without that figure, by memory=False on the marker"

JOULES = Metric(
    "joules", "energy", "J", "paired", "machine", "max_joules", required=True,
    if_unknown="`pytest-energy doctor` says what the sensors lack", uncertainty="uncertainty",
    checked_by="seconds", ratio_budget="max_ratio",
)  # fmt: skip
# No wait is shorter than its step, and energy shows the growth of calls that are.
SECONDS = Metric(
    "seconds", "time", "s", "paired", "machine", "max_seconds", 50e-6,
    undisturbed="own_seconds", chance_share=100, chance_most=0.002,
)  # fmt: skip
# A single window's peak depends on how the heap happens to reuse its blocks.
MEMORY = Metric(
    "peak_memory", "peak memory", "B", "floor", "platform", "max_memory", _BLOCK,
    if_unknown="leave memory=False out", if_unseen=_WITHOUT_MEMORY,
    chance_share=0.35, chance_most=8e6, ratio_budget="max_memory_ratio",
    step_in_one_process=2**18, finer=("peak_allocated", "peak_tensor_memory"),
)  # fmt: skip
# The libraries pick other algorithms, with other workspaces, on another GPU.
GPU_MEMORY = Metric(
    "peak_gpu_memory", "peak GPU memory", "B", "floor", "platform", "max_gpu_memory", _BLOCK,
    if_unknown="set that budget only where a GPU is in use", hardware="gpus",
    ratio_budget="max_gpu_memory_ratio",
)  # fmt: skip
ALLOCATED = Metric(
    "peak_allocated", "peak allocated", "B", "floor", "platform", None, 16 * 2**10, repeats=True
)
LEAKED = Metric(
    "leaked_bytes", "leak", "B", "floor", "platform", "max_leak", 512, 0.25, repeats=True,
    if_unknown="a leak shows only over many calls, so use energy(fn)",
)  # fmt: skip
_count = partial(Metric, noise="exact", comparable="anywhere")
# Shapes fix the MACs. How torch splits the rest into operators is its own affair.
COUNTS = (
    _count("macs", "MACs", budget="max_macs", remainder="uncounted"),
    _count("operations", "operations", remainder="uncounted", depends_on="torch"),
    _count("peak_tensor_memory", "peak tensor memory", "B", depends_on="torch"),
    _count("intermediate_bytes", "intermediates", "B", depends_on="torch"),
)
# One call meets cold caches and page faults by chance, so only gross growth counts.
FIRST_CALL = (
    Metric(
        "first_call.joules", "first call's energy", "J", "floor", "machine", None, 0.002, 1.0,
        uncertainty="first_call.uncertainty",
    ),
    Metric(
        "first_call.seconds", "first call's time", "s", "floor", "machine", None, 0.05, 1.0,
    ),
    Metric(
        "first_call.peak_memory", "first call's memory", "B", "floor", "platform", None,
        2 * _BLOCK, 0.5, if_unseen=_WITHOUT_MEMORY,
    ),
)  # fmt: skip

BUILT_IN = {
    metric.name: metric
    for metric in (JOULES, SECONDS, MEMORY, GPU_MEMORY, ALLOCATED, LEAKED, *COUNTS, *FIRST_CALL)
}
"""The metrics that every reader of a results file knows. A file declares any others itself."""
