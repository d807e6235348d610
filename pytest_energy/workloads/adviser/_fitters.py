"""Factors of one layer, fitted as its real inputs and the model's output weight it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from pytest_energy.workloads.adviser._statistics import Statistics
from pytest_energy.workloads.adviser._trial import Site
from pytest_energy.workloads.conv._build import layer_like
from pytest_energy.workloads.conv._decompose import decompose
from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.conv._plan import dense_cost
from pytest_energy.workloads.factors._factors import Factors, leading
from pytest_energy.workloads.factors._steps import Steps, conv_step

_CP_MACS = 1e10

Cache = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Fit:
    """A factorized layer that is yet to be made, and what is predicted of it."""

    make: Callable[[], nn.Module]
    cost: float
    """As a share of the dense layer's."""
    error: float
    """Of the model's output."""


def _weight(site: Site) -> Tensor:
    weight: Tensor = site.layer.weight.detach()
    return weight.to("cpu", torch.promote_types(weight.dtype, torch.float32))


class KernelFitter:
    """CP, Tucker and TT factors of a 2-D convolution without groups."""

    def __init__(self, site: Site, statistics: Statistics, cache: Cache) -> None:
        self._site, self._statistics, self._cache = site, statistics, cache
        self._kernel = _weight(site)
        self._outputs, self._inputs = statistics.felt_root, statistics.inputs.root(centred=True)
        self._weighted = self._inputs.weigh(self._outputs.weigh(self._kernel), 1).contiguous()
        self._size = site.sample.shape[2], site.sample.shape[3]
        self._expected: Tensor = site.layer(site.sample)

    def _layer(self, method: str, ratio: float) -> LeanConv:
        conv, weighted = self._site.layer, self._weighted
        work = 5 * ratio * weighted.numel() ** 2 / sum(weighted.shape)
        iterations = max(3, min(100, int(_CP_MACS / work))) if method == "cp" else 1
        tensors = list(decompose(weighted, method, ratio, "exact", iterations, self._cache).tensors)
        first, last = {"cp": (1, 0), "tucker": (2, 1), "tt": (0, 3)}[method]
        tensors[first] = self._inputs.undo(tensors[first])
        if method == "tt":
            tensors[last] = self._outputs.undo(tensors[last].T).T
        else:
            tensors[last] = self._outputs.undo(tensors[last])
        factors = Factors(method, [tensor.contiguous() for tensor in tensors])
        # Not tuned, so that the layer that is handed over runs as the one that was measured.
        bias = weighted.new_zeros(len(weighted))
        layer = LeanConv(factors, Geometry.of(conv), bias, self._size, tune=False)
        layer.error = factors.error(self._kernel)
        return layer.to(conv.weight.device, conv.weight.dtype).eval()

    def fit(self, method: str, ratio: float) -> Fit:
        layer = self._layer(method, ratio)
        # The bias takes up the mean of what the factors miss.
        missed = self._site.rows(self._expected - layer(self._site.sample))
        assert layer.bias is not None
        layer.bias.copy_(mean := missed.mean(0))
        cost = layer.cost(self._size) / dense_cost(self._kernel.shape, layer.geometry, self._size)
        return Fit(lambda: layer, cost, self._statistics.error_from(missed - mean))


class SvdFitter:
    """Two factors of a `Linear`, or of each group of any convolution, read as a matrix.

    One SVD of the weighted matrix gives the best two at every rank.
    """

    def __init__(self, site: Site, statistics: Statistics) -> None:
        self._layer, self._weight = site.layer, _weight(site)
        groups = getattr(site.layer, "groups", 1)
        self._mean = statistics.inputs.mean.view(groups, -1, 1).to(self._weight)
        parts = [self._of_group(statistics, group, groups) for group in range(groups)]
        self._left, self._right, self._strengths = map(torch.stack, zip(*parts, strict=True))

    def _of_group(self, statistics: Statistics, group: int, groups: int) -> tuple[Tensor, ...]:
        outputs = statistics.felt.root(False, group, groups) if groups > 1 else statistics.felt_root
        felt = outputs.weigh(self._weight.chunk(groups)[group])
        weighted = statistics.inputs.root(True, group, groups).weigh(felt, 1).flatten(1)
        scale = float(weighted.abs().max()) or 1.0  # a Gram matrix squares the range
        if len(weighted) <= weighted.shape[1]:
            basis = leading(weighted / scale)
        else:
            basis = torch.linalg.qr(weighted / scale @ leading(weighted.T / scale)).Q
        left, right = outputs.undo(basis), basis.T @ felt.flatten(1)
        # Factors of the same size take fine-tuning, and half precision, better.
        balance = (right.norm(dim=1) / left.norm(dim=0)).sqrt().clamp_min(1e-20)
        return left * balance, right / balance[:, None], (basis.T @ weighted).norm(dim=1)

    def _make(self, rank: int) -> nn.Module:
        original, shape = self._layer, self._weight.shape
        left, right = self._left[..., :rank], self._right[:, :rank]
        missed = self._weight - (left @ right).view(shape)
        of_channels = missed.reshape(*left.shape[:2], shape[1], -1).sum(-1)
        bias = (of_channels @ self._mean).flatten()
        if original.bias is not None:
            bias += original.bias.to(bias)
        if isinstance(original, nn.Linear):
            layer = layer_like(original, "svd", [left[0].contiguous(), right[0]], bias)
            layer.error = float(missed.norm()) / (float(self._weight.norm()) or 1.0)
            return layer
        weights = right.reshape(-1, *shape[1:]), left.reshape(-1, rank, *[1] * (len(shape) - 2))
        steps: list[Any] = [conv_step(original, w.shape, w is weights[0]) for w in weights]
        for step, weight in zip(steps, weights, strict=True):
            step.weight.copy_(weight)
        steps[-1].bias.copy_(bias)
        return Steps(*steps).eval()

    def fit(self, method: str, ratio: float) -> Fit:
        each = 1 / self._left.shape[1] + 1 / self._right.shape[2]
        rank = max(1, int(ratio / each + 1e-9))
        return Fit(lambda: self._make(rank), rank * each, float(self._strengths[:, rank:].norm()))
