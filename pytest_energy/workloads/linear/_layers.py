"""What every linear layer has, and what the two engines share."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from pytest_energy.workloads.factors._replicas import follows_rank_0
from pytest_energy.workloads.linear._factors import Factors


class LinearLayer(nn.Module):
    """A linear layer, as `factorize` and `random_linear` return it. Use it as you would a `Linear`.

    `method` is "dense", "cp", "tucker", "tt" or "svd". `weight` is the dense matrix that the layer
    stands for. In a factorized layer it is computed, so edit `factors` to change it.

    Example:
        >>> from pytest_energy.workloads.linear import factorize
        >>> layer = factorize(nn.Linear(96, 192), "svd", 0.25)
        >>> layer.ranks, layer.kept, tuple(layer.weight.shape)
        ((16,), 0.25, (192, 96))
    """

    method = "dense"
    error: float | None = None
    """Relative error of the weight when it was decomposed. Loading a state clears it."""
    bias: Tensor | None

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features

    @property
    def ranks(self) -> tuple[int, ...]:
        """Three for Tucker, from the output side, and one for CP, TT and SVD."""
        return ()

    @property
    def kept(self) -> float:
        """Entries of the factors, as a share of the weight's."""
        return sum(t.numel() for t in self.tensors()) / (self.in_features * self.out_features)

    def tensors(self) -> list[Tensor]:
        """The parameters that make up the weight, in the same order in both engines."""
        raise NotImplementedError

    def extra_repr(self) -> str:
        sizes = f"{self.in_features}, {self.out_features}"
        return f"{sizes}, {self.method}, ranks={self.ranks}, kept={self.kept:.3f}"


class DenseLinear(LinearLayer):
    """An ordinary linear layer, with the interface of the factorized ones."""

    def __init__(self, weight: Tensor) -> None:
        super().__init__(weight.shape[1], len(weight))
        self.weight = nn.Parameter(weight)
        self.register_parameter("bias", None)

    def tensors(self) -> list[Tensor]:
        return [self.weight]

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.linear(input, self.weight)


@follows_rank_0
class FactorizedLinear(LinearLayer):
    """The state of both engines: `factors` and `bias`. So each loads what the other saved."""

    def __init__(self, factors: Factors, bias: Tensor | None) -> None:
        super().__init__(factors.shape[1], factors.shape[0])
        self.method = factors.method
        with torch.inference_mode(False):  # a tensor made in that mode could never be trained
            self.factors = nn.ParameterList(_parameter(t) for t in factors.tensors)
            own = None if bias is None else _parameter(bias.to(factors.tensors[0]))
        self.register_parameter("bias", own)
        self._derived: dict[str, Any] = {}
        """What an engine has made from the factors. It is never saved or copied."""

    def tensors(self) -> list[Tensor]:
        return list(self.factors)

    def _factors(self) -> Factors:
        return Factors(self.method, self.tensors(), (self.out_features, self.in_features))

    @property
    def ranks(self) -> tuple[int, ...]:
        return self._factors().ranks

    @property
    def weight(self) -> Tensor:
        return self._factors().weight()

    def _check(self, input: Tensor) -> None:
        if input.ndim == 0 or input.shape[-1] != self.in_features:
            raise ValueError(f"expected {self.in_features} features, not {tuple(input.shape)}")

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_derived": {}}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        self._derived = {}
        return super()._apply(fn, recurse)  # type: ignore[no-untyped-call]

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *arguments: Any
    ) -> None:
        """Ranks follow from the weight that was decomposed, so the saved ones are taken over."""
        keys = (f"{prefix}factors.{index}" for index in range(len(self.factors)))
        saved = [state_dict[key] for key in keys if key in state_dict]
        if Factors(self.method, saved, (self.out_features, self.in_features)).fit():
            for own, tensor in zip(self.factors, saved, strict=True):
                if own.shape != tensor.shape:
                    with torch.inference_mode(False):
                        own.data, own.grad = own.new_zeros(tensor.shape), None
        if saved:
            self.error, self._derived = None, {}
        super()._load_from_state_dict(state_dict, prefix, *arguments)


def _parameter(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach().clone(memory_format=torch.contiguous_format))
