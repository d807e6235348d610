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
class FactorizedResult:
    """What one factorized layer took, beside the dense layer that it stands in for."""

    setting: str
    """The device, the provenance and the machine. Only results of one setting are compared."""
    part: str
    """Of the study: `sweep`, `network` or `trained`."""
    layer: str
    method: str
    exact: bool
    """Whether its ranks were chosen to keep `ratio`. TensorLy's own can keep far less."""
    ratio: float
    """The share of the parameters that was asked for. `kept` is the share that it has."""
    kept: float
    error: float
    share: float
    """Of the dense layer's energy."""
    joules_saved: float
    macs_saved: float
    bytes_added: float

    @property
    def variant(self) -> str:
        """The method and its kind of ranks, as a legend names them."""
        return METHODS[self.method] + ("" if self.exact else ", TensorLy's ranks")


def factorized_results(records: Sequence[Record]) -> list[FactorizedResult]:
    """Each record of the study that has a dense twin, by variant and then by ratio.

    Other records, and those whose energy or parameters are unknown, are left out.
    """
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
            FactorizedResult(
                setting, part, layer, method, params.get("ranks") == "exact", ratio, kept, error,
                after / before, before - after, -macs, stored,
            )
        )  # fmt: skip
    return sorted(found, key=lambda r: (not r.exact, list(METHODS).index(r.method), r.ratio))


def grouped(
    found: Iterable[FactorizedResult], key: Callable[[FactorizedResult], K]
) -> dict[K, list[FactorizedResult]]:
    """The results that share each value of `key`, in the order in which they came."""
    groups: dict[K, list[FactorizedResult]] = {}
    for result in found:
        groups.setdefault(key(result), []).append(result)
    return groups


def _geometric_mean(values: Iterable[float]) -> float:
    return math.exp(stats.mean([math.log(value) for value in values]))


def at_equal_ratio(found: Sequence[FactorizedResult], with_error: bool) -> list[list[str]]:
    """A header, and for each variant the energy beside dense with the share really kept."""
    ratios = sorted({result.ratio for result in found})
    rows = [["ratio", *(f"{ratio:g}" for ratio in ratios)]]
    for variant, group in grouped(found, lambda r: r.variant).items():
        cells = {}
        for ratio, same in grouped(group, lambda r: r.ratio).items():
            share = _geometric_mean(r.share for r in same)
            cells[ratio] = f"{share:.2f}×, keeps {stats.mean([r.kept for r in same]):.2f}"
            if with_error:
                cells[ratio] += f", error {stats.mean([r.error for r in same]):.2f}"
        rows.append([variant, *(cells.get(ratio, "") for ratio in ratios)])
    return rows


def _share_at(curve: Sequence[FactorizedResult], error: float) -> float | None:
    for a, b in pairwise(sorted(curve, key=lambda result: result.error)):
        if a.error <= error < b.error:
            return a.share + (b.share - a.share) * (error - a.error) / (b.error - a.error)
    return None


def at_equal_error(found: Sequence[FactorizedResult]) -> list[list[str]]:
    """A header, and for each method the energy beside dense at a few errors of the kernel.

    Interpolated, over the layers in which every method reaches that error. Empty if none does.
    """
    curves = grouped((r for r in found if r.exact), lambda r: (r.layer, r.method))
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
