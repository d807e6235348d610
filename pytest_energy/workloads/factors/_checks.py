"""What can be factorized, and how a new layer takes after its original."""

import copy
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import Tensor, nn

ENGINES = ("lean", "tltorch")
LAYERS = nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d

Original = TypeVar("Original", bound=nn.Module)


def check_engine(name: str, method: str | None = None) -> None:
    if name not in ENGINES:
        raise ValueError(f"engine must be 'lean' or 'tltorch', not {name!r}")
    if name == "tltorch" and method == "svd":
        raise ValueError("TensorLy-Torch has no 'svd' layer: use engine='lean', or another method")


def check_ratio(ratio: float) -> None:
    if not 0 < ratio <= 1:
        raise ValueError(f"ratio is a share of the parameters, above 0 and at most 1, not {ratio}")


def refusal(module: nn.Module) -> str | None:
    """Why a module cannot be factorized, if it cannot."""
    if not isinstance(module, nn.Conv2d | nn.Linear):
        return f"only Conv2d and Linear can be factorized, not {type(module).__name__}"
    if isinstance(module, nn.Conv2d) and module.groups != 1:
        return f"groups={module.groups} is not supported"
    return layer_refusal(module)


def layer_refusal(module: Any) -> str | None:
    """Why a `Linear` or a convolution of any shape cannot be replaced, if it cannot."""
    kind = next((kind for kind in LAYERS if isinstance(module, kind)), None)
    if kind is None:
        return f"{type(module).__name__} is not supported"
    for name in ("forward",) if kind is nn.Linear else ("forward", "_conv_forward"):
        if getattr(getattr(module, name), "__func__", None) is not getattr(kind, name):
            return f"{type(module).__name__} has a {name} of its own"
    weight = module.weight
    if nn.parameter.is_lazy(weight) or weight.is_meta or weight.is_complex():
        return "lazy, meta and complex weights are not supported"
    if not weight.is_floating_point() or not weight.numel():
        return "integer and empty weights are not supported"
    if module._forward_hooks or module._forward_pre_hooks:
        return "it has hooks, such as pruning's, which would be lost: remove them first"
    return None


def check_fit(
    fits: bool, method: str, tensors: Sequence[Tensor], bias: Tensor | None, weight: Tensor
) -> None:
    """`fits` says whether the factors give a weight of that one's shape."""
    shape = tuple(weight.shape)
    if bias is not None and bias.shape != shape[:1]:
        raise ValueError(f"a bias of shape {tuple(bias.shape)} does not suit {shape[0]} outputs")
    if not fits:
        shapes = [tuple(tensor.shape) for tensor in tensors]
        raise ValueError(f"{method} factors of shapes {shapes} do not give a {shape} weight")


def readable(module: Original) -> Original:
    """In training, reading a parametrized weight can change it, so a copy's is read."""
    return copy.deepcopy(module).eval() if nn.utils.parametrize.is_parametrized(module) else module


def freeze_as(original: nn.Module, layer: nn.Module) -> None:
    """By the parameters, since a parametrized weight under `no_grad` never needs gradients."""
    trained = [name for name, value in original.named_parameters() if value.requires_grad]
    bias = [name for name in trained if "bias" in name.split(".")]
    for name, parameter in layer.named_parameters():
        parameter.requires_grad_(bool(bias) if name == "bias" else trained != bias)
