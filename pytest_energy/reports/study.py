"""What a study of factorized layers found, as numbers."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

from .. import stats
from ..results.pairs import pairs
from ..results.record import Record

METHODS = {"cp": "CP", "tucker": "Tucker", "tt": "TT"}
_EQUAL_ERRORS = (0.4, 0.5, 0.6, 0.7)

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Trial:
    """One factorized layer beside its dense one."""

    setting: str
    part: str
    layer: str
    method: str
    exact: bool
    ratio: float
    kept: float
    error: float
    share: float
    """Of the dense layer's energy."""
    joules_saved: float
    macs_saved: float
    bytes_added: float

    @property
    def variant(self) -> str:
        return METHODS[self.method] + ("" if self.exact else ", TensorLy's ranks")


def trials(records: Sequence[Record]) -> list[Trial]:
    found = []
    several = len({record.machine for record in records}) > 1
    for dense, record in pairs(records):
        params, extra = record.params, record.extra
        ratio, kept, error = params.get("ratio"), extra.get("kept"), extra.get("error")
        method, part = str(params.get("method")), extra.get("study")
        if method not in METHODS or part not in ("sweep", "network", "trained"):
            continue
        if not (isinstance(ratio, float) and isinstance(kept, float) and isinstance(error, float)):
            continue
        before, after = dense.figures.joules or 1, record.figures.joules
        if not after or not math.isfinite(ratio + kept + error) or kept < 0:
            continue
        setting = f"{params.get('device')}, {record.figures.provenance}"
        setting += f", {record.machine}" * several
        layer = f"{extra.get('layer')}, batch {params.get('batch')}"
        macs, stored = (
            (record.value(name) or 0) - (dense.value(name) or 0)
            for name in ("macs", "intermediate_bytes")
        )
        found.append(
            Trial(
                setting, part, layer, method, params.get("ranks") == "exact", ratio, kept, error,
                after / before, before - after, -macs, stored,
            )
        )  # fmt: skip
    return sorted(found, key=lambda t: (not t.exact, list(METHODS).index(t.method), t.ratio))


def grouped(found: Iterable[Trial], key: Callable[[Trial], K]) -> dict[K, list[Trial]]:
    groups: dict[K, list[Trial]] = {}
    for trial in found:
        groups.setdefault(key(trial), []).append(trial)
    return groups


def _geometric_mean(values: Iterable[float]) -> float:
    return math.exp(stats.mean([math.log(value) for value in values]))


def at_equal_ratio(found: Sequence[Trial], with_error: bool) -> list[list[str]]:
    """A header, and for each variant the energy beside dense with the share really kept."""
    ratios = sorted({trial.ratio for trial in found})
    rows = [["ratio", *(f"{ratio:g}" for ratio in ratios)]]
    for variant, group in grouped(found, lambda t: t.variant).items():
        cells = {
            ratio: f"{_geometric_mean(t.share for t in same):.2f}×, "
            f"keeps {stats.mean([t.kept for t in same]):.2f}"
            + f", error {stats.mean([t.error for t in same]):.2f}"
            * with_error
            for ratio, same in grouped(group, lambda t: t.ratio).items()
        }
        rows.append([variant, *(cells.get(ratio, "") for ratio in ratios)])
    return rows


def _share_at(curve: Sequence[Trial], error: float) -> float | None:
    for a, b in pairwise(sorted(curve, key=lambda trial: trial.error)):
        if a.error <= error < b.error:
            return a.share + (b.share - a.share) * (error - a.error) / (b.error - a.error)
    return None


def at_equal_error(found: Sequence[Trial]) -> list[list[str]]:
    """Interpolated, over the layers in which every method reaches that error."""
    curves = grouped((t for t in found if t.exact), lambda t: (t.layer, t.method))
    methods = list(dict.fromkeys(method for _, method in curves))
    columns = [["error", *(METHODS[method] for method in methods), "layers"]]
    for error in _EQUAL_ERRORS:
        shares = [
            [_share_at(curves.get((layer, method), []), error) or 0 for method in methods]
            for layer in {layer for layer, _ in curves}
        ]
        if reached := list(filter(all, shares)):
            means = (f"{_geometric_mean(column):.2f}×" for column in zip(*reached, strict=True))
            columns.append([f"{error:g}", *means, str(len(reached))])
    return [list(row) for row in zip(*columns, strict=True)] if len(columns) > 1 else []
