"""What each layer's real inputs are like, and which of its outputs the model feels.

An error in a weight costs nothing along a direction that no input takes, or that the model's
output does not depend on. Two matrices for each layer tell the directions apart: the covariance
of its inputs, and that of the gradients at its output.
"""

import contextlib
import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor, nn

from pytest_energy.workloads.adviser._moments import Moments, Root
from pytest_energy.workloads.adviser._outputs import floats, norm
from pytest_energy.workloads.adviser._trial import Site, Trial

_MIXES_OF_ONE_BATCH = 4
_ALWAYS_WHOLE, _NEVER_WHOLE = 2048, 8192


class Statistics:
    """What the data showed of one layer.

    `felt` is scaled so that it turns a layer's error into the model's.
    """

    def __init__(self, site: Site) -> None:
        weight, self._site = site.layer.weight, site
        # A side that is far the wider, as a vocabulary is, would have a matrix to dwarf the layer.
        widest = min(max(2 * weight.numel() ** 0.5, _ALWAYS_WHOLE), _NEVER_WHOLE)
        sizes = weight.shape[1] * getattr(site.layer, "groups", 1), len(weight)
        self.inputs, self.felt = (Moments(size, size <= widest) for size in sizes)

    @cached_property
    def felt_root(self) -> Root:
        return self.felt.root(centred=False)

    def error_from(self, missed: Tensor) -> float:
        """The model's, if the layer's output is off by rows like these."""
        felt = self.felt_root.weigh(missed.cpu().float(), 1)
        return float(felt.norm()) / math.sqrt(len(felt))

    def _rows(self, x: Tensor, rows: slice) -> Tensor:
        return self._site.rows(self._site.batched(x.detach())[rows])

    def add(self, x: Tensor, gradients: Sequence[Tensor], rows: slice) -> None:
        given, felt = self._rows(x, rows), [self._rows(g, rows).float() for g in gradients]
        weights = torch.ones(len(given), device=given.device)
        if felt and isinstance(self._site.layer, nn.Linear):
            # Padding, and tokens that the output does not depend on, then count for nothing.
            weights = torch.stack([each.norm(dim=1) for each in felt]).mean(0).nan_to_num()
        self.inputs.add(given, weights)
        for each in felt:
            self.felt.add(each, each.any(1) / len(felt))

    def add_without_gradients(self, x: Tensor) -> None:
        """All of the layer's outputs count the same, beside their own size."""
        y = self._site.layer(x.to(self._site.layer.weight))
        size = float(y.float().square().mean()) * len(self.felt.sums)
        self.felt.squares.add_(1 / (size or 1.0))
        self.felt.count += y.numel()


def gather(trial: Trial) -> dict[Site, Statistics]:
    """One pass forward and back over the batches that are for fitting."""
    found = {site: Statistics(site) for site in trial.eligible}
    by_layer = {site.layer: statistics for site, statistics in found.items()}
    rows, mixes = (slice(None), 1) if trial.fitting else (slice(0, None, 2), _MIXES_OF_ONE_BATCH)
    generator, size = torch.Generator().manual_seed(0), 0.0
    calls: list[tuple[Statistics, Tensor, Tensor]] = []

    def probe(
        layer: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor
    ) -> Tensor:
        (x,) = *args, *kwargs.values()
        if not output.numel():
            return output
        zeros = torch.zeros_like(output, requires_grad=True)
        calls.append((by_layer[layer], x.detach().clone(), zeros))
        return output + zeros

    for batch in (trial.fitting or [trial.example]) if found else ():
        with contextlib.ExitStack() as hooks:
            for layer in by_layer:
                hooks.enter_context(layer.register_forward_hook(probe, with_kwargs=True))
            gradients: list[Sequence[Tensor]] = []
            try:
                with torch.enable_grad():
                    outputs = floats(trial.outputs(trial.model, batch))
                    probes = [zeros for _, _, zeros in calls]
                    gradients = [_of_a_mix(outputs, probes, generator) for _ in range(mixes)]
                size += norm([output[rows] for output in outputs]) ** 2
            except RuntimeError:  # integer outputs, or a model that cannot be differentiated
                calls.clear()
                trial.run(trial.model, batch)
                size += 1
        with torch.autocast("cpu", enabled=False):
            for index, (statistics, x, _) in enumerate(calls):
                statistics.add(x, [mix[index] for mix in gradients], rows)
                if not gradients:
                    statistics.add_without_gradients(x)
        calls.clear()
    for statistics in found.values():
        statistics.felt.products /= size or 1.0
    return found


def _of_a_mix(
    outputs: Sequence[Tensor], probes: Sequence[Tensor], generator: torch.Generator
) -> Sequence[Tensor]:
    """The gradients of a random mix of the outputs, whose squares add up to those of them all."""
    signs = [torch.randint(2, y.shape, generator=generator, device="cpu") * 2 - 1 for y in outputs]
    mix = torch.stack([(y * sign.to(y)).sum() for y, sign in zip(outputs, signs, strict=True)])
    return torch.autograd.grad(mix.sum(), probes, retain_graph=True, materialize_grads=True)
