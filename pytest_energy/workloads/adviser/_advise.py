"""`advise()`."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import nn
from tqdm.auto import tqdm

from pytest_energy import measure
from pytest_energy.workloads.adviser._candidates import Candidate, shortlist
from pytest_energy.workloads.adviser._confirm import measure_layer, measure_model
from pytest_energy.workloads.adviser._table import Advice, Row, Table
from pytest_energy.workloads.adviser._trial import Site, Trial, copied
from pytest_energy.workloads.conv._decompose import check_method
from pytest_energy.workloads.conv._factors import METHODS
from pytest_energy.workloads.conv._ranks import check_ratio

DEFAULT_MAX_ERROR = 0.05
_MOST_MISSES = 8

Choices = Mapping[Site, Candidate]


@torch.no_grad()
def advise(
    model: nn.Module,
    example_input: Any,
    max_error: float | None = None,
    *,
    quality: Callable[[nn.Module], float] | None = None,
    min_quality: float | None = None,
    methods: Sequence[str] = METHODS,
    ratios: Sequence[float] = (0.1, 0.25, 0.4, 0.55, 0.7),
    sources: Any = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Advice:
    """A copy of `model` for inference that takes less energy, and the table of what was chosen.

    Each convolution is factorized or left dense, by what is measured on the model's own device.

    Args:
        model: It is left as it is.
        example_input: Real data: a batch, a tuple of arguments, or a dict of keyword arguments.
        max_error: The limit on the output's relative error; 0.05 unless `quality` is given.
        quality: Scores a model, the higher the better.
        min_quality: The score to keep.
        methods: The factorizations to try, as in `factorize`.
        ratios: The shares of a kernel's entries to try keeping.
        sources: As in `measure`.
        cache: A folder that keeps decompositions, which makes another limit quick to try.
        progress: Whether to show a bar; by default on a terminal.

    Example::

        lean, table = advise(model, images, max_error=0.05)
        print(table)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    methods, ratios = [methods] if isinstance(methods, str) else list(methods), list(ratios)
    if not methods or not ratios:
        raise ValueError("methods and ratios each need at least one entry")
    for method, ratio in product(methods, ratios):
        check_method(method)
        check_ratio(ratio)
    if (quality is None) != (min_quality is None):
        raise ValueError("give quality and min_quality together")
    limit = (math.inf if quality else DEFAULT_MAX_ERROR) if max_error is None else max_error
    if not limit >= 0:
        raise ValueError(f"max_error is a relative error of zero or more, not {max_error}")
    with measure(sources=sources, memory=False) as first:
        # A compiled model would be compiled again for every layer that is tried.
        trial = Trial(getattr(model, "_orig_mod", model), example_input)

    def score(choices: Choices) -> float | None:
        with trial.replaced(_layers(choices)) as changed:
            # A copy, since the function may train the model or move it.
            return float(quality(copied(changed))) if quality else None

    def acceptable(choices: Choices) -> bool:
        if limit < math.inf and trial.error(_layers(choices)) > limit:
            return False
        return min_quality is None or (score(choices) or 0) >= min_quality

    if min_quality is not None and not (start := score({}) or 0) >= min_quality:
        raise ValueError(f"the model's own quality is {start:g}, below min_quality={min_quality:g}")
    options, warnings = {}, trial.warnings()
    on_gpu = any(not parameter.is_cpu for parameter in model.parameters())
    if on_gpu and not any(name.startswith(("gpu", "wall")) for name in first.domains):
        warnings.append(
            "the model is on a GPU that no source measures: savings are the CPU's alone"
        )
    eligible = [site for site in trial.sites if not site.reason]
    for site in tqdm(eligible, "trying layers", disable=None if progress is None else not progress):
        if found := shortlist(trial, site, methods, ratios, limit, cache):
            warnings += measure_layer(found, sources)
            options[site] = [each for each in found if each.saved and each.saved.low > 0]
            site.reason = (
                "the limit is better spent elsewhere" if options[site] else "no saving was measured"
            )
        site.inputs, site.gradients = [], []
    choices = _choose(options, acceptable)
    with trial.replaced(_layers(choices)) as changed:
        rewritten = copied(changed)
    saved, sure = (
        measure_model(trial.run, trial.model, rewritten, sources) if choices else (None, True)
    )
    if not sure:
        for site in choices:
            site.reason = f"the whole model's saving is not certain: {saved}"
        choices, rewritten, saved = {}, trial.model, None
    rows = [_row(site, choices.get(site)) for site in trial.sites]
    error, held_out = trial.errors(_layers(choices))
    table = Table(
        rows,
        first.provenance,
        error,
        held_out,
        score(choices),
        saved,
        list(dict.fromkeys(warnings)),
    )
    return Advice(rewritten, table)


def _layers(choices: Choices) -> dict[Site, nn.Module]:
    return {site: candidate.layer for site, candidate in choices.items()}


def _row(site: Site, chosen: Candidate | None) -> Row:
    name = site.names[0].partition(".")[2] or "model"
    if chosen is None:
        return Row(name, reason=site.reason or "")
    return Row(name, chosen.layer.method, chosen.ratio, chosen.error, chosen.saved)


def _choose(
    options: Mapping[Site, list[Candidate]], acceptable: Callable[[Choices], bool]
) -> Choices:
    """Always take the step that saves most for its error, if the real model still keeps the limit.

    The layers' errors are nearly independent, so it is their squares that add.
    """
    chosen: dict[Site, Candidate] = {}

    def worth(candidate: Candidate) -> float:
        now = chosen.get(candidate.site)
        joules = [c.saved.joules if c and c.saved else 0.0 for c in (now, candidate)]
        return (joules[1] - joules[0]) / max(
            1e-12, candidate.error**2 - (now.error**2 if now else 0)
        )

    remaining, misses = [each for found in options.values() for each in found], 0
    while remaining and misses < _MOST_MISSES and worth(best := max(remaining, key=worth)) > 0:
        if acceptable({**chosen, best.site: best}):
            chosen[best.site], misses = best, 0
            remaining.remove(best)
        else:
            remaining = [c for c in remaining if c.site is not best.site or c.error < best.error]
            misses += 1
    return chosen
