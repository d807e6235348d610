"""What a recording shows of one domain: its rise under load, its pace, and its two readings."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

from ... import stats
from ...runtime.system import math
from ...text.units import format_seconds
from ..channel import COARSE_SECONDS
from ..crosscheck import ALLOWED_SHARE
from ..kinds import WHOLE_MACHINE, covered_kinds, highest_watts, kind_of
from ..odometer import Odometer
from ..protocol import Domain
from .recording import Phase, Recording, Track, Values

Verdict = Literal["proven", "not proven", "failed"]
Series = list[tuple[float, float]]
"""Seconds, each with a counter's joules so far or with watts."""

_SETTLING_SHARE = 1 / 3
_LEAST_RISE = 1.05
_UPDATES_A_PHASE = 4
_MOST_BAD_READS = 0.1
_MOST_CPUS_AT_REST = 0.5
_SLOWEST_PACE = 3
"""A counter may take this many times its stated resolution for a step."""
_GPU_LOADS = {"nvml": "cuda", "amdgpu": "rocm", "i915": "xpu", "xe": "xpu", "apple": "mps"}
"""By source or, for hwmon, by driver."""
_BEYOND_THE_CPUS = ("gpu", "uncore", "ane")
"""If one of these rises while only the CPUs work, that is chance."""


@dataclass
class Finding:
    """The figures of one domain, and the verdict on it."""

    track: Track
    rest_watts: float | None = None
    load_watts: float | None = None
    update_seconds: float | None = None
    changed_at_every_read: bool = False
    """Whether it may update more often than it was read."""
    agreement: float | None = None
    """The counter's energy as a share of the power readings', where the device has both."""
    verdict: Verdict = "proven"
    remarks: list[str] = field(default_factory=list)

    @property
    def rose(self) -> bool:
        rest, load = self.rest_watts, self.load_watts
        return rest is not None and load is not None and load > _LEAST_RISE * rest

    def rule(self, verdict: Verdict, remark: str) -> None:
        self.verdict = "failed" if self.verdict == "failed" else verdict
        self.remarks.append(remark)


def examine(track: Track, recording: Recording) -> Finding:
    domain, finding = track.domain, Finding(track)
    is_counter = domain.unit == "joules"
    series, fault = _counted(track) if is_counter else (_plausible(track.values, domain), "")
    rest, load = recording.phases[0], _load_for(track, recording.phases)
    watts_in = _counter_watts if is_counter else _mean_watts
    finding.rest_watts = watts_in(series, rest)
    if load or kind_of(domain.name) not in _BEYOND_THE_CPUS:
        finding.load_watts = watts_in(series, load or recording.phases[1])
    finding.update_seconds, finding.changed_at_every_read = _pace(series, is_counter)
    if bad := len(track.values) - len(series):
        text = "; ".join([f"{bad} of {len(track.values)} reads gave no valid value", *track.errors])
        finding.rule("failed" if bad > _MOST_BAD_READS * len(track.values) else "proven", text)
    if fault:
        finding.rule("failed", fault)
    if is_counter:
        _judge_counter(finding, series, recording.phases)
    if finding.verdict != "failed" and not finding.rose:
        finding.rule(*_without_a_rise(finding, series, rest, load))
    if finding.verdict == "failed" and not (load or domain.counted):
        finding.verdict = "not proven"  # such as built-in graphics that are switched off
    return finding


def _plausible(values: Values, domain: Domain) -> Series:
    most = highest_watts(domain)
    return [(when, watts) for when, watts in values if watts is not None and 0 <= watts <= most]


def _counted(track: Track) -> tuple[Series, str]:
    """The joules so far as any window would count them, and why they are wrong, if they are."""
    values = [(when, value) for when, value in track.values if value is not None]
    if not values:
        return [], ""
    odometer = Odometer(track.domain, values[0][0])
    positions = [odometer.take(value, when) for when, value in values]
    series = [(when, position[0]) for (when, _), position in zip(values, positions, strict=True)]
    return series, odometer.fault(positions[0], positions[-1])


def _load_for(track: Track, phases: list[Phase]) -> Phase | None:
    """The phase in which the domain must rise, if there is one."""
    domain, kind = track.domain, kind_of(track.domain.name)
    if kind in (*WHOLE_MACHINE, "core") or "cpu" in covered_kinds([domain]):
        return phases[1]
    makers = track.source.partition(":")[0], domain.device.split(" ")[0].rstrip(",")
    loads = [_GPU_LOADS.get(maker) for maker in makers] if kind == "gpu" else []
    return next((phase for phase in phases if phase.load in loads), None)


def _settled(series: Series, phase: Phase) -> Series:
    start = phase.start + _SETTLING_SHARE * (phase.end - phase.start)
    return [point for point in series if start <= point[0] <= phase.end]


def _changes(series: Series) -> Series:
    return [after for before, after in pairwise(series) if after[1] != before[1]]


def _mean_watts(series: Series, phase: Phase) -> float | None:
    watts = [value for _, value in _settled(series, phase)]
    return sum(watts) / len(watts) if watts else None


def _counter_watts(series: Series, phase: Phase) -> float | None:
    """From its first step to its last, since the ends of the phase fall between two."""
    settled = _settled(series, phase)
    if not (steps := _changes(settled)):
        return 0.0 if len(settled) > 1 else None
    seconds = steps[-1][0] - steps[0][0]
    return (steps[-1][1] - steps[0][1]) / seconds if seconds > 0 else None


def _pace(series: Series, is_counter: bool) -> tuple[float | None, bool]:
    """The seconds between two updates, and whether nearly every read saw one."""
    quick = [b for a, b in pairwise(series) if b[0] - a[0] < COARSE_SECONDS]
    reads = quick if is_counter and len(_changes(quick)) > 2 * _UPDATES_A_PHASE else series
    gaps = sorted(b[0] - a[0] for a, b in pairwise(_changes(reads)))
    if len(gaps) < _UPDATES_A_PHASE:
        return None, False
    # Power that holds steady hides an update, so its long gaps say nothing.
    typical = stats.median(gaps) if is_counter else gaps[len(gaps) // 4]
    near = [gap for gap in gaps if gap <= 1.6 * typical]
    return sum(near) / len(near), len(gaps) + 2 >= 0.9 * len(reads)


def _judge_counter(finding: Finding, series: Series, phases: list[Phase]) -> None:
    domain, step = finding.track.domain, finding.update_seconds
    is_slow = step and step > _SLOWEST_PACE * domain.resolution_seconds
    if is_slow and not (finding.changed_at_every_read or domain.may_rest):
        finding.rule(
            "failed",
            f"it updates every {format_seconds(step)}, and not every "
            f"{format_seconds(domain.resolution_seconds)}, so short windows are wrong",
        )
    power = _plausible(finding.track.watts, domain)
    pairs = [(_counter_watts(series, phase), _mean_watts(power, phase)) for phase in phases]
    shares = [counted / told for counted, told in pairs if counted is not None and told]
    finding.agreement = share = max(shares, key=lambda share: abs(share - 1), default=None)
    if share is not None and abs(share - 1) > ALLOWED_SHARE:
        finding.rule(
            "failed",
            f"its counter shows {share:.0%} of the energy that its power readings add up to, so "
            "one of them is wrong; a watt meter can tell which",
        )


def _without_a_rise(
    finding: Finding, series: Series, rest: Phase, load: Phase | None
) -> tuple[Verdict, str]:
    """Whether the sensor is to blame for it, and the cause."""
    domain = finding.track.domain
    needed = _UPDATES_A_PHASE * max(domain.resolution_seconds, finding.update_seconds or 0)
    if needed > rest.end - rest.start + 1e-3:
        return "not proven", f"it is too slow for this check: give --seconds {math.ceil(needed)}"
    if finding.rest_watts is None or (load and finding.load_watts is None):
        return "failed", "it gave too few readings"
    if not any(value for _, value in series) and (load or not domain.may_rest):
        what = "counter did not move" if domain.unit == "joules" else "power reads zero"
        return "failed", f"its {what}"
    if not load:
        is_gpu = kind_of(domain.name) == "gpu"
        fix = ": that needs a build of torch that can use this GPU" if is_gpu else ""
        return "not proven", f"no load of this check is sure to reach it{fix}"
    if load.load == "cpu" and rest.busy_cpus > _MOST_CPUS_AT_REST:
        return "not proven", (
            f"it did not rise, but other programs kept {rest.busy_cpus:.1f} CPUs busy at rest: "
            "stop them, and check again"
        )
    if not _changes(series):
        return "failed", (
            "its power never changed: it measures nothing, or it is slow and needs more --seconds"
        )
    if load.load != "cpu":
        return "failed", "it did not rise: it is wrong, or was busy already, or torch cannot see it"
    return "failed", "it did not rise: it does not see this machine, or needs more --seconds"
