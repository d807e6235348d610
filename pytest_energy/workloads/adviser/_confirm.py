"""Measuring what was predicted."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import nn

from pytest_energy import compare, stats
from pytest_energy.workloads.adviser._candidates import Candidate
from pytest_energy.workloads.adviser._table import Saving
from pytest_energy.workloads.adviser._trial import copied

_SESSIONS = 6
_BETWEEN_PROCESSES = 0.03
"""How far a ratio moves with where a process's memory happens to lie, which no one process sees."""


def measure_layer(candidates: Sequence[Candidate], sources: Any) -> list[str]:
    """Set each candidate's saving, and give the warnings."""
    site = candidates[0].site

    def calls(layer: nn.Module) -> None:
        for batch in site.inputs:
            layer(batch)

    layers = [site.conv, *(candidate.layer for candidate in candidates)]
    named = {str(index): partial(calls, layer) for index, layer in enumerate(layers)}
    results = compare(named, min_time=0.15, sources=sources, memory=False)
    for index, candidate in enumerate(candidates, 1):
        ratio = results.ratio(str(index))
        candidate.saved = Saving(
            1 - ratio.value, 1 - ratio.high, 1 - ratio.low, results["0"].joules or 0
        )
    return list(results["0"].warnings)


def measure_model(
    run: Callable[[nn.Module], Any], original: nn.Module, rewritten: nn.Module, sources: Any
) -> tuple[Saving, bool]:
    """A prediction interval from comparisons of fresh copies, and whether their mean saves."""
    logs, joules = [], []
    for _ in range(_SESSIONS):
        models = {"original": copied(original), "rewritten": copied(rewritten)}
        results = compare(
            {n: partial(run, m) for n, m in models.items()}, sources=sources, memory=False
        )
        logs.append(math.log(results.ratio("rewritten").value))
        joules.append(results["original"].joules or 0)
    centre = stats.mean(logs)
    margin = math.hypot(stats.margin(logs) * math.sqrt(_SESSIONS + 1), _BETWEEN_PROCESSES)
    low, value, high = (1 - math.exp(centre + shift) for shift in (margin, 0, -margin))
    return Saving(value, low, high, stats.mean(joules)), centre + stats.margin(logs) < -0.01
