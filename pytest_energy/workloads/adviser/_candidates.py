"""The replacements of one layer that are worth measuring."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import nn

from pytest_energy.workloads.adviser._fitters import Cache, Fit, KernelFitter, SvdFitter
from pytest_energy.workloads.adviser._statistics import Statistics
from pytest_energy.workloads.adviser._table import Saving
from pytest_energy.workloads.adviser._trial import Site
from pytest_energy.workloads.int8._convert import int8_layer
from pytest_energy.workloads.int8._layers import has_kernels

_LEAST_SAVING = 0.05
_NARROWEST_GROUP = 4
"""A group with fewer outputs, as in a depthwise convolution, has no lower rank to speak of."""


@dataclass(eq=False)
class Candidate:
    """One replacement of one layer, with its error and its saving."""

    site: Site
    method: str
    ratio: float
    make: Callable[[], nn.Module]
    """Gives the layer in floats."""
    predicted: float
    """Its cost in floats, as a share of the dense layer's."""
    error: float
    """Of the model's output, as the layer's gradients predict it."""
    int8: bool = False
    saved: Saving | None = None

    @cached_property
    def in_floats(self) -> nn.Module:
        with torch.autocast("cpu", enabled=False):  # which would round the factors
            return self.make()

    @cached_property
    def layer(self) -> nn.Module:
        if self.int8:
            return int8_layer(self.in_floats, self.site.sample)
        return self.in_floats.requires_grad_(False)  # or each call would prepare for training

    @property
    def joules(self) -> float:
        return self.saved.joules if self.saved else 0.0

    def forget_layers(self) -> None:
        """Most candidates are never chosen, and together they are several times the model."""
        for name in ("in_floats", "layer"):
            vars(self).pop(name, None)


@dataclass(frozen=True)
class Search:
    """What to try on each layer. All but `max_error` are the arguments of `advise`."""

    methods: Sequence[str]
    ratios: Sequence[float]
    int8: bool
    cache: Cache
    max_error: float

    def shortlist(self, site: Site, statistics: Statistics) -> list[Candidate]:
        """Those that should save and keep the limit, and are not beaten in both cost and error."""
        site.reason, layer = "no saving is predicted", site.layer
        int8, groups = self.int8 and has_kernels(layer.weight), getattr(layer, "groups", 1)
        is_kernel = isinstance(layer, nn.Conv2d) and groups == 1
        found, svd = [], []
        with torch.autocast("cpu", enabled=False):
            if is_kernel:
                found = self._fitted(site, KernelFitter(site, statistics, self.cache).fit)
            if (int8 or not is_kernel) and len(layer.weight) >= _NARROWEST_GROUP * groups:
                svd = self._fitted(site, SvdFitter(site, statistics).fit, ["svd"])
            if int8:
                found += self._in_int8(site, statistics, svd)
        return found if is_kernel else [*svd, *found]

    def _fitted(
        self, site: Site, fit: Callable[[str, float], Fit], methods: Sequence[str] = ()
    ) -> list[Candidate]:
        found, beaten, methods = list[Candidate](), set[str](), methods or self.methods
        for ratio in sorted(self.ratios, reverse=True):
            fits = {method: fit(method, ratio) for method in methods}
            made = [Candidate(site, m, ratio, f.make, f.cost, f.error) for m, f in fits.items()]
            kept = [c for c in made if c.error <= self.max_error]  # smaller ratios only lose more
            if not kept:
                site.reason = "its error alone would be over the limit"
                break
            found += [c for c in kept if c.predicted < 1 - _LEAST_SAVING]
            # Decomposing is slow, so a method that loses twice in a row is given up.
            before, beaten = beaten, {c.method for c in kept if any(_beats(o, c) for o in kept)}
            methods = [c.method for c in kept if c.method not in before & beaten]
        return [c for c in found if not any(_beats(other, c) for other in found)]

    def _in_int8(
        self, site: Site, statistics: Statistics, factorized: Sequence[Candidate]
    ) -> Iterator[Candidate]:
        dense = Candidate(site, "dense", 1.0, lambda: site.layer, 1.0, 0.0)
        for plain in dense, *factorized:
            new = replace(plain, int8=True)
            rounding = site.rows(new.layer(site.sample) - new.in_floats(site.sample))
            new.error = math.hypot(plain.error, statistics.error_from(rounding))
            if new.error <= self.max_error:
                yield new


def _beats(one: Candidate, other: Candidate) -> bool:
    return one.predicted < other.predicted and one.error <= other.error
