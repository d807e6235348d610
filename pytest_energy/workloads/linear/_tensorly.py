"""A factorized linear layer as TensorLy-Torch runs it."""

from typing import Any

import torch
from torch import Tensor

from pytest_energy.workloads.conv._backend import import_tltorch, torch_backend
from pytest_energy.workloads.linear._factors import Factors
from pytest_energy.workloads.linear._layers import FactorizedLinear


class TensorLyLinear(FactorizedLinear):
    """Runs a `tltorch.FactorizedLinear` that shares this layer's parameters."""

    def __init__(self, factors: Factors, bias: Tensor | None) -> None:
        super().__init__(factors, bias)
        self._module()

    def _module(self) -> Any:
        """Made again when the parameters have been moved, loaded or replaced."""
        stamp = [id(tensor) for tensor in (*self.factors, self.bias)]
        if self._derived.get("stamp") != stamp:
            self._derived = {"stamp": stamp, "module": _wrap(self._factors(), self.bias)}
        return self._derived["module"]

    def forward(self, input: Tensor) -> Tensor:
        self._check(input)
        module, factors = self._module(), self._factors()
        if self.method == "tucker":
            module.weight.core = factors.tensors[0].unsqueeze(_spare_mode(factors))
        rows = input.numel() // self.in_features
        module.implementation = implementation(factors, rows)
        with torch_backend():
            output: Tensor = module(input)
        return output


def implementation(factors: Factors, rows: int) -> str:
    """The quicker of TensorLy-Torch's two ways to run that many rows."""
    # "factorized" is one einsum. Without opt_einsum to order it, torch goes from left to right,
    # which for CP and Tucker starts with an outer product of the input, gigabytes large.
    ordered = torch.backends.opt_einsum.is_available() and torch.backends.opt_einsum.enabled
    if not rows or not (ordered or factors.method == "tt"):
        return "reconstructed"
    return "reconstructed" if factors.dense_pays(rows) else "factorized"


def _spare_mode(factors: Factors) -> int:
    """TensorLy-Torch's Tucker needs two modes on each side, so the whole one gains one of size 1."""
    return 2 if factors.folds_output else 0


def _wrap(factors: Factors, bias: Tensor | None) -> Any:
    tltorch = import_tltorch()
    kinds = tltorch.factorized_tensors
    tensors, modes, ranks = list(factors.tensors), factors.modes, factors.ranks
    cut = 2 if factors.folds_output else 1
    outs, ins = modes[:cut], modes[cut:]
    with torch_backend():
        if factors.method == "cp":
            # The factors carry each term's size, so its weight stays 1 and is not trained.
            with torch.inference_mode(False):
                ones = tensors[0].new_ones(ranks)
            weight = kinds.CPTensorized(ones, tensors, (outs, ins), ranks[0])
        elif factors.method == "tucker":
            spare = _spare_mode(factors)
            core, rest = tensors[0].unsqueeze(spare), tensors[1:]
            with torch.inference_mode(False):
                rest.insert(spare, core.new_ones(1, 1))
            outs, ins = (1, *outs)[-2:], (1, *ins)[-2:]
            weight = kinds.TuckerTensorized(core, rest, (outs, ins), tuple(core.shape))
        else:
            ins = (*ins, 1)
            weight = kinds.BlockTT(tensors, (outs, ins), (1, ranks[0], 1))
        module = tltorch.FactorizedLinear(ins, outs, bias=False, factorization=weight)
    del module.bias
    module.bias = bias
    return module
