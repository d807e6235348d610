"""The outcome of judging one metric."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from ..units import format_bytes, format_change, format_count, format_joules

Verdict = Literal["pass", "improved", "regressed", "inconclusive", "new"]

BEST_TO_WORST: tuple[Verdict, ...] = ("improved", "pass", "new", "inconclusive", "regressed")


@dataclass(frozen=True)
class Metric:
    label: str
    budget: str | None
    """The marker's argument that limits it, which is also the name of that check."""
    format: Callable[[float | None], str]


COUNTS = {
    "macs": Metric("MACs", "max_macs", format_count),
    "operations": Metric("operations", None, format_count),
    "peak_tensor_memory": Metric("peak tensor memory", None, format_bytes),
    "intermediate_bytes": Metric("intermediates", None, format_bytes),
}
METRICS = {
    "joules": Metric("energy", "max_joules", format_joules),
    "peak_memory": Metric("peak memory", "max_memory", format_bytes),
    "peak_gpu_memory": Metric("peak GPU memory", "max_gpu_memory", format_bytes),
    **COUNTS,
}
BUDGETS = {metric.budget: name for name, metric in METRICS.items() if metric.budget}


@dataclass(frozen=True)
class Check:
    """`low` and `high` bound the ratio of `new` to `old`. For a budget, `old` is the budget."""

    verdict: Verdict
    old: float | None = None
    new: float | None = None
    low: float | None = None
    high: float | None = None
    tolerance: float | None = None
    note: str | None = None

    @property
    def ratio(self) -> float | None:
        return self.new / self.old if self.old and self.new is not None else None

    @property
    def judged(self) -> bool:
        """Whether two figures were really compared."""
        return self.old is not None and self.new is not None


def worst(verdicts: Iterable[Verdict]) -> Verdict | None:
    """`improved` counts where nothing is worse than `pass`: most changes move one metric only."""
    found = set(verdicts)
    if found == {"improved", "pass"}:
        return "improved"
    return max(found, key=BEST_TO_WORST.index, default=None)


def explain(name: str, check: Check) -> str:
    """One sentence with the old figure, the new one and the interval."""
    metric = METRICS.get(BUDGETS.get(name, name)) or Metric(name, "", str)
    note = f"; {check.note}" if check.note else ""
    if check.old is None or check.new is None:
        return f"{metric.label} {check.verdict}{note}"
    old, new, ratio = metric.format(check.old), metric.format(check.new), check.ratio
    gap = ("+" if check.new >= check.old else "-") + metric.format(abs(check.new - check.old))
    change = gap if ratio is None else f"{gap}, {format_change(ratio)}"
    if name in BUDGETS:
        side = "over" if check.new > check.old else "within"
        return f"{metric.label} {new} is {side} its budget {name}={old} ({change}){note}"
    if check.low is not None and check.high is not None:
        change += f"; interval {format_change(check.low)} to {format_change(check.high)}"
    if check.tolerance is not None:
        change += f"; tolerance {check.tolerance * 100:g}%"
    return f"{metric.label} {check.verdict}: {old} -> {new} ({change}){note}"
