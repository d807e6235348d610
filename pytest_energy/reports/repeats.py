"""Several records under one key, such as the repeated windows of a meter log, as one."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..measuring.summary import average
from ..results.record import Key, Record
from .totals import calls


def by_key(records: Iterable[Record]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(record.key, []).append(record)
    return groups


def pooled(repeats: Sequence[Record]) -> Record:
    """The mean for one call, with the spread between the repeats in its uncertainty."""
    known = [record for record in repeats if record.figures.joules is not None]
    if len(repeats) == 1 or not known:
        return repeats[-1]
    last = known[-1]
    alike = [
        record
        for record in known
        if record.figures.provenance == last.figures.provenance
        and record.figures.domains.keys() == last.figures.domains.keys()
    ]
    weights = [calls(record) or 1 for record in alike]

    def per_call(values: Sequence[float | None]) -> float | None:
        if None in values:
            return None
        return sum((v or 0) * w for v, w in zip(values, weights, strict=True)) / sum(weights)

    runs = [record.figures for record in alike]
    mean = average(runs)
    warning = f"the mean of {len(alike)} results with the same id"
    if left_out := len(repeats) - len(alike):
        warning += f"; {left_out} more left out, as unknown or from other sources"
    figures = mean.figures(
        joules=per_call([run.joules for run in runs]),
        seconds=per_call([run.seconds for run in runs]),
        domains={
            name: replace(reading, joules=per_call([run.domains[name].joules for run in runs]))
            for name, reading in mean.domains.items()
        },
        warnings=[*mean.warnings, warning],
    )
    return replace(last, figures=figures)
