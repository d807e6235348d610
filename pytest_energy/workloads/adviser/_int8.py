"""torch's own int8 quantization, as the thing to beat."""

import warnings
from typing import Any

import torch
from torch import nn

from pytest_energy.errors import EnergyError
from pytest_energy.workloads.adviser._confirm import measure_once
from pytest_energy.workloads.adviser._limit import Limit
from pytest_energy.workloads.adviser._table import Quantized
from pytest_energy.workloads.adviser._trial import Trial, copied

_CALIBRATION_BATCHES = 4


def _quantized(trial: Trial, static: bool) -> nn.Module:
    quantization: Any = torch.ao.quantization
    # GPT-2's layers are no Linear, and whoever quantizes it turns them into that first.
    model = copied(trial.original if static else trial.model)
    if static:
        from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

        settings = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
        watched = prepare_fx(model, settings, (trial.example,))
        for batch in trial.fitting[:_CALIBRATION_BATCHES] or [trial.example]:
            trial.run(watched, batch)
        return convert_fx(watched)
    # The holder lets a model that is one layer be replaced too.
    converted: nn.Module = quantization.quantize_dynamic(nn.Sequential(model), {nn.Linear})[0]
    return converted


def try_int8(trial: Trial, limit: Limit, sources: Any) -> Quantized:
    """Convolutions need static quantization, and so a model that torch.fx can trace."""
    static = any(not isinstance(site.layer, nn.Linear) for site in trial.sites)
    linear = any(isinstance(site.layer, nn.Linear) for site in trial.sites)
    result = Quantized(reason="torch has it on the CPU alone")
    if not all(parameter.is_cpu for parameter in trial.original.parameters()):
        return result
    for kind in [name for name, applies in (("static", static), ("dynamic", linear)) if applies]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # torch deprecates it in favour of torchao
                model = _quantized(trial, kind == "static")
                loss = trial.judge(model)
                keeps_limit = limit.holds(trial, model, loss)
        except Exception as failure:  # tracing someone's model fails in any way at all
            cause = str(failure).partition("\n")[0][:80] or type(failure).__name__
            result = Quantized(kind, reason=f"it does not run: {cause}")
            continue
        try:
            saved = measure_once(trial, model, sources)
        except EnergyError as failure:
            return Quantized(kind, reason=f"it was not measured: {failure}")
        return Quantized(
            kind,
            saved,
            loss.held_out_error,
            loss.agreement,
            perplexity=loss.perplexity,
            keeps_limit=keeps_limit,
        )
    return result
