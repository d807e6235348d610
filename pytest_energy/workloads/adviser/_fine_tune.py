"""Training the factors briefly to give the original model's outputs. It needs no labels."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import nn

from pytest_energy.workloads.adviser._candidates import Candidate
from pytest_energy.workloads.adviser._choose import (
    Choices,
    after,
    error_of,
    joules_of,
    longest,
    steps_in_order,
)
from pytest_energy.workloads.adviser._outputs import floats
from pytest_energy.workloads.adviser._trial import Trial

_HOPED_FOR = 1.5
"""Training is given choices with that many times the error of those that need none."""
_STEP = 2e-3
"""The first steps' size, beside the size of the values that they change."""


def fine_tuned(
    trial: Trial,
    steps: Sequence[Candidate],
    untrained: Choices,
    acceptable: Callable[[Choices], bool],
    passes: int,
) -> Choices:
    """Trained choices that keep the limit and save more than `untrained`, or else those."""
    plans = [after(steps[: count + 1]) for count in range(len(steps))]
    if not (better := [plan for plan in plans if joules_of(plan) > joules_of(untrained)]):
        return untrained
    near = [plan for plan in better if error_of(plan) <= _HOPED_FOR * error_of(untrained)]
    bolder = {
        site: replace(candidate, make=partial(copy.deepcopy, candidate.in_floats))
        for site, candidate in (near[-1] if near else better[0]).items()
    }
    train(trial, bolder, passes)
    if not acceptable(bolder):
        order = steps_in_order(list(bolder.values()))
        bolder = dict(after(order[: longest(order, acceptable)]))
    return max(untrained, bolder, key=joules_of)


def train(trial: Trial, choices: Choices, passes: int) -> None:
    """Changes the chosen factors in place, before they are rounded to int8."""
    layers = {site: each.in_floats for site, each in choices.items() if each.method != "dense"}
    if not layers:
        return
    targets = [floats(trial.outputs(trial.original, batch)) for batch in trial.fitting]
    values = [value for layer in layers.values() for value in layer.requires_grad_().parameters()]
    groups = [
        {"params": [v], "lr": _STEP * float(v.float().square().mean().sqrt())} for v in values
    ]
    optimizer, total = torch.optim.Adam(groups), passes * len(targets)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / total)
    with trial.replaced(layers) as model, torch.enable_grad():
        for batch, expected in list(zip(trial.fitting, targets, strict=True)) * passes:
            found = floats(trial.outputs(model, batch))
            gaps = [(a - b).float().square().sum() for a, b in zip(found, expected, strict=True)]
            optimizer.zero_grad()
            torch.stack(gaps).sum().backward(inputs=values)  # type: ignore[no-untyped-call]
            if math.isfinite(nn.utils.clip_grad_norm_(values, 1.0)):
                optimizer.step()
                schedule.step()
    optimizer.zero_grad()
    for layer in layers.values():
        layer.requires_grad_(False)
