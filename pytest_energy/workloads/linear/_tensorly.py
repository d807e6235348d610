"""A factorized linear layer as TensorLy-Torch runs it."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pytest_energy.workloads.factors._backend import import_tltorch, torch_backend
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
        reorder = self.method != "tt" and module.implementation == "factorized"
        order = _InputFirst(len(module.out_tensorized_features)) if reorder else nullcontext()
        with torch_backend(), order:
            output: Tensor = module(input)
        return output


def implementation(factors: Factors, rows: int) -> str:
    """The quicker of TensorLy-Torch's two ways to run that many rows."""
    if not rows:
        return "reconstructed"  # the other cannot take an empty batch
    if factors.method == "cp" and factors.folds_output:
        return "factorized"  # to rebuild this weight, it would store a matrix for every rank
    return "reconstructed" if factors.dense_pays(rows) else "factorized"


class _InputFirst(TorchFunctionMode):
    """Puts the operands of TensorLy-Torch's einsum for CP and Tucker in a good order.

    It lists the input, the core, the output's factors and the input's, and counts on opt_einsum to
    reorder them. Where that is not installed torch goes from left to right, and starts with an
    outer product that is gigabytes large. Nobody should be compared with that.
    """

    def __init__(self, output_modes: int) -> None:
        super().__init__()
        self._cut = 2 + output_modes

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not torch.einsum:
            return func(*args, **(kwargs or {}))
        equation, *operands = args
        inputs, output = equation.split("->")
        terms = inputs.split(",")
        order = [0, *reversed(range(self._cut, len(terms))), *range(1, self._cut)]
        equation = ",".join(terms[index] for index in order) + "->" + output
        return func(equation, *(operands[index] for index in order))


def _spare_mode(factors: Factors) -> int:
    """Where Tucker gains a mode of size 1, since TensorLy-Torch needs as many on each side."""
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
