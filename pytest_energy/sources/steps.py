"""Power from the moments at which a coarse sensor updates."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from .. import stats
from ..runtime.system import math, time
from ..warning import CodedWarning

_CHANGES_TO_LEARN = 3


class SensorStep(NamedTuple):
    """The sensor reached `joules` at some moment between `earliest` and `latest`."""

    earliest: float
    latest: float
    joules: float

    @property
    def middle(self) -> float:
        return (self.earliest + self.latest) / 2


class StepLog:
    """The steps of each domain of one channel. A domain that breaks gets a cause in `faults`."""

    def __init__(self, domains: Iterable[str]) -> None:
        self.steps: dict[str, list[SensorStep]] = {name: [] for name in domains}
        self.faults: dict[str, str] = {}
        self.warnings: list[CodedWarning] = []
        self.stop: Callable[[], None] = lambda: None

    def count(self, after: float) -> float:
        """How many steps the slowest working domain has made since `after`."""
        return min(
            (
                sum(step.earliest >= after for step in steps)
                for name, steps in self.steps.items()
                if name not in self.faults
            ),
            default=math.inf,
        )


def fitted_times(steps: Sequence[SensorStep]) -> list[float]:
    """When the steps happened.

    Each is seen late by a varying amount, but the sensor's own beat is steady, so a line through
    all of them places the first and the last much better than their own brackets do.
    """
    seen = [step.middle for step in steps]
    if len(steps) < 3:
        return seen
    period = stats.median([b - a for a, b in pairwise(seen)])
    weights = [1 / (step.latest - step.earliest + period / 100) ** 2 for step in steps]
    beats = [0]
    for a, b in pairwise(seen):
        beats.append(beats[-1] + max(1, round((b - a) / period)))
    total = sum(weights)
    beat = sum(w * k for w, k in zip(weights, beats, strict=True)) / total
    time = sum(w * t for w, t in zip(weights, seen, strict=True)) / total
    slope = sum(
        w * (k - beat) * (t - time) for w, k, t in zip(weights, beats, seen, strict=True)
    ) / sum(w * (k - beat) ** 2 for w, k in zip(weights, beats, strict=True))
    fitted = [time + slope * (k - beat) for k in beats]
    slack = period / 10
    steady = all(
        step.earliest - slack <= t <= step.latest + slack
        for step, t in zip(steps, fitted, strict=True)
    )
    return fitted if steady else seen


def mean_watts(steps: Sequence[SensorStep]) -> tuple[float, float]:
    """Mean power from the first step to the last, and its uncertainty. Needs two steps."""
    times = fitted_times(steps)
    seconds = times[-1] - times[0]
    watts = (steps[-1].joules - steps[0].joules) / seconds
    each = [
        (steps[i + 1].joules - steps[i].joules) / (times[i + 1] - times[i])
        for i in range(len(steps) - 1)
    ]
    bracket = stats.median([step.latest - step.earliest for step in steps])
    timing = watts * bracket / seconds / math.sqrt(len(each))
    return watts, math.hypot(stats.margin(each), timing)


def learn_step(read: Callable[[], object], patience_seconds: float) -> float | None:
    """The seconds between a counter's updates, where no document tells. None if too few came.

    It is the longest pause seen, since a slow counter may follow each step with a small one.
    """
    start, value, changes = time.perf_counter(), read(), list[float]()
    while len(changes) < _CHANGES_TO_LEARN and time.perf_counter() - start < patience_seconds:
        time.sleep(min(0.02, max(0.001, (time.perf_counter() - start) / 100)))
        before, value = value, read()
        if value != before:
            changes.append(time.perf_counter())
    return max((b - a for a, b in pairwise(changes)), default=None)
