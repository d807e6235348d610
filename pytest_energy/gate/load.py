"""Whether figures from two days can be compared at all, given what else the machine was doing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from .. import stats
from ..results.checks import Check
from ..results.metrics import Metric
from ..results.record import Record
from .drift import STEADY, judge_drifting
from .pace import disagreement, is_crowded

_SAVE_AGAIN = "save it again on a quiet machine"
_EXACT = 1e-4


def _pace(record: Record) -> Mapping[str, Any]:
    return record.figures.figure("pace") or {}


def _is_steady(record: Record) -> bool:
    """Rounds that agree so well have shown that the load did not touch them."""
    return record.spread is not None and record.spread < STEADY


def _busy_cpus(record: Record) -> float:
    return (record.figures.cpu_seconds or 0) / (record.figures.seconds or 1)


def was_crowded(record: Record) -> bool:
    return is_crowded(_pace(record)) and not _is_steady(record)


def _doubt_of_baseline(old: Record, new: Record) -> str | None:
    # Release 1 noted no crowding. It shows in code that had to share a CPU then, and fills one now.
    unnoted = _pace(old) and "crowding" not in _pace(old) and not _is_steady(old)
    if was_crowded(old) or (
        unnoted and 0.2 < _busy_cpus(old) < 0.8 and 0.9 < _busy_cpus(new) < 1.1
    ):
        return f"the baseline was saved while other programs crowded the machine: {_SAVE_AGAIN}"
    return None


def doubt(old: Record, new: Record) -> str | None:
    """Why no verdict may rest on these two energies, if that is so."""
    if why := _doubt_of_baseline(old, new):
        return why
    if was_crowded(new):
        return "other programs crowded the machine; --energy-against is not misled by that"
    if not _is_steady(old) and (how := disagreement(_pace(old), _pace(new))):
        return f"the machine's speed cannot be allowed for: {how}; use --energy-against"
    return None


def judge_stored(
    metric: Metric, old: Record, runs: Sequence[Record], tolerance: float
) -> tuple[Check, Record]:
    """As `judge_drifting`, from the runs that can be trusted."""
    values = [run.value(metric.name) or 0 for run in runs]
    repeats_exactly = len(runs) > 2 and stats.deviation(values) <= _EXACT * stats.mean(values)
    trusted = [run for run in runs if repeats_exactly or not doubt(old, run)]
    if not trusted:
        # More runs cannot mend a baseline, unless it is a single window's and they repeat exactly.
        hopeless = old.spread is not None and _doubt_of_baseline(old, runs[0])
        now, note = None if hopeless else values[0], doubt(old, runs[0])
        return Check("inconclusive", old.value(metric.name), now, note=note), runs[0]
    check, run = judge_drifting(metric, old, trusted, tolerance)
    if check.verdict == "regressed" and len(trusted) == 1 < len(runs):
        why = next(filter(None, (doubt(old, each) for each in runs)))
        return replace(check, verdict="inconclusive", note=f"not confirmed: {why}"), run
    spin = _busy_cpus(old) / max(1, _busy_cpus(run))
    if "torch" not in _pace(old).get("seconds", ()) or spin < 1.05 or _is_steady(old):
        return check, run
    if check.verdict == "regressed":
        return check, run
    # Release 1's torch yardstick left threads spinning, and their time is in its figures. So the
    # truth lies between the figure and what it would be without those extra threads.
    least = old.figures.with_figure(metric.name, (old.value(metric.name) or 0) / spin)
    check, run = judge_drifting(metric, replace(old, figures=least, history=()), trusted, tolerance)
    if check.verdict in ("pass", "improved"):
        return check, run
    note = "the baseline may include torch's idle threads: save it again"
    return replace(check, verdict="inconclusive").noting(note), run
