"""When the estimate cannot tell: it counts CPU time, and wall time points the other way.

Work that is spread over more CPUs takes more CPU time and less wall time, and on most machines less
energy. The estimate alone would then name the wrong winner nine times in ten.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .. import stats
from ..results.checks import Obstacle
from ..results.measurement import Measurement
from ..results.record import Record
from ..sources.estimate import BY_CPU_TIME
from ..text.units import format_change
from .answer import Answer

_GAP = 1.1
"""Ratios that lie closer than this tell the same story."""
_LEAST_MOVE = 1.02
_AGREEING_SHARE = 0.8
_CANNOT_TELL = Obstacle(
    "it takes more CPU time and less wall time, so the estimate cannot tell its energy",
    "use a sensor, or --energy-source=estimate:dedicated on a machine of its own",
)

Ratios = tuple[float, float]
"""New ÷ old, of CPU time and of wall time."""


def rests_on_cpu_time(figures: Measurement) -> bool:
    only = [reading.source for reading in figures.domains.values()] == [BY_CPU_TIME]
    return only and figures.provenance == "estimated"


def _contradicts(cpu: float, wall: float, tolerance: float = 0) -> bool:
    if wall > _GAP * cpu:  # against a saving, or against a pass
        return cpu < 1 + tolerance and wall > max(_LEAST_MOVE, 1 + tolerance)
    return wall < cpu / _GAP and cpu > 1 + tolerance and wall < 1 / _LEAST_MOVE


def disagreement(samples: Sequence[Ratios]) -> Ratios | None:
    """The typical ratios, if nearly all independent samples point two ways: noise spares some."""
    if not samples:
        return None
    cpu = stats.median([each for each, _ in samples])
    # Each sample gives its own gap, in which the machine's changing speed cancels.
    walls = [cpu * wall / its_cpu for its_cpu, wall in samples]
    against = sum(_contradicts(cpu, wall) for wall in walls)
    return (cpu, stats.median(walls)) if against >= _AGREEING_SHARE * len(samples) else None


def describe(ratios: Ratios) -> str:
    cpu, wall = (f"{ratio:.2f}× ({format_change(ratio, 0)})" if ratio < 2.95 else
                 format_change(ratio) for ratio in ratios)  # fmt: skip
    return (
        f"CPU time is {cpu} but wall time {wall}, so the estimate cannot tell which takes more "
        "energy; a sensor can, or estimate:dedicated on a machine of its own"
    )


def cross_check(answers: Mapping[str, Answer], new: Record) -> dict[str, Answer]:
    """The estimates that wall time contradicts. The truth lies between, so they widen to it."""
    changed = {}
    for name, answer in answers.items() if rests_on_cpu_time(new.figures) else ():
        witness = answers.get(new.metrics[name].checked_by or "")
        if not witness or answer.check.remedy or witness.check.remedy:
            continue
        cpu, wall = answer.check, witness.check
        if not (cpu.ratio and cpu.low and cpu.high and wall.ratio and wall.high):
            continue
        if not _contradicts(cpu.ratio, wall.ratio, cpu.tolerance or 0):
            continue
        if wall.verdict == "regressed" or wall.high < 1:
            low, high = min(cpu.low, wall.ratio), max(cpu.high, wall.ratio)
            note = "CPU time and wall time point different ways"
            check = replace(cpu, verdict="inconclusive", low=low, high=high, note=note)
            changed[name] = Answer(check, answer.is_firm and witness.is_firm, _CANNOT_TELL)
        elif cpu.verdict == "regressed":  # wall time may yet turn out to have fallen
            changed[name] = answer._replace(is_firm=False)
    return changed
