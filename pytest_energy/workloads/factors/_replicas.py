"""Factorized layers under `DistributedDataParallel`.

It starts every process from the first one's weights, and hangs if their shapes differ. A layer's
ranks follow from the weight that was decomposed, so processes that were seeded differently do
differ. They therefore take over the first one's factors as the model is wrapped.
"""

from typing import Any, TypeVar

import torch
from torch import nn

Layer = TypeVar("Layer", bound=type[nn.Module])

_kinds: list[type[nn.Module]] = []


def follows_rank_0(kind: Layer) -> Layer:
    """For a class of layer whose `load_state_dict` takes over the saved ranks."""
    if not _kinds:  # torch tells a layer nothing of being wrapped
        nn.modules.module.register_module_module_registration_hook(_on_wrapping)
    _kinds.append(kind)
    return kind


def _on_wrapping(parent: nn.Module, name: str, model: nn.Module | None) -> None:
    is_wrapping = isinstance(parent, nn.parallel.DistributedDataParallel) and name == "module"
    if not is_wrapping or model is None or name in parent._modules:
        return
    kinds: Any = tuple(_kinds)
    layers = {path: each for path, each in model.named_modules() if isinstance(each, kinds)}
    if not layers:
        return
    wrapper: Any = parent
    group, dist = wrapper.process_group, torch.distributed
    shapes: list[Any] = [{path: _shapes(layer) for path, layer in layers.items()}]
    dist.broadcast_object_list(shapes, dist.get_global_rank(group, 0), group)
    for path, layer in layers.items():
        if shapes[0].get(path, {}).keys() == _shapes(layer).keys():
            _reshape(layer, shapes[0][path])
        # Each process contracts its own from the factors, and at times of its own.
        wrapper.parameters_to_ignore.update(name for name, _ in layer.named_buffers(path))


def _shapes(layer: nn.Module) -> dict[str, tuple[int, ...]]:
    return {key: tuple(tensor.shape) for key, tensor in layer.state_dict().items()}


def _reshape(layer: nn.Module, shapes: dict[str, tuple[int, ...]]) -> None:
    """The wrapper fills in the values. It holds the parameters already, as may an optimizer."""
    if shapes == _shapes(layer):
        return
    held = dict(layer.named_parameters(remove_duplicate=False))
    layer.load_state_dict({key: t.new_zeros(shapes[key]) for key, t in layer.state_dict().items()})
    for name, new in list(layer.named_parameters(remove_duplicate=False)):
        if new is not held[name]:
            owner, _, attribute = name.rpartition(".")
            held[name].data, held[name].grad = new.data, None
            layer.get_submodule(owner).register_parameter(attribute, held[name])
