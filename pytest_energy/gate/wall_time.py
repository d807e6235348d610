"""When the estimate cannot tell: it counts CPU time, and wall time points the other way.

Work that is spread over more CPUs takes more CPU time and less wall time, and on most machines less
energy. The estimate alone would then name the wrong winner nine times in ten.
"""

from collections.abc import Sequence
from dataclasses import replace

from .. import stats
from ..results.checks import Check
from ..results.measurement import Measurement
from ..sources.estimate import BY_CPU_TIME
from ..text.units import format_change

SIDE_BY_SIDE = 1.1
"""Ratios that lie closer than this tell the same story."""
ON_ANOTHER_DAY = 1.5
"""A stored wall time holds that day's waits for the CPU and the disk."""
_LEAST_MOVE = 1.02
_AGREEING_SHARE = 0.8

Ratios = tuple[float, float]
"""New ÷ old, of CPU time and of wall time."""


def rests_on_cpu_time(figures: Measurement) -> bool:
    only = [reading.source for reading in figures.domains.values()] == [BY_CPU_TIME]
    return only and figures.provenance == "estimated"


def _contradicts(cpu: float, wall: float, tolerance: float | None, gap: float) -> bool:
    if wall > gap * cpu:  # against a saving, or against a pass
        return cpu < 1 + (tolerance or 0) and wall > max(_LEAST_MOVE, 1 + (tolerance or 0))
    return wall < cpu / gap and cpu > 1 + (tolerance or 0) and wall < 1 / _LEAST_MOVE


def disagreement(
    samples: Sequence[Ratios], tolerance: float | None = None, gap: float = SIDE_BY_SIDE
) -> Ratios | None:
    """The typical ratios, if nearly all independent samples point two ways: noise spares some."""
    if not samples:
        return None
    cpu = stats.median([each for each, _ in samples])
    # Each sample gives its own gap, in which the machine's changing speed cancels.
    walls = [cpu * wall / its_cpu for its_cpu, wall in samples]
    against = sum(_contradicts(cpu, wall, tolerance, gap) for wall in walls)
    return (cpu, stats.median(walls)) if against >= _AGREEING_SHARE * len(samples) else None


def describe(ratios: Ratios) -> str:
    cpu, wall = (f"{ratio:.2f}× ({format_change(ratio, 0)})" if ratio < 2.95 else
                 format_change(ratio) for ratio in ratios)  # fmt: skip
    return (
        f"CPU time is {cpu} but wall time {wall}, so the estimate cannot tell which takes more "
        "energy; a sensor can, or estimate:dedicated on a machine of its own"
    )


def unless_contradicted(check: Check, busier: Sequence[float], gap: float = SIDE_BY_SIDE) -> Check:
    """Withdraw a verdict on an estimate. `busier` has samples of how CPU ÷ wall time changed."""
    if check.verdict == "inconclusive" or not (cpu := check.ratio):
        return check
    ratios = disagreement([(cpu, cpu / each) for each in busier if each], check.tolerance, gap)
    return replace(check, verdict="inconclusive", note=describe(ratios)) if ratios else check
