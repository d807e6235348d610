"""The two engines' names for the same factors, so that each loads what the other saved."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from pytest_energy.workloads.factors._factors import Factors, factor_shapes

_AXES = {"cp": [2, 2, 2, 2], "tucker": [4, 2, 2, 2, 2], "tt": [2, 3, 3, 2]}


def state_keys(engine: str, method: str) -> list[str]:
    """The keys of an engine's factors in a `state_dict`, and last that of its bias."""
    if engine == "lean":
        return [*(f"factors.{index}" for index in range(len(_AXES[method]))), "bias"]
    lead = {"cp": ["conv.weight.weights"], "tucker": ["conv.weight.core"], "tt": []}[method]
    return [*lead, *(f"conv.weight.factors.factor_{index}" for index in range(4)), "conv.bias"]


def _names(key: str) -> set[str]:
    """TensorLy-Torch's layer holds its factors under two names, and saves both."""
    return {key, key.replace("conv.weight.", "conv.factorization.")}


def from_tensorly(method: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """TensorLy gives CP a weight for each rank, and a train an axis of 1 at both ends."""
    if method == "cp":
        return [tensors[1] * tensors[0], *tensors[2:]]
    if method == "tt":
        return [tensors[0].squeeze(0), *tensors[1:3], tensors[3].squeeze(-1)]
    return list(tensors)


def to_tensorly(method: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    """The inverse of `from_tensorly`."""
    if method == "cp":
        return [tensors[0].new_ones(tensors[0].shape[1]), *tensors]
    if method == "tt":
        return [tensors[0][None], *tensors[1:3], tensors[3][..., None]]
    return list(tensors)


def _saved(state: Mapping[str, Any], prefix: str, engine: str, own: Factors) -> Factors | None:
    """What `engine` saved, if it is a whole kernel of the method and shape of `own`."""
    keys = [prefix + key for key in state_keys(engine, own.method)[:-1]]
    if not all(key in state for key in keys):
        return None
    tensors = [state[key] for key in keys]
    if engine == "tltorch":
        if own.method == "cp" and tensors[0].shape != tensors[1].shape[1:]:
            return None
        tensors = from_tensorly(own.method, tensors)
    if [tensor.ndim for tensor in tensors] != _AXES[own.method]:
        return None
    saved = Factors(own.method, tensors)
    fits = [tensor.shape for tensor in tensors] == factor_shapes(own.method, own.shape, saved.ranks)
    return saved if fits else None


@torch.no_grad()
def adopt(state: dict[str, Any], prefix: str, engine: str, own: Factors) -> Factors | None:
    """Rewrite a layer's part of `state` as `engine` saves it, and give the factors in it.

    Their ranks may differ from those of `own`. A state that does not fit in another way is left
    as it is, so that torch names the keys that are wrong.
    """
    if saved := _saved(state, prefix, engine, own):
        return saved
    other = "tltorch" if engine == "lean" else "lean"
    if not (saved := _saved(state, prefix, other, own)):
        return None
    *old_keys, old_bias = state_keys(other, own.method)
    *new_keys, new_bias = state_keys(engine, own.method)
    for key in old_keys:
        for name in _names(key):
            state.pop(prefix + name, None)
    tensors = saved.tensors if engine == "lean" else to_tensorly(own.method, saved.tensors)
    for key, tensor in zip(new_keys, tensors, strict=True):
        state.update({prefix + name: tensor for name in _names(key)})
    if prefix + old_bias in state:
        state[prefix + new_bias] = state.pop(prefix + old_bias)
    return saved
