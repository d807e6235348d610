"""Measuring what was predicted."""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

from torch import nn

from pytest_energy import compare, stats
from pytest_energy.workloads.adviser._candidates import Candidate
from pytest_energy.workloads.adviser._table import Saving
from pytest_energy.workloads.adviser._trial import Trial, copied

_SESSIONS = 5
_BETWEEN_PROCESSES = 0.03
"""How far a ratio moves with where a process's memory happens to lie, which no one process sees."""


def _saving(results: Any, name: str, original: str) -> Saving:
    ratio = results.ratio(name)
    return Saving(1 - ratio.value, 1 - ratio.high, 1 - ratio.low, results[original].joules or 0)


class LayerMeter:
    """The measurer of candidates' savings.

    Layers that do the same work, as a transformer's do, share one.
    """

    def __init__(self, sources: Any) -> None:
        self._sources = sources
        self._known: dict[Hashable, Saving] = {}
        self.warnings: list[str] = []

    def measure(self, candidates: Sequence[Candidate]) -> None:
        site = candidates[0].site
        work = repr(site.layer), *((x.shape, x.stride()) for x in site.inputs)
        keys = {c: (work, c.method, c.ratio, c.predicted, c.int8) for c in candidates}

        def calls(layer: nn.Module) -> None:
            for batch in site.inputs:
                layer(batch)

        if new := [each for each in candidates if keys[each] not in self._known]:
            layers = [site.layer, *(candidate.layer for candidate in new)]
            named = {str(index): partial(calls, layer) for index, layer in enumerate(layers)}
            results = compare(named, min_time=0.15, sources=self._sources, memory=False)
            self.warnings += results["0"].warnings
            for index, candidate in enumerate(new, 1):
                self._known[keys[candidate]] = _saving(results, str(index), "0")
        for candidate in candidates:
            candidate.saved = self._known[keys[candidate]]
            candidate.forget_layers()


def _compare(trial: Trial, models: Sequence[nn.Module], sources: Any) -> Any:
    named = {str(index): partial(trial.run, model) for index, model in enumerate(models)}
    return compare(named, sources=sources, memory=False)


def measure_once(trial: Trial, model: nn.Module, sources: Any) -> Saving:
    return _saving(_compare(trial, [trial.original, model], sources), "1", "0")


def cheapest(
    trial: Trial, variants: Mapping[tuple[str, ...], nn.Module], sources: Any
) -> tuple[str, ...]:
    """The steps of the variant that saves most. The first is the original, which wins a tie."""
    if len(variants) == 1:
        return ()
    results = _compare(trial, list(variants.values()), sources)
    savings = {steps: _saving(results, str(i), "0") for i, steps in enumerate(variants) if i}
    sure = [steps for steps, saving in savings.items() if saving.low > 0 and saving.value > 0.01]
    return max(sure, key=lambda steps: savings[steps].value, default=())


class Sessions:
    """Comparisons of fresh copies of some models, since where a copy's memory lies matters."""

    def __init__(self, trial: Trial, models: Sequence[nn.Module], sources: Any) -> None:
        self._logs: list[list[float]] = []
        self._joules: list[list[float]] = []
        for _ in range(_SESSIONS):
            results = _compare(trial, [copied(model) for model in models], sources)
            ratios = [1.0, *(results.ratio(str(i)).value for i in range(1, len(models)))]
            self._logs.append([math.log(ratio) for ratio in ratios])
            self._joules.append([results[str(i)].joules or 0 for i in range(len(models))])

    def saving(self, new: int, old: int) -> Saving:
        """Of one model beside another, with the interval in which one more comparison falls."""
        logs = [session[new] - session[old] for session in self._logs]
        centre = stats.mean(logs)
        margin = math.hypot(stats.margin(logs) * math.sqrt(_SESSIONS + 1), _BETWEEN_PROCESSES)
        low, value, high = (1 - math.exp(centre + shift) for shift in (margin, 0, -margin))
        return Saving(value, low, high, stats.mean([session[old] for session in self._joules]))

    def surely_saves(self, new: int, old: int) -> bool:
        logs = [session[new] - session[old] for session in self._logs]
        return stats.mean(logs) + stats.margin(logs) < -0.01
