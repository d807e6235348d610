"""What each layer's real inputs are like, and which of its outputs the model feels.

An error in a weight costs nothing along a direction that no input takes, or that the model's
output does not depend on. Two matrices for each layer tell the directions apart: the covariance
of its inputs, and that of the gradients at its output.
"""

import contextlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from pytest_energy.workloads.adviser._outputs import floats, norm, tensors_in
from pytest_energy.workloads.adviser._trial import Site, Trial

_MIXES_OF_ONE_BATCH = 4
_MOST_ROWS = 8192
_SHRINKAGE = 0.05


class Moments:
    """Sums over vectors, from which their mean and covariance follow."""

    def __init__(self, size: int) -> None:
        self.products = torch.zeros(size, size, dtype=torch.float32, device="cpu")
        self.sums = torch.zeros(size, dtype=torch.float32, device="cpu")
        self.weight, self.count = 0.0, 0

    def add(self, rows: Tensor, weights: Tensor) -> None:
        counted = weights.nonzero()[:, 0]
        # Taking every nth row would keep meeting the same column of an image.
        order = torch.randperm(
            len(counted), generator=torch.Generator().manual_seed(0), device="cpu"
        )
        taken = counted[order[:_MOST_ROWS].to(counted.device)]
        weights = weights[taken].float() * len(counted) / max(1, len(taken))
        rows = rows[taken].float().nan_to_num()
        self.products += ((rows.T * weights) @ rows).cpu()
        self.sums += (weights @ rows).cpu()
        self.weight, self.count = self.weight + float(weights.sum()), self.count + len(taken)

    @property
    def mean(self) -> Tensor:
        return self.sums / (self.weight or 1.0)

    def root(self, centred: bool) -> Tensor:
        """A lower triangle L whose L Lᵀ is the covariance, or else the plain sum of products."""
        matrix = self.products.clone()
        if centred:
            matrix = matrix / (self.weight or 1.0) - torch.outer(self.mean, self.mean)
        # A few examples miss directions that others will have, so every one keeps some weight.
        share = _SHRINKAGE + len(matrix) / max(1, self.count) / 4
        ridge = share * (float(matrix.diagonal().mean().abs()) or 1e-20)
        while True:
            matrix.diagonal().add_(ridge)
            triangle: Tensor
            triangle, failed = torch.linalg.cholesky_ex(matrix)
            if not failed:
                return triangle
            ridge *= 10


class Statistics:
    """What the data showed of one layer.

    `felt` is scaled so that it turns a layer's error into the model's.
    """

    def __init__(self, site: Site) -> None:
        outputs, inputs = site.layer.weight.shape[:2]
        self._site, self.inputs, self.felt = site, Moments(inputs), Moments(outputs)

    def _rows(self, x: Tensor, rows: slice) -> Tensor:
        x = self._site.batched(x.detach())[rows]
        return (x if isinstance(self._site.layer, nn.Linear) else x.movedim(1, -1)).flatten(0, -2)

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
        self.felt.products.diagonal().add_(1 / (size or 1.0))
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
                    outputs = floats(tensors_in(trial.run(trial.model, batch)))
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
