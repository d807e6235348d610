"""From results to what a model is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

from .. import stats
from ..results.pairs import pairs
from ..results.record import Record


@dataclass(frozen=True)
class Work:
    """What one call does, for `Model.predict`. Take the figures from `count_ops` or `layer_cost`.

    Args:
        macs: Multiply-accumulates.
        intermediate_bytes: Of the tensors that one operator makes and another reads.
        parameters: The number of weights, for a "by-method" model.
        peak_memory: Measured bytes, for a model whose kind ends in "-measured".
        method: Such as "cp", for a "by-method" model.
    """

    macs: float
    intermediate_bytes: float = 0
    parameters: float | None = None
    peak_memory: float | None = None
    method: str = ""


@dataclass(frozen=True)
class DataPoint:
    """One result that a model is fitted on: its work, and its joules."""

    reference: Work | None
    work: Work
    joules: float
    """Saved beside the reference; without one, spent."""
    group: object
    """Those of one group are held out together."""
    run: int
    """The position of the run that it is from."""


def _work(record: Record, is_reference: bool = False) -> Work:
    entries, kept = record.extra.get("kernel_entries"), record.extra.get("kept")
    parameters = None
    if isinstance(entries, int) and isinstance(kept, int | float):
        parameters = entries * (1 if is_reference else kept)
    return Work(
        record.value("macs") or 0,
        record.value("intermediate_bytes") or 0,
        parameters,
        record.figures.peak_gpu_memory or record.figures.peak_memory,
        "" if is_reference else str(record.params.get("method", "")),
    )


def _pairs_by_run(runs: Sequence[Sequence[Record]]) -> list[tuple[int, Record, Record]]:
    """A result's reference is that of its own run, which met the same noise, or else another's."""
    found = []
    for index, run in enumerate(runs):
        own = set(map(id, run))
        others = [record for other in runs for record in other if id(record) not in own]
        # Of several references with one key, `pairs` takes the last.
        found += [(index, *pair) for pair in pairs([*others, *run]) if id(pair[1]) in own]
    return found


def observe(runs: Sequence[Sequence[Record]]) -> list[DataPoint]:
    counted = [
        [r for r in run if r.value("macs") is not None and r.figures.joules is not None]
        for run in runs
    ]
    if not (found := _pairs_by_run(counted)):
        return [
            DataPoint(None, _work(r), r.figures.joules or 0, r.value("macs"), index)
            for index, run in enumerate(counted)
            for r in run
        ]

    def layer(reference: Record) -> tuple[object, ...]:
        counts = (reference.value(name) for name in ("macs", "operations", "peak_tensor_memory"))
        return reference.id.partition("[")[0], str(reference.extra.get("layer")), *counts

    # A reference that was measured beside each result sets one level for all of them, so that
    # a slow spell of the machine does not pass for a larger saving.
    levels: dict[object, list[float]] = {}
    for _, reference, _ in found:
        levels.setdefault(layer(reference), []).append(reference.figures.joules or 0)
    level = {key: stats.median(joules) for key, joules in levels.items()}
    return [
        DataPoint(
            _work(reference, is_reference=True),
            _work(record),
            level[layer(reference)]
            * (1 - (record.figures.joules or 0) / (reference.figures.joules or 1)),
            layer(reference),
            index,
        )
        for index, reference, record in found
    ]
