"""The factorizations of one layer that are worth measuring."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from pytest_energy.workloads.adviser._table import Saving
from pytest_energy.workloads.adviser._trial import Site, Trial
from pytest_energy.workloads.conv._decompose import decompose
from pytest_energy.workloads.conv._factors import Factors
from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._lean import LeanConv
from pytest_energy.workloads.conv._plan import dense_cost

_LEAST_SAVING = 0.05
_SHRINKAGE = 0.05
_CP_MACS = 3e10


@dataclass(eq=False)
class Candidate:
    site: Site
    layer: LeanConv
    ratio: float
    predicted: float
    """Its cost, as a share of the dense layer's."""
    local_error: float
    error: float = 0.0
    saved: Saving | None = None


def _weighting(batches: Sequence[Tensor], channels: int) -> tuple[Tensor, Tensor]:
    """A root of the channels' covariance, and its inverse. Every second image is kept back."""
    if not batches:
        return (identity := torch.eye(channels, dtype=torch.float64, device="cpu")), identity
    pixels = torch.cat([x[::2].movedim(1, -1).flatten(0, 2) for x in batches]).cpu()
    pixels = pixels[:: 1 + len(pixels) // 20_000].double().nan_to_num()
    covariance = torch.cov(pixels.T, correction=0).view(channels, channels)
    values, vectors = torch.linalg.eigh(covariance / (float(covariance.diagonal().mean()) or 1.0))
    # A few examples miss directions that others will have, so every one keeps some weight.
    strength = (values.clamp_min(0) + _SHRINKAGE + channels / len(pixels) / 4).sqrt()
    return vectors * strength, vectors / strength


class _Fitter:
    """An error is cheap where the layer's real inputs are weak, or the model hardly feels it."""

    def __init__(self, site: Site, cache: str | os.PathLike[str] | None) -> None:
        self._site, self._cache = site, cache
        self._kernel = site.conv.weight.detach().cpu()
        outputs, self._undo_outputs = _weighting(site.gradients, len(self._kernel))
        inputs, self._undo_inputs = _weighting(site.inputs, self._kernel.shape[1])
        weighted = torch.einsum("oihw,op,ij->pjhw", self._kernel.double(), outputs, inputs)
        self._weighted = weighted.to(torch.promote_types(self._kernel.dtype, torch.float32))
        self._felt = outputs.T[..., None, None].float().to(site.conv.weight.device)
        self._sample = site.inputs[0][:16:2]
        self._expected: Tensor = site.conv(self._sample)

    def _layer(self, method: str, ratio: float, size: Pair) -> LeanConv:
        conv, weighted = self._site.conv, self._weighted
        work = 5 * ratio * weighted.numel() ** 2 / sum(weighted.shape)
        iterations = max(3, min(100, int(_CP_MACS / work))) if method == "cp" else 1
        tensors = list(decompose(weighted, method, ratio, "exact", iterations, self._cache).tensors)
        first, last = {"cp": (1, 0), "tucker": (2, 1), "tt": (0, 3)}[method]
        tensors[first] = self._undo_inputs.to(weighted) @ tensors[first]
        undo = self._undo_outputs.to(weighted)
        tensors[last] = tensors[last] @ undo.T if method == "tt" else undo @ tensors[last]
        factors = Factors(method, tensors)
        layer = LeanConv(factors, Geometry.of(conv), weighted.new_zeros(len(weighted)), size)
        layer.error = factors.error(self._kernel.to(weighted))
        return layer.to(conv.weight).eval()

    def candidate(self, method: str, ratio: float) -> Candidate:
        size = self._sample.shape[2], self._sample.shape[3]
        with torch.autocast("cpu", enabled=False):  # which would round the factors
            layer = self._layer(method, ratio, size)
        # The bias takes up the mean of what the factors miss.
        missed = (self._expected - layer(self._sample)).float()
        assert layer.bias is not None
        layer.bias.copy_(mean := missed.mean((0, 2, 3)))
        local = float(torch.conv2d(missed - mean[:, None, None], self._felt).norm())
        predicted = layer.cost(size) / dense_cost(self._kernel.shape, layer.geometry, size)
        return Candidate(self._site, layer, ratio, predicted, local)


def shortlist(
    trial: Trial,
    site: Site,
    methods: Sequence[str],
    ratios: Sequence[float],
    max_error: float,
    cache: str | os.PathLike[str] | None,
) -> list[Candidate]:
    """Those that should save, keep the limit, and are not beaten in both cost and error."""
    make = _Fitter(site, cache).candidate
    found: list[Candidate] = []
    site.reason = "no saving is predicted"
    for ratio in sorted(ratios, reverse=True):
        made = [make(method, ratio) for method in methods]
        fresh = [c for c in made if c.predicted < 1 - _LEAST_SAVING]
        fresh = [c for c in fresh if not any(_beats(other, c) for other in [*found, *fresh])]
        try:
            for candidate in fresh:
                candidate.error = trial.error({site: candidate.layer})
        except AttributeError as error:
            site.reason = f"the model reads its .{error.name}"
            return []
        found += [candidate for candidate in fresh if candidate.error <= max_error]
        if fresh and min(candidate.error for candidate in fresh) > max_error:
            site.reason = "its error alone is over the limit"
            break  # smaller ratios only lose more
    return [c for c in found if not any(_beats(other, c) for other in found)]


def _beats(one: Candidate, other: Candidate) -> bool:
    return one.predicted < other.predicted and one.local_error <= other.local_error
