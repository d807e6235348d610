"""`advise()`."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from pytest_energy import measure
from pytest_energy.workloads.adviser._candidates import Candidate, Search
from pytest_energy.workloads.adviser._choose import Choices, choose, layers_of, steps_in_order
from pytest_energy.workloads.adviser._confirm import LayerMeter, Sessions, cheapest
from pytest_energy.workloads.adviser._fine_tune import fine_tuned
from pytest_energy.workloads.adviser._int8 import try_int8
from pytest_energy.workloads.adviser._limit import Limit
from pytest_energy.workloads.adviser._lossless import variants, with_layers_opened
from pytest_energy.workloads.adviser._statistics import gather
from pytest_energy.workloads.adviser._table import Advice, Row, Saving, Table
from pytest_energy.workloads.adviser._trial import Site, Trial, copied
from pytest_energy.workloads.factors._checks import check_ratio
from pytest_energy.workloads.factors._factors import METHODS

_DOUBT = 1.5
"""A predicted error may be that many times too high."""


@torch.inference_mode(False)  # fitting and fine-tuning need gradients
@torch.no_grad()
def advise(
    model: nn.Module,
    example_input: Any,
    max_error: float | None = None,
    *,
    data: Iterable[Any] | None = None,
    min_agreement: float | None = None,
    max_perplexity_growth: float | None = None,
    quality: Callable[[nn.Module], float] | None = None,
    min_quality: float | None = None,
    fine_tune: int = 0,
    methods: Sequence[str] = METHODS,
    ratios: Sequence[float] = (0.1, 0.25, 0.4, 0.55, 0.7),
    int8: bool = True,
    sources: Any = None,
    cache: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> Advice:
    """A copy of `model` for inference that takes less energy, and the table of what was chosen.

    It first tries what loses nothing. Then each convolution and linear layer is factorized, put
    into int8, both or neither, by what is measured on the model's own device.

    Args:
        model: It is left as it is.
        example_input: Real data, on which energy is measured: a batch, a tuple of arguments, or a
            dict of keyword arguments.
        max_error: The limit on the output's relative error. With no limit, the error may be 0.05
            of the output's spread, or a language model's perplexity may grow by 0.05.
        data: More batches like the example, without labels. Half fit the factors, and the other
            half check the limit. Without them, the example's rows are shared out in that way.
        min_agreement: The share of a classifier's answers, or of integer outputs, to keep.
        max_perplexity_growth: The share by which a language model's may grow, on `data`.
        quality: Scores a model, the higher the better.
        min_quality: The score to keep.
        fine_tune: Passes over `data` in which the factors learn to give the original's outputs.
        methods: The factorizations to try on 2-D convolutions. Other layers get an SVD.
        ratios: The shares of a weight's entries to try keeping.
        int8: Whether layers may be put into int8. The table then shows torch's own int8 too.
        sources: As in `measure`.
        cache: A folder that keeps decompositions, which makes another limit quick to try.
        progress: Whether to show a bar; by default on a terminal.

    Example::

        lean, table = advise(model, batches[0], data=batches, min_agreement=0.95)
        print(table)
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    methods, ratios = [methods] if isinstance(methods, str) else list(methods), list(ratios)
    batches = _checked(methods, ratios, data, fine_tune)
    if not isinstance(example_input, list) and any(isinstance(each, list) for each in batches):
        raise TypeError(
            "data holds lists, as a DataLoader's batches are, and the example is none: "
            "give the inputs alone, such as [images for images, labels in loader]"
        )
    limit = Limit(max_error, min_agreement, quality, min_quality, max_perplexity_growth)
    with measure(sources=sources, memory=False) as first:
        # A compiled model would be compiled again for every layer that is tried.
        trial = Trial(getattr(model, "_orig_mod", model), example_input, batches)
    if fine_tune and not trial.has_floats:
        raise ValueError("fine_tune needs floats in the output, such as the scores of the classes")
    warnings = [*limit.fit_to(trial), *trial.warnings()]
    on_gpu = any(not parameter.is_cpu for parameter in model.parameters())
    if on_gpu and not any(name.startswith(("gpu", "wall")) for name in first.domains):
        warnings.append(
            "the model is on a GPU that no source measures: savings are the CPU's alone"
        )

    same_output = variants(trial)
    while lossless := cheapest(trial, same_output, sources):
        if limit.allows_rounding(trial, same_output[lossless]):
            trial.start_from(same_output[lossless])
            break
        del same_output[lossless]
    del same_output
    base = trial.model
    if (opened := with_layers_opened(trial)) and limit.allows_rounding(trial, opened):
        trial.start_from(opened)

    statistics, meter = gather(trial), LayerMeter(sources)
    search = Search(methods, ratios, int8, cache, _DOUBT * limit.error_allowed(trial))
    saving = list[Candidate]()
    bar = tqdm(trial.eligible, "trying layers", disable=None if progress is None else not progress)
    for site in bar:
        if found := search.shortlist(site, statistics.pop(site)):
            meter.measure(found)
            saving += (sure := [each for each in found if each.saved and each.saved.low > 0])
            site.reason = (
                "the limit is better spent elsewhere" if sure else "no saving was measured"
            )
        site.inputs = []

    def acceptable(choices: Choices) -> bool:
        with trial.replaced(layers_of(choices)) as changed:
            return limit.holds(trial, changed)

    steps = steps_in_order(saving)
    choices = choose(steps, acceptable)
    if fine_tune and steps:
        choices = fine_tuned(trial, steps, choices, acceptable, fine_tune)
    rewritten, choices, savings = _confirmed(trial, base, choices, sources)
    loss, has_layers = trial.judge(rewritten), any(site.was_called for site in trial.sites)
    table = Table(
        [_row(trial, site, choices.get(site)) for site in trial.sites],
        first.provenance,
        loss.error,
        loss.held_out_error,
        limit.score(rewritten),
        savings.get("whole"),
        list(dict.fromkeys([*warnings, *meter.warnings])),
        agreement=loss.agreement,
        perplexity=loss.perplexity,
        lossless=lossless if "lossless" in savings else (),
        saved_losslessly=savings.get("lossless"),
        saved_by_factors=savings.get("factors"),
        int8=try_int8(trial, limit, sources) if int8 and has_layers else None,
    )
    return Advice(rewritten, table)


def _checked(
    methods: Sequence[str], ratios: Sequence[float], data: Iterable[Any] | None, fine_tune: int
) -> list[Any]:
    """Refuses bad arguments before any work, and gives the batches of `data`."""
    if not methods or not ratios:
        raise ValueError("methods and ratios each need at least one entry")
    for method, ratio in product(methods, ratios):
        if method not in METHODS:
            raise ValueError(
                f"method must be 'cp', 'tucker' or 'tt', not {method!r}; "
                "linear layers always get an SVD"
            )
        check_ratio(ratio)
    if not isinstance(fine_tune, int) or fine_tune < 0:
        raise ValueError(f"fine_tune is a number of passes over the data, not {fine_tune!r}")
    if fine_tune and data is None:
        raise ValueError("fine_tune needs data=, some batches like the example")
    if isinstance(data, Tensor | Mapping):
        raise TypeError("data is a list of batches, such as images.split(16), and not one batch")
    batches = [] if data is None else list(data)
    if data is not None and len(batches) < 2:
        raise ValueError("data needs two batches or more: half fit the factors, and half check")
    return batches


def _confirmed(
    trial: Trial, base: nn.Module, choices: Choices, sources: Any
) -> tuple[nn.Module, Choices, dict[str, Saving]]:
    """The model with the changes that save on the whole model too, and what each part saves.

    `base` has only the changes that lose nothing.
    """
    models, savings = [trial.original], {}
    if base is not trial.original:
        models.append(base)
    if choices:
        with trial.replaced(layers_of(choices)) as changed:
            models.append(copied(changed))
    if len(models) == 1:
        return trial.original, {}, {}
    sessions, last = Sessions(trial, models, sources), len(models) - 1
    if choices and not sessions.surely_saves(last, last - 1):
        for site in choices:
            site.reason = "the whole model's saving is not certain"
        choices, last = {}, last - 1
    if not choices and not (last and sessions.surely_saves(last, 0)):
        return trial.original, {}, {}
    savings["whole"] = sessions.saving(last, 0)
    if base is not trial.original:
        savings["lossless"] = sessions.saving(1, 0)
    if choices:
        savings["factors"] = sessions.saving(last, last - 1)
    return models[last], choices, savings


def _row(trial: Trial, site: Site, chosen: Candidate | None) -> Row:
    name = site.names[0].partition(".")[2] or "model"
    if chosen is None:
        return Row(name, reason=site.reason or "")
    with trial.replaced({site: chosen.layer}) as changed:
        error = trial.error(changed)
    return Row(name, chosen.method, chosen.ratio, error, chosen.saved, int8=chosen.int8)
