"""Changes that leave a model's output as it is: folding batch norm, and channels-last weights."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

from pytest_energy.workloads.adviser._opened import open_all, opened
from pytest_energy.workloads.adviser._trial import Trial, copied, tied_modules
from pytest_energy.workloads.factors._checks import LAYERS

FOLDING, CHANNELS_LAST = "batch norm folded", "channels last"

_NORMS = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


class FoldedNorm(nn.Identity):
    """An empty module that stands where a batch norm was.

    Its scale and shift are now in the layer before it.
    """


def make_channels_last(model: nn.Module) -> nn.Module:
    """A convolution's output takes the layout of its weight, so the input need not change."""
    for module in model.modules():
        if isinstance(module, nn.Conv2d):
            module.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model


def _pairs(trial: Trial) -> list[tuple[str, str]]:
    """The names of each layer and the batch norm that it feeds, as a run shows them."""
    made: list[tuple[Tensor, str]] = []
    pairs: list[tuple[str, str]] = []
    calls, tied = Counter[str](), tied_modules(trial.original)
    names = {
        module: name
        for name, module in trial.original.named_modules()
        if type(module) in (*LAYERS, *_NORMS)
        and not (module._forward_hooks or module._forward_pre_hooks or module in tied)
    }

    def watch(module: Any, args: tuple[Tensor, ...], output: Tensor) -> None:
        calls[names[module]] += 1
        if type(module) in LAYERS:
            # A batch norm's channels are the second axis, and a linear layer's the last.
            if output.ndim == module.weight.ndim:
                made.append((output, names[module]))
        elif module.running_var is not None and args:
            pairs.extend((name, names[module]) for tensor, name in made if tensor is args[0])

    with contextlib.ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(watch))
        trial.run(trial.original)
    return [pair for pair in pairs if calls[pair[0]] == calls[pair[1]] == 1]


def _folded(model: nn.Module, pairs: Sequence[tuple[str, str]]) -> nn.Module:
    model = copied(model)
    for names in pairs:
        layer: Any = model.get_submodule(names[0])
        norm: Any = model.get_submodule(names[1])
        layer.weight, layer.bias = fuse_conv_bn_weights(
            layer.weight, layer.bias, norm.running_mean, norm.running_var, norm.eps,
            norm.weight, norm.bias,
        )  # fmt: skip
        layer.holds_a_norm = True
        for name, module in list(model.named_modules(remove_duplicate=False)):
            if module is norm:
                model.set_submodule(name, FoldedNorm().eval())
    return model


def _is_unchanged(trial: Trial, model: nn.Module) -> bool:
    types = {p.dtype for p in trial.original.parameters() if p.is_floating_point()}
    rounding = max([1e-4, *(4 * torch.finfo(dtype).eps for dtype in types)])
    try:
        return trial.is_unchanged(model, rounding)
    except (RuntimeError, AttributeError):  # a `view` of the other layout, or a weight is read
        return False


def with_layers_opened(trial: Trial) -> nn.Module | None:
    """A copy of the trial's model that hides no layer, if it hid some and its output stays."""
    if not any(opened(module) for module in trial.model.modules()):
        return None
    model = open_all(copy := copied(trial.model), set(tied_modules(copy)))
    return model if model is not None and _is_unchanged(trial, model) else None


def variants(trial: Trial) -> dict[tuple[str, ...], nn.Module]:
    """Copies of the model, by the steps that were taken, whose output was seen not to change."""
    holds = partial(_is_unchanged, trial)
    found: dict[tuple[str, ...], nn.Module] = {(): trial.original}
    pairs = _pairs(trial)
    if pairs and not holds(_folded(trial.original, pairs)):
        # Something else reads a layer's output too, as a shortcut around the norm does.
        pairs = [pair for pair in pairs if holds(_folded(trial.original, [pair]))]
    if pairs and holds(folded := _folded(trial.original, pairs)):
        found[(FOLDING,)] = folded
    if any(isinstance(site.layer, nn.Conv2d) and site.was_called for site in trial.sites):
        for steps, model in list(found.items()):
            if holds(changed := make_channels_last(copied(model))):
                found[(*steps, CHANNELS_LAST)] = changed
    return found
