"""From a benchmark's turns to figures for one call."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import stats
from ..sources.protocol import Reading
from .accelerators import MPS_WARNING, uses_mps
from .idle import net_joules
from .measurement import Benchmark, Measurement
from .memory import Watch
from .meter import Meter
from .runner import Runner, Turn


def _per_call(turns: Sequence[Turn]) -> list[dict[str, float | None]]:
    """Each round's joules a call, by domain."""
    rows = []
    for turn in turns:
        for done in turn.rounds:
            joules = dict(done.joules)
            for name, watts in turn.watts.items():
                joules[name] = None if watts.joules is None else watts.joules * done.seconds
            rows.append({n: None if j is None else j / done.calls for n, j in joules.items()})
    return rows


def turn_joules(meter: Meter, turn: Turn) -> float | None:
    """The total for one call during a turn."""
    totals = [meter.total(row) for row in _per_call([turn])]
    known = [t * r.calls for t, r in zip(totals, turn.rounds, strict=True) if t is not None]
    return sum(known) / turn.window.calls if len(known) == len(totals) else None


def summarize(
    runner: Runner,
    name: str | None,
    turns: Sequence[Turn],
    watch: Watch | None,
    idle: Mapping[str, float | None] | None,
) -> Benchmark[Any]:
    meter = runner.meter
    rounds = [done for turn in turns for done in turn.rounds]
    calls = sum(done.calls for done in rounds)
    seconds = sum(done.seconds for done in rounds) / calls
    rows = _per_call(turns)
    warnings = [*meter.notes, *runner.warnings, *(watch.warnings if watch else ())]
    domains: dict[str, Reading] = {}
    for channel in meter.channels:
        for domain in channel.domains:
            values = [v for row in rows if (v := row[domain.name]) is not None]
            if len(values) < len(rows):
                domains[domain.name] = channel.reading(None)
                continue
            joules = sum(v * done.calls for v, done in zip(values, rounds, strict=True)) / calls
            if channel.coarse:
                doubts = [turn.watts[domain.name].uncertainty or 0 for turn in turns]
                sensor = math.hypot(*doubts) / len(doubts) * seconds
            else:
                sensor = joules * min(1, channel.resolution_seconds / (seconds * calls or 1))
                if channel.too_short(seconds * calls):
                    warnings.append(f"the run was too short for {channel.name}: raise min_time")
                elif not joules and domain.counted:
                    warnings.append(f"the counter of {domain.name} did not move")
            spread = stats.margin(stats.batch_means(values))
            domains[domain.name] = channel.reading(joules, math.hypot(spread, sensor))
    if len(rounds) == 1:
        warnings.append("one round cannot show the spread between rounds")
    if uses_mps():
        warnings.append(MPS_WARNING)
    joules_total, uncertainty = meter.total_reading(domains)
    return Benchmark(
        name=name,
        seconds=seconds,
        cpu_seconds=sum(done.cpu_seconds for done in rounds) / calls,
        joules=joules_total,
        uncertainty=uncertainty,
        provenance=meter.provenance,
        domains=domains,
        net_joules=None if idle is None else net_joules(meter, idle, domains, seconds),
        peak_memory=watch.peak_memory if watch else None,
        peak_gpu_memory=watch.peak_gpu_memory if watch else None,
        warnings=list(dict.fromkeys(warnings)),
        windows=[turn.window for turn in turns],
        rounds=len(rounds),
        calls=calls,
        value=runner.value,
        round_joules=[] if joules_total is None else [meter.total(row) or 0.0 for row in rows],
    )


def average(runs: Sequence[Measurement]) -> Measurement:
    """Several windows around the same code, as the rounds of a benchmark."""
    if len(runs) == 1:
        return runs[0]

    def over(reduce: Callable[[list[float]], float], values: Iterable[float | None]) -> Any:
        known = [value for value in values if value is not None]
        return reduce(known) if len(known) == len(runs) else None

    def doubt(parts: Sequence[Reading | Measurement]) -> float | None:
        spread = over(stats.margin, (part.joules for part in parts))
        sensor = math.hypot(*(part.uncertainty or 0 for part in parts)) / len(parts)
        return None if spread is None else math.hypot(spread, sensor)

    def middle(values: list[float]) -> float:
        return round(stats.median(values))

    domains = {}
    for name, first in runs[0].domains.items():
        readings = [run.domains[name] for run in runs]
        joules = over(stats.mean, (reading.joules for reading in readings))
        domains[name] = replace(first, joules=joules, uncertainty=doubt(readings))
    return Benchmark(
        name=runs[0].name,
        seconds=stats.mean([run.seconds for run in runs]),
        cpu_seconds=over(stats.mean, (run.cpu_seconds for run in runs)),
        joules=over(stats.mean, (run.joules for run in runs)),
        uncertainty=doubt(runs),
        provenance=runs[0].provenance,
        domains=domains,
        net_joules=over(stats.mean, (run.net_joules for run in runs)),
        peak_memory=over(middle, (run.peak_memory for run in runs)),
        peak_gpu_memory=over(middle, (run.peak_gpu_memory for run in runs)),
        warnings=list(dict.fromkeys(warning for run in runs for warning in run.warnings)),
        windows=[window for run in runs for window in run.windows],
        rounds=len(runs),
        calls=len(runs),
        value=None,
        round_joules=[run.joules for run in runs if run.joules is not None],
    )
