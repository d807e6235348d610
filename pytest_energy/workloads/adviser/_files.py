"""Keeping a factorized model in safetensors, with what is needed to build its layers again."""

import copy
import json
import os
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from pytest_energy.errors import EnergyError
from pytest_energy.runtime.outputs import check_replaceable, write_atomically
from pytest_energy.workloads.adviser._lossless import FoldedNorm
from pytest_energy.workloads.adviser._opened import opened
from pytest_energy.workloads.conv import ConvLayer
from pytest_energy.workloads.conv._build import layer_like
from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.factors._steps import Steps, conv_step, is_channels_last
from pytest_energy.workloads.int8._layers import Int8Conv, Int8Layer, Int8Linear
from pytest_energy.workloads.linear import LinearLayer
from pytest_energy.workloads.linear._lean import LeanLinear

_KEY, _FORMAT = "pytest-energy", 2
"""Format 1 is the same without the kinds "steps" and "opened"."""


def _moves(layer: Any) -> str:
    """What a convolution does that its weights do not show."""
    if isinstance(layer, nn.Conv2d):
        return str(Geometry.of(layer))
    return str(layer.geometry) if isinstance(layer, ConvLayer | Int8Conv) else ""


def _kind(module: nn.Module) -> str | None:
    """Of a layer of torch's without weights, such as an activation. Other classes get renamed."""
    if [*module.parameters(), *module.children()]:
        return None
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return "Identity"  # as it is in eval mode
    return type(module).__name__ if type(module).__module__.startswith("torch.nn.") else None


def _is_channels_last(module: nn.Module) -> bool:
    if isinstance(module, Int8Conv):
        return is_channels_last(module.integers)
    return isinstance(module, nn.Conv2d) and is_channels_last(module.weight)


def _recipe(layer: Any) -> dict[str, Any] | None:
    """How the layer differs from the one that the model's own code makes."""
    if isinstance(layer, FoldedNorm):
        return {"kind": "folded"}
    if isinstance(layer, Steps):
        int8 = isinstance(layer[0], Int8Layer)
        shapes = [(step.integers if int8 else step.weight).shape for step in layer]
        repeats = [getattr(step, "repeats", 1) for step in layer]
        return {"kind": "steps", "int8": int8, "shapes": shapes, "repeats": repeats}
    if getattr(layer, "was_opened", False):
        return {"kind": "opened"}
    if isinstance(layer, ConvLayer | LinearLayer) and layer.method != "dense":
        factorized: Any = layer
        planned = layer._sizes if isinstance(layer, LeanConv) else ()
        return {
            "kind": "factors",
            "method": layer.method,
            "engine": "lean" if isinstance(layer, LeanConv | LeanLinear) else "tltorch",
            "shapes": [tensor.shape for tensor in factorized.tensors()],
            "bias": any(name.rpartition(".")[2] == "bias" for name in layer.state_dict()),
            "input_size": planned[0] if len(planned) == 1 else None,
            "trains": any(value.requires_grad for value in layer.parameters()),
            "tune": getattr(layer, "tune", None),
        }
    return {"kind": "holds a norm"} if getattr(layer, "holds_a_norm", False) else None


def save_model(model: nn.Module, path: str | os.PathLike[str]) -> None:
    """Write a model from `advise`, or any with layers from `factorize`, as one safetensors file.

    The file holds tensors and a description of the changed layers, and no code.

    Example::

        save_model(lean, "lean.safetensors")
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    tensors, first_name, same_as = {}, dict[object, str](), {}
    for name, tensor in model.state_dict().items():
        if not isinstance(tensor, Tensor):
            raise EnergyError(f"safetensors cannot hold {name}, which is no tensor: use torch.save")
        place = tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
        if first_name.setdefault(place, name) == name:
            tensors[name] = tensor.to("cpu", copy=True).contiguous()
        else:
            same_as[name] = first_name[place]
    modules = dict(model.named_modules(remove_duplicate=False))
    description = {
        "format": _FORMAT,
        "layers": {name: found for name, module in modules.items() if (found := _recipe(module))},
        "moves": {name: _moves(module) for name, module in modules.items() if _moves(module)},
        "same_as": same_as,
        "kinds": {name: _kind(module) for name, module in modules.items() if _kind(module)},
        "channels_last": [name for name, module in modules.items() if _is_channels_last(module)],
    }
    check_safetensors_path(Path(path))
    write_atomically(Path(path), save(tensors, {_KEY: json.dumps(description)}))


def check_safetensors_path(path: Path) -> None:
    """Refuse a file that is there and is not from `save_model`, such as the original weights."""
    check_replaceable(path, "model", _is_from_save_model)


def _is_from_save_model(path: Path) -> bool:
    try:
        with safe_open(path, "pt") as file:
            return _KEY in (file.metadata() or {})
    except SafetensorError:
        return False


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(_KEY)
        if text is None:
            raise EnergyError(f"{path} holds plain tensors: save_model() did not write it")
        description, tensors = json.loads(text), load_file(path)
        if description["format"] not in range(1, _FORMAT + 1):
            raise EnergyError(f"{path} has format {description['format']}: upgrade pytest-energy")
        shared = {name: tensors[other] for name, other in description["same_as"].items()}
    except (OSError, SafetensorError, ValueError, KeyError) as error:
        raise EnergyError(f"{path} cannot be read as a saved model: {error}") from error
    return description, tensors | shared


def _rebuilt(layer: Any, recipe: dict[str, Any]) -> nn.Module:
    """With the right shapes, and no values yet."""
    if recipe["kind"] == "folded":
        if not isinstance(layer, nn.modules.batchnorm._BatchNorm):
            raise ValueError(f"it is a {type(layer).__name__}, and was a batch norm")
        return FoldedNorm()
    new = opened(layer)
    if recipe["kind"] == "opened":
        if new is None:
            raise ValueError(f"it is a {type(layer).__name__}, and was an attention or a Conv1D")
        return new
    layer = layer if new is None else new
    if not isinstance(layer, nn.modules.conv._ConvNd | nn.Linear):
        raise ValueError(f"it is a {type(layer).__name__}, and was a convolution or a Linear")
    original: Any = layer
    bias = original.weight.detach().new_zeros(len(original.weight))
    if recipe["kind"] == "holds a norm":
        rebuilt: Any = copy.deepcopy(original)
        rebuilt.bias, rebuilt.holds_a_norm = nn.Parameter(bias), True
    elif recipe["kind"] == "steps":
        rebuilt = _empty_steps(original, recipe)
    else:
        rebuilt = layer_like(
            original,
            recipe["method"],
            [torch.zeros(shape, device="cpu") for shape in recipe["shapes"]],
            bias if recipe["bias"] else None,
            engine=recipe["engine"],
            input_size=recipe["input_size"] and tuple(recipe["input_size"]),
        )
        rebuilt.requires_grad_(recipe["trains"])
        if recipe["tune"] is not None:
            rebuilt.tune = recipe["tune"]
    module: nn.Module = rebuilt
    return module


def _empty_steps(original: Any, recipe: dict[str, Any]) -> Steps:
    shapes, weight = recipe["shapes"], original.weight
    repeats, groups = recipe["repeats"], getattr(original, "groups", 1)
    saved = shapes[-1][0] * repeats[-1], *shapes[0][1:]
    if saved != weight.shape or any(shape[0] % groups for shape in shapes):
        raise ValueError(f"its weight is {tuple(weight.shape)}, and was {saved}")
    if isinstance(original, nn.Linear):
        zeros = (weight.detach().new_zeros(shape) for shape in shapes)
        return Steps(*map(Int8Linear, zeros, repeats))
    steps = [conv_step(original, tuple(shape), index == 0) for index, shape in enumerate(shapes)]
    return Steps(*(map(Int8Conv, steps) if recipe["int8"] else steps))


def _difference(
    model: nn.Module, saved: dict[str, Tensor], description: dict[str, Any]
) -> str | None:
    own, first_key = model.state_dict(keep_vars=True), dict[int, str]()
    moves, kinds = description["moves"], description["kinds"]
    for key in [*own, *saved]:
        layer, _, part = key.rpartition(".")
        if key not in saved or key not in own:
            side = "the model" if key in own else "the file"
            return f"layer {layer!r} differs: only {side} has its {part}"
        if own[key].shape != saved[key].shape:
            shapes = tuple(own[key].shape), tuple(saved[key].shape)
            return f"layer {layer!r} differs: its {part} is {shapes[0]}, and {shapes[1]} was saved"
        tied = first_key.setdefault(id(own[key]), key)
        if saved[tied] is not saved[key] and not torch.equal(saved[tied], saved[key]):
            return f"layer {layer!r} differs: its {part} is tied to {tied}, and was not"
    for name, module in model.named_modules(remove_duplicate=False):
        if _moves(module) != moves.get(name, ""):
            return f"layer {name!r} differs: it has {_moves(module)}, and had {moves.get(name)}"
        if (kind := _kind(module)) and kind != kinds.get(name, kind):
            return f"layer {name!r} differs: it is a {kind}, and was a {kinds[name]}"
    return None


def load_model(fresh_model: nn.Module, path: str | os.PathLike[str]) -> nn.Module:
    """Put the layers and weights that `save_model` wrote into a model as its own code builds it.

    The model is changed in place, and returned in eval mode, on its own device and in its own
    dtype. Use what is returned where the whole model is one layer.

    Raises:
        EnergyError: If it is another model, naming the layer that differs. Nothing is changed then.

    Example::

        lean = load_model(ResNet18(), "lean.safetensors")
    """
    if not isinstance(fresh_model, nn.Module):
        raise TypeError(f"fresh_model must be a torch.nn.Module, not {type(fresh_model).__name__}")
    description, tensors = _read(path)
    holder = nn.ModuleDict({"model": fresh_model})
    before: dict[str, nn.Module] = {}
    rebuilt: dict[nn.Module, nn.Module] = {}  # a layer with two names stays one layer
    modules = dict(fresh_model.named_modules(remove_duplicate=False))
    difference = None
    for name, recipe in description["layers"].items():
        try:
            if (layer := modules.get(name)) is None:
                raise ValueError("the model has none of that name")
            if layer in rebuilt.values():  # inside a module that has two names
                continue
            if layer not in rebuilt:
                rebuilt[layer] = _rebuilt(layer, recipe)
        except ValueError as error:
            difference = f"layer {name!r} differs: {error}"
            break
        before[place := f"model.{name}".rstrip(".")] = layer
        holder.set_submodule(place, rebuilt[layer])
        # An opened module brings layers of its own.
        modules.update(rebuilt[layer].named_modules(prefix=name, remove_duplicate=False))
    if difference := difference or _difference(holder["model"], tensors, description):
        for place, layer in reversed(before.items()):
            holder.set_submodule(place, layer)
        raise EnergyError(f"{path} was saved from another model: {difference}")
    model = holder["model"]
    model.load_state_dict(tensors)
    for name in description["channels_last"]:
        model.get_submodule(name).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return model.eval()
