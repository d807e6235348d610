"""The factorizations of one layer that are worth measuring."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from pytest_energy.workloads.adviser._statistics import Statistics
from pytest_energy.workloads.adviser._table import Saving
from pytest_energy.workloads.adviser._trial import Site
from pytest_energy.workloads.conv._build import layer_like
from pytest_energy.workloads.conv._decompose import decompose
from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.conv._plan import dense_cost
from pytest_energy.workloads.factors._factors import Factors, leading

_LEAST_SAVING = 0.05
_CP_MACS = 1e10

Cache = str | os.PathLike[str] | None


@dataclass(eq=False)
class Candidate:
    """One factorization of one layer, with its error and its saving."""

    site: Site
    method: str
    ratio: float
    make: Callable[[], nn.Module]
    predicted: float
    """Its cost, as a share of the dense layer's."""
    error: float
    """Of the model's output, as the layer's gradients predict it."""
    saved: Saving | None = None

    @cached_property
    def layer(self) -> nn.Module:
        with torch.autocast("cpu", enabled=False):  # which would round the factors
            return self.make().requires_grad_(False)  # or each call would prepare for training

    @property
    def joules(self) -> float:
        return self.saved.joules if self.saved else 0.0


def _undo(root: Tensor, factor: Tensor) -> Tensor:
    """Takes a factor of the weighted weight back to one of the weight itself."""
    solved: Tensor = torch.linalg.solve_triangular(root.T.to(factor), factor, upper=True)
    return solved


class _ConvFitter:
    """Decomposes the kernel as the layer's inputs and the model's output weight it."""

    def __init__(self, site: Site, statistics: Statistics, cache: Cache) -> None:
        self._site, self._cache = site, cache
        weight = site.layer.weight.detach()
        self._kernel = weight.to("cpu", torch.promote_types(weight.dtype, torch.float32))
        self._outputs = statistics.felt.root(centred=False).to(self._kernel)
        self._inputs = statistics.inputs.root(centred=True).to(self._kernel)
        felt = torch.tensordot(self._outputs.T, self._kernel, 1)
        self._weighted = torch.einsum("pihw,ij->pjhw", felt, self._inputs)
        self._sample = site.inputs[0][:16:2]
        self._expected: Tensor = site.layer(self._sample)

    def _layer(self, method: str, ratio: float) -> LeanConv:
        conv, weighted = self._site.layer, self._weighted
        work = 5 * ratio * weighted.numel() ** 2 / sum(weighted.shape)
        iterations = max(3, min(100, int(_CP_MACS / work))) if method == "cp" else 1
        tensors = list(decompose(weighted, method, ratio, "exact", iterations, self._cache).tensors)
        first, last = {"cp": (1, 0), "tucker": (2, 1), "tt": (0, 3)}[method]
        tensors[first] = _undo(self._inputs, tensors[first])
        if method == "tt":
            tensors[last] = _undo(self._outputs, tensors[last].T).T
        else:
            tensors[last] = _undo(self._outputs, tensors[last])
        factors = Factors(method, [tensor.contiguous() for tensor in tensors])
        size = self._sample.shape[2], self._sample.shape[3]
        # Not tuned, so that the layer that is handed over runs as the one that was measured.
        bias = weighted.new_zeros(len(weighted))
        layer = LeanConv(factors, Geometry.of(conv), bias, size, tune=False)
        layer.error = factors.error(self._kernel)
        return layer.to(conv.weight.device, conv.weight.dtype).eval()

    def candidate(self, method: str, ratio: float) -> Candidate:
        layer = self._layer(method, ratio)
        # The bias takes up the mean of what the factors miss.
        missed = (self._expected - layer(self._sample)).movedim(1, -1).flatten(0, 2)
        assert layer.bias is not None
        layer.bias.copy_(mean := missed.mean(0))
        felt = (missed - mean).to(self._outputs) @ self._outputs
        size = self._sample.shape[2], self._sample.shape[3]
        predicted = layer.cost(size) / dense_cost(self._kernel.shape, layer.geometry, size)
        error = float(felt.norm()) / len(felt) ** 0.5
        return Candidate(self._site, method, ratio, lambda: layer, predicted, error)


class _LinearFitter:
    """One SVD of the weighted matrix gives the best two factors at every rank."""

    def __init__(self, site: Site, statistics: Statistics) -> None:
        self._site, self._mean = site, statistics.inputs.mean
        weight = site.layer.weight.detach()
        self._weight = weight.to("cpu", torch.promote_types(weight.dtype, torch.float32))
        outputs = statistics.felt.root(centred=False).to(self._weight)
        felt = outputs.T @ self._weight
        weighted = felt @ statistics.inputs.root(centred=True).to(felt)
        scale = float(weighted.abs().max()) or 1.0  # a Gram matrix squares the range
        if len(weighted) <= weighted.shape[1]:
            basis = leading(weighted / scale)
        else:
            basis = torch.linalg.qr(weighted / scale @ leading(weighted.T / scale)).Q
        self._strengths = (basis.T @ weighted).norm(dim=1)
        left, right = _undo(outputs, basis), basis.T @ felt
        # Factors of the same size take fine-tuning, and half precision, better.
        balance = (right.norm(dim=1) / left.norm(dim=0)).sqrt().clamp_min(1e-20)
        self._left, self._right = left * balance, right / balance[:, None]

    def _layer(self, rank: int) -> nn.Module:
        linear, left, right = self._site.layer, self._left[:, :rank], self._right[:rank]
        missed = self._weight - left @ right
        bias = missed @ self._mean.to(missed)
        if linear.bias is not None:
            bias += linear.bias.to(bias)
        layer = layer_like(linear, "svd", [left.contiguous(), right], bias)
        layer.error = float(missed.norm()) / (float(self._weight.norm()) or 1.0)
        return layer

    def candidate(self, method: str, ratio: float) -> Candidate:
        each = sum(self._weight.shape) / self._weight.numel()
        rank = max(1, int(ratio / each + 1e-9))
        error = float(self._strengths[rank:].norm())
        return Candidate(self._site, method, ratio, lambda: self._layer(rank), rank * each, error)


def shortlist(
    site: Site,
    statistics: Statistics,
    methods: Sequence[str],
    ratios: Sequence[float],
    max_error: float,
    cache: Cache,
) -> list[Candidate]:
    """Those that should save and keep the limit, and are not beaten in both cost and error."""
    found: list[Candidate] = []
    site.reason = "no saving is predicted"
    with torch.autocast("cpu", enabled=False):
        if isinstance(site.layer, nn.Linear):
            make, methods = _LinearFitter(site, statistics).candidate, ["svd"]
        else:
            make = _ConvFitter(site, statistics, cache).candidate
        beaten: set[str] = set()
        for ratio in sorted(ratios, reverse=True):
            made = [make(method, ratio) for method in methods]
            kept = [c for c in made if c.error <= max_error]  # smaller ratios only lose more
            if not kept:
                site.reason = "its error alone would be over the limit"
                break
            found += [c for c in kept if c.predicted < 1 - _LEAST_SAVING]
            # Decomposing is slow, so a method that loses twice in a row is given up.
            before, beaten = beaten, {c.method for c in kept if any(_beats(o, c) for o in kept)}
            methods = [c.method for c in kept if c.method not in before & beaten]
    return [c for c in found if not any(_beats(other, c) for other in found)]


def _beats(one: Candidate, other: Candidate) -> bool:
    return one.predicted < other.predicted and one.error <= other.error
