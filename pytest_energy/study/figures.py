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
_PARTS = ("sweep", "training", "network", "trained")
_EQUAL_ERRORS = (0.4, 0.5, 0.6, 0.7)

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Cell:
    """A share of the dense layer's energy in a table, and a remark to go under it."""

    share: stats.Ratio
    note: str = ""


Rows = list[list[str | Cell]]


@dataclass(frozen=True)
class FactorizedResult:
    """What one factorized layer took, beside the dense layer that it stands in for."""

    setting: str
    """The device, the provenance and the machine. Only results of one setting are compared."""
    part: str
    """Of the study: `sweep`, `training`, `network` or `trained`."""
    layer: str
    method: str
    exact: bool
    """Whether its ranks were chosen to keep `ratio`. TensorLy's own can keep far less."""
    ratio: float
    """The share of the parameters that was asked for. `kept` is the share that it has."""
    kept: float
    error: float
    share: stats.Ratio
    """Of the dense layer's energy, with its 95% interval."""
    dense_joules: float
    macs_saved: float
    bytes_added: float

    @property
    def variant(self) -> str:
        """The method and its kind of ranks, as a legend names them."""
        return METHODS[self.method] + ("" if self.exact else ", TensorLy's ranks")


def _relative_margin(record: Record) -> float:
    """A figure without an uncertainty could be anything, so it never shows a difference."""
    joules, margin = record.figures.joules, record.figures.uncertainty
    return margin / joules if joules and margin is not None else math.inf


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
        if method not in METHODS or part not in _PARTS:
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
        # The twins' noise is taken as independent. They took turns, so this errs on the wide side.
        margin = math.hypot(_relative_margin(dense), _relative_margin(record))
        found.append(
            FactorizedResult(
                setting, part, layer, method, params.get("ranks") == "exact", ratio, kept, error,
                stats.ratio_interval(after / before, margin), before, -macs, stored,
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


def _log_margin(share: stats.Ratio) -> float:
    return math.log(share.high / share.value)


def _geometric_mean(shares: Sequence[stats.Ratio]) -> stats.Ratio:
    value = math.exp(stats.mean([math.log(share.value) for share in shares]))
    return stats.ratio_interval(value, math.hypot(*map(_log_margin, shares)) / len(shares))


def mean_share(found: Iterable[FactorizedResult]) -> stats.Ratio:
    """The geometric mean. Its interval is the noise in these layers' figures, not their variety."""
    return _geometric_mean([result.share for result in found])


def at_equal_ratio(found: Sequence[FactorizedResult], with_error: bool) -> Rows:
    """A header, and for each variant the energy beside dense with the share really kept."""
    ratios = sorted({result.ratio for result in found})
    rows: Rows = [["ratio", *(f"{ratio:g}" for ratio in ratios)]]
    for variant, group in grouped(found, lambda r: r.variant).items():
        cells = {}
        for ratio, same in grouped(group, lambda r: r.ratio).items():
            note = f"keeps {stats.mean([r.kept for r in same]):.2f}"
            if with_error:
                note += f", error {stats.mean([r.error for r in same]):.2f}"
            cells[ratio] = Cell(mean_share(same), note)
        rows.append([variant, *(cells.get(ratio, "") for ratio in ratios)])
    return rows


def _share_at(curve: Sequence[FactorizedResult], error: float) -> stats.Ratio | None:
    for a, b in pairwise(sorted(curve, key=lambda result: result.error)):
        if a.error <= error < b.error:
            far = (error - a.error) / (b.error - a.error)
            margin = math.hypot((1 - far) * _log_margin(a.share), far * _log_margin(b.share))
            return stats.ratio_interval((1 - far) * a.share.value + far * b.share.value, margin)
    return None


def at_equal_error(found: Sequence[FactorizedResult]) -> Rows:
    """A header, and for each method the energy beside dense at a few errors of the kernel.

    Interpolated, over the layers in which every method reaches that error. Empty if none does.
    """
    curves = grouped((r for r in found if r.exact), lambda r: (r.layer, r.method))
    methods = list(dict.fromkeys(method for _, method in curves))
    columns: Rows = [["error", *(METHODS[method] for method in methods), "layers"]]
    for error in _EQUAL_ERRORS:
        shares = [
            [share for m in methods if (share := _share_at(curves.get((layer, m), []), error))]
            for layer in {layer for layer, _ in curves}
        ]
        if reached := [row for row in shares if len(row) == len(methods)]:
            means = (Cell(_geometric_mean(column)) for column in zip(*reached, strict=True))
            columns.append([f"{error:g}", *means, str(len(reached))])
    return [list(row) for row in zip(*columns, strict=True)] if len(columns) > 1 else []
