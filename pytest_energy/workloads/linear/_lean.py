"""A factorized linear layer as two matrix products, or as one where that is cheaper."""

from collections.abc import Callable, Sequence
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from pytest_energy.workloads.factors._product import capturing, linear
from pytest_energy.workloads.factors._stamp import stamp
from pytest_energy.workloads.linear._factors import Factors
from pytest_energy.workloads.linear._layers import FactorizedLinear

T = TypeVar("T")


class LeanLinear(FactorizedLinear):
    """The lean engine's factorized linear layer.

    Keeps its contracted factors between calls that need no gradient, until the factors change.

    SVD's factors are the two matrices already, and are run as they are.
    """

    def forward(self, input: Tensor) -> Tensor:  # named as in Linear, for a call by keyword
        self._check(input)
        if self.method == "svd":
            left, right = self.factors
            return linear(linear(input, right), left, self.bias)
        factors = self._factors()
        if not _reusable(factors.tensors):
            if not torch.compiler.is_compiling():
                # An optimizer is about to change the factors, perhaps in rows that `stamp` skips.
                self._derived = {}
            rows = _rows_to_plan_for(input.numel() // self.in_features)
            if factors.dense_pays(rows):
                return linear(input, factors.weight(), self.bias)
            return self._products(input, factors.matrices_for_one_call(rows))
        if factors.macs >= self.in_features * self.out_features:
            return linear(input, self._kept_weight(factors), self.bias)
        return self._products(input, self._kept(factors, Factors.matrices))

    def _products(self, input: Tensor, matrices: Sequence[Tensor]) -> Tensor:
        """A matrix that is narrower than its input applies to each group of it."""
        output, takes_bias = input, len(matrices[-1]) == self.out_features
        for index, matrix in enumerate(matrices, 1):
            bias = self.bias if takes_bias and index == len(matrices) else None
            output = linear(output.reshape(-1, matrix.shape[1]), matrix, bias)
        output = output.view(*input.shape[:-1], self.out_features)
        if takes_bias or self.bias is None:
            return output
        # In place on a view, autograd would copy the whole gradient.
        bias = self.bias.to(output.dtype)
        return output + bias if torch.is_grad_enabled() else output.add_(bias)

    @property
    def weight(self) -> Tensor:
        factors = self._factors()
        return self._kept_weight(factors) if _reusable(factors.tensors) else factors.weight()

    def _kept_weight(self, factors: Factors) -> Tensor:
        """`weight` hands it out, so it is made again if someone has written to it."""
        weight = self._kept(factors, Factors.weight)
        now = stamp([weight], thorough=False)
        if self._derived.setdefault("weight's stamp", now) != now:
            self._derived = {}
            weight = self._kept(factors, Factors.weight)
            self._derived["weight's stamp"] = stamp([weight], thorough=False)
        return weight

    def _kept(self, factors: Factors, contract: Callable[[Factors], T]) -> T:
        """`contract(factors)`, from the last call if the factors are as they were then."""
        now = stamp(factors.tensors, thorough=False)
        if self._derived.get("stamp") != now:
            # Holding the storage keeps another tensor from being given the same address.
            self._derived = {"stamp": now, "held": [t.untyped_storage() for t in factors.tensors]}
        derived = self._derived
        if contract.__name__ not in derived:
            # A later call may be outside autocast and inference mode, and needs a plain tensor.
            exact = torch.autocast(factors.tensors[0].device.type, enabled=False)
            with torch.inference_mode(False), torch.no_grad(), exact:
                detached = [t.detach() for t in factors.tensors]
                derived[contract.__name__] = contract(Factors(self.method, detached, factors.shape))
        return cast("T", derived[contract.__name__])


def _rows_to_plan_for(rows: int) -> int:
    """An export with a dynamic batch has one graph for all sizes, so its plan cannot ask."""
    if not getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)():
        return rows
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return rows if has_static_value(rows) else 1


def _reusable(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing has to see the factors being contracted, and a change to them would show."""
    if capturing():
        return False
    recording = torch.is_grad_enabled()
    return all(
        type(t) is nn.Parameter
        and not (t.is_meta or t.is_inference() or (recording and t.requires_grad))
        for t in tensors
    )
