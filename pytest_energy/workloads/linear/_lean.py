"""A factorized linear layer as two matrix products, or as one where that is cheaper."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from pytest_energy.workloads.linear._factors import Factors
from pytest_energy.workloads.linear._layers import FactorizedLinear

T = TypeVar("T")


class LeanLinear(FactorizedLinear):
    """Keeps its contracted factors between calls that need no gradient, until the factors change.

    SVD's factors are the two matrices already, and are run as they are.
    """

    def forward(self, input: Tensor) -> Tensor:  # named as in Linear, for a call by keyword
        self._check(input)
        if self.method == "svd":
            left, right = self.factors
            return linear(linear(input, right), left, self.bias)
        factors = self._factors()
        if not _reusable(factors.tensors):
            if factors.dense_pays(input.numel() // self.in_features):
                return linear(input, factors.weight(), self.bias)
            first, second = factors.matrices()
        elif factors.macs >= self.in_features * self.out_features:
            return linear(input, self._kept(factors, Factors.weight), self.bias)
        else:
            first, second = self._kept(factors, Factors.matrices)
        hidden = linear(input, first)
        if len(second) == self.out_features:
            return linear(hidden, second, self.bias)
        output = linear(hidden.reshape(-1, second.shape[1]), second)
        output = output.view(*input.shape[:-1], self.out_features)
        if self.bias is None:
            return output
        # In place on a view, autograd would copy the whole gradient.
        bias = self.bias.to(output.dtype)
        return output + bias if torch.is_grad_enabled() else output.add_(bias)

    @property
    def weight(self) -> Tensor:
        factors = self._factors()
        if _reusable(factors.tensors):
            return self._kept(factors, Factors.weight)
        return factors.weight()

    def _kept(self, factors: Factors, contract: Callable[[Factors], T]) -> T:
        """`contract(factors)`, from the last call if the factors are as they were then."""
        stamp = [(t.data_ptr(), t._version) for t in factors.tensors]
        if self._derived.get("stamp") != stamp:
            # Holding the storage keeps another tensor from being given the same address.
            self._derived = {"stamp": stamp, "held": [t.untyped_storage() for t in factors.tensors]}
        derived = self._derived
        if contract.__name__ not in derived:
            # A later call may be outside autocast and inference mode, and needs a plain tensor.
            exact = torch.autocast(factors.tensors[0].device.type, enabled=False)
            with torch.inference_mode(False), torch.no_grad(), exact:
                detached = [t.detach() for t in factors.tensors]
                derived[contract.__name__] = contract(Factors(self.method, detached, factors.shape))
        return cast("T", derived[contract.__name__])


def _reusable(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing has to see the factors being contracted, and a change to them would show."""
    if torch.compiler.is_compiling() or torch._C._is_tracing():
        return False
    recording = torch.is_grad_enabled()
    return all(
        type(t) is nn.Parameter
        and not (t.is_meta or t.is_inference() or (recording and t.requires_grad))
        for t in tensors
    )
