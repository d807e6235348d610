"""Convolution layers, dense and as TensorLy-Torch runs them."""

from typing import Any

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._geometry import Geometry
from pytest_energy.workloads.conv._state import adopt, from_tensorly, state_keys, to_tensorly
from pytest_energy.workloads.factors._backend import import_tltorch, torch_backend
from pytest_energy.workloads.factors._factors import Factors
from pytest_energy.workloads.factors._replicas import follows_rank_0


class ConvLayer(nn.Module):
    """A convolution, as `factorize` and `random_layer` return it. Call it as you would a `Conv2d`.

    `method` is "dense", "cp", "tucker" or "tt". `ranks` has one number for CP, four for Tucker
    (out, in, height, width), and three for TT, from the input side.
    """

    method = "dense"
    ranks: tuple[int, ...] = ()
    kept = 1.0
    """Entries of the factors, as a share of the kernel's."""
    error: float | None = None
    """Relative error of the kernel, where one was decomposed."""

    def __init__(self, geometry: Geometry) -> None:
        super().__init__()
        self.geometry = geometry

    def kernel(self) -> Tensor:
        """The dense kernel that this layer stands for, shaped (out, in, height, width)."""
        raise NotImplementedError

    def convolve(self, batch: Tensor) -> Tensor:
        """For subclasses: the output for a batch that already has any border that it needs."""
        raise NotImplementedError

    def forward(self, input: Tensor) -> Tensor:  # named as in Conv2d, for a call by keyword
        batch = input
        if self.geometry.border:
            batch = nn.functional.pad(batch, self.geometry.border, self.geometry.border_mode)
        return self.convolve(batch[None])[0] if batch.ndim == 3 else self.convolve(batch)

    def extra_repr(self) -> str:
        return f"{self.method}, ranks={self.ranks}, kept={self.kept:.3f}"


class Dense(ConvLayer):
    """An ordinary convolution, with the interface of the factorized ones."""

    def __init__(self, kernel: Tensor, geometry: Geometry) -> None:
        super().__init__(geometry)
        self.weight = nn.Parameter(kernel)

    def convolve(self, batch: Tensor) -> Tensor:
        moves = self.geometry
        return torch.conv2d(batch, self.weight, None, moves.stride, moves.padding, moves.dilation)

    def kernel(self) -> Tensor:
        return self.weight


@follows_rank_0
class TensorLyConv(ConvLayer):
    """A factorized convolution that TensorLy-Torch runs."""

    def __init__(self, factors: Factors, geometry: Geometry, bias: Tensor | None) -> None:
        super().__init__(geometry)
        self._build(factors, bias)

    @torch.inference_mode(False)  # a tensor made in that mode could never be trained
    def _build(self, factors: Factors, bias: Tensor | None) -> None:
        self.method, self.ranks, self.kept = factors.method, factors.ranks, factors.kept
        tltorch, geometry = import_tltorch(), self.geometry
        tensors = to_tensorly(self.method, factors.tensors)
        first, *rest = (nn.Parameter(tensor.detach().clone()) for tensor in tensors)
        with torch_backend():
            if self.method == "cp":
                weight = tltorch.CPTensor(first, rest)
            elif self.method == "tucker":
                weight = tltorch.TuckerTensor(first, rest)
            else:
                weight = tltorch.TTTensor([first, *rest])
            self.conv: Any = tltorch.FactorizedConv.from_factorization(
                weight,
                # "reconstructed", which from_conv defaults to, saves no operation.
                implementation="factorized",
                stride=geometry.stride,
                padding=geometry.padding,
                dilation=geometry.dilation,
                bias=None if bias is None else bias.detach().to(first).clone(),
            )

    def convolve(self, batch: Tensor) -> Tensor:
        if not len(batch):  # which TensorLy-Torch cannot reshape
            moves, bias = self.geometry, self.conv.bias
            return torch.conv2d(
                batch, self.kernel(), bias, moves.stride, moves.padding, moves.dilation
            )
        with torch_backend():
            output: Tensor = self.conv(batch)
        return output

    def tensors(self) -> list[Tensor]:
        """The factors, in the order and the shapes of `factor_shapes`."""
        weight = self.conv.weight
        lead = (
            [] if self.method == "tt" else [weight.weights if self.method == "cp" else weight.core]
        )
        return from_tensorly(self.method, [*lead, *weight.factors])

    def kernel(self) -> Tensor:
        return Factors(self.method, self.tensors()).kernel()

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *arguments: Any
    ) -> None:
        """Ranks follow from the kernel that was decomposed, so the saved ones are taken over."""
        own = Factors(self.method, self.tensors())
        saved = adopt(state_dict, prefix, "tltorch", own)
        if saved and saved.ranks != own.ranks:
            old, blank = self.conv, [own.tensors[0].new_zeros(t.shape) for t in saved.tensors]
            self._build(Factors(self.method, blank), old.bias)
            self.conv.train(old.training).bias = old.bias
            for new, was in zip(self.conv.parameters(), old.parameters(), strict=True):
                new.requires_grad_(was.requires_grad)
        if any(prefix + key in state_dict for key in state_keys("tltorch", self.method)[:-1]):
            self.error = None
        super()._load_from_state_dict(state_dict, prefix, *arguments)
