"""Several measurements of the same code, as one."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from .. import stats
from ..runtime.system import math
from ..sources.protocol import Reading
from ..warning import CodedWarning
from .measurement import Benchmark, Measurement
from .record import Key, Record


def average(runs: Sequence[Measurement], peak: Callable[..., Any] = stats.median) -> Benchmark[Any]:
    """A `Benchmark` whose rounds are the runs, each weighted by its calls."""
    weights = [sum(window.calls for window in run.windows) or 1 for run in runs]

    def mean(values: Iterable[Any]) -> Any:
        found = list(values)
        if all(isinstance(value, dict) for value in found):
            return {key: mean(each.get(key) for each in found) for key in found[0]}
        if any(type(value) not in (int, float) for value in found) or len(set(found)) == 1:
            return None if None in found else found[0]
        return math.fsum(v * w for v, w in zip(found, weights, strict=True)) / sum(weights)

    def doubt(parts: Sequence[Reading | Measurement]) -> float | None:
        known = [part.joules for part in parts if part.joules is not None]
        sensor = math.hypot(*(part.uncertainty or 0 for part in parts)) / len(parts)
        return math.hypot(stats.margin(known), sensor) if len(known) == len(parts) else None

    def room(metric: str) -> float | None:
        rooms = [run.unseen.get(metric, 0) for run in runs]
        return None if None in rooms else max(each or 0 for each in rooms)

    fields = {
        name: mean(getattr(run, name) for run in runs)
        for name in ("seconds", "cpu_seconds", "joules", "net_joules", "own_joules")
    }
    for name in ("peak_memory", "peak_gpu_memory"):
        peaks = [getattr(run, name) for run in runs]
        fields[name] = None if None in peaks else round(peak(peaks))
    domains = {}
    for name, first in runs[0].domains.items():
        readings = [run.domains.get(name) or replace(first, joules=None) for run in runs]
        joules = mean(reading.joules for reading in readings)
        domains[name] = replace(first, joules=joules, uncertainty=doubt(readings))
    fields |= {
        "uncertainty": doubt(runs),
        "domains": domains,
        "warnings": list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
        "windows": [window for run in runs for window in run.windows],
        "unseen": {metric: room(metric) for run in runs for metric in run.unseen},
        "others": {
            key: mean(run.others.get(key, value) for run in runs)
            for key, value in runs[0].others.items()
        },
    }
    rounds = [run.joules for run in runs if run.joules is not None]
    figures = vars(runs[0].figures(**fields))
    return Benchmark(
        **figures, rounds=len(runs), calls=sum(weights), value=None, round_joules=rounds
    )


def by_key(records: Iterable[Record]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = {}
    for record in records:
        groups.setdefault(record.key, []).append(record)
    return groups


def pooled(repeats: Sequence[Record]) -> Record:
    """Records under one key, such as the repeated windows of a meter log, as their mean."""
    known = [record for record in repeats if record.figures.joules is not None]
    if len(repeats) == 1 or not known:
        return repeats[-1]
    last = known[-1].figures
    alike = [
        figures
        for figures in (record.figures for record in known)
        if figures.provenance == last.provenance and figures.domains.keys() == last.domains.keys()
    ]
    text = f"the mean of {len(alike)} results with the same id"
    if left_out := len(repeats) - len(alike):
        text += f"; {left_out} more left out, as unknown or from other sources"
    mean = average(alike)
    warnings = [*mean.warnings, CodedWarning(text, "pooled")]
    return replace(known[-1], figures=mean.figures(warnings=warnings))
