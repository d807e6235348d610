"""Putting layers into int8."""

from typing import Any

import torch
from torch import Tensor, nn

from pytest_energy.workloads.factors._checks import layer_refusal
from pytest_energy.workloads.factors._steps import Steps
from pytest_energy.workloads.int8._layers import Int8Conv, Int8Layer, Int8Linear
from pytest_energy.workloads.linear._layers import FactorizedLinear


def _products(layer: Any) -> list[Any]:
    """Its matrices or its convolutions, in the order in which they apply."""
    if isinstance(layer, FactorizedLinear):
        factors = layer._factors()
        is_cheaper = factors.macs < layer.in_features * layer.out_features
        return list(factors.matrices()) if is_cheaper else [factors.weight()]
    if isinstance(layer, Steps):
        return list(layer)
    return [layer.weight if isinstance(layer, nn.Linear) else layer]


def _by_channel(x: Tensor, product: Any) -> Tensor:
    if isinstance(product, Tensor):
        return x.reshape(-1, product.shape[1]).float()
    return x.movedim(-len(product.stride) - 1, -1).flatten(0, -2).float()


def int8_layer(layer: Any, sample: Tensor | None) -> Steps:
    """A `Linear`, a convolution or their factors, in int8. `sample` is some of its real input."""
    steps, x = list[Int8Layer](), sample
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        for product in (products := _products(layer)):
            loudness = None if x is None else _by_channel(x, product).square().mean(0).sqrt()
            if isinstance(product, Tensor):
                width = len(steps[-1].bias) if steps else product.shape[1]
                steps.append(Int8Linear(product, width // product.shape[1], loudness))
                bias = layer.bias if product is products[-1] else None
            else:
                steps.append(Int8Conv(product, loudness))
                bias = product.bias
            if bias is not None:
                steps[-1].bias.copy_(bias)
            x = None if x is None else steps[-1](x)
        new = Steps(*steps).eval()
        if sample is not None and x is not None:
            # Rounded weights shift the outputs' means, which the bias takes back.
            missed = layer(sample) - x
            axis = -1 if isinstance(product, Tensor) else -len(product.stride) - 1
            steps[-1].bias.add_(missed.movedim(axis, 0).reshape(missed.shape[axis], -1).mean(1))
    return new


def to_int8(layer: nn.Module, sample: Tensor | None = None) -> nn.Module:
    """A layer for inference that does what `layer` does, with its products in 8-bit integers.

    Args:
        layer: A `Linear`, one from `factorize`, or a plain convolution. It is left as it is.
        sample: Some of the layer's real input, which makes the rounding finer.

    Example:
        >>> from pytest_energy.workloads.linear import factorize
        >>> to_int8(factorize(nn.Linear(96, 192), "svd", 0.25))
        Steps(
          (0): Int8Linear((16, 96))
          (1): Int8Linear((192, 16))
        )
    """
    if not isinstance(layer, FactorizedLinear) and (cause := layer_refusal(layer)):
        raise ValueError(f"to_int8 takes one linear layer or plain convolution: {cause}")
    return int8_layer(layer, sample)
