"""A factorized convolution for inference, contracted ahead of time."""

from collections.abc import Callable, Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._chain import Chain, framed, traced
from pytest_energy.workloads.conv._factors import Factors
from pytest_energy.workloads.conv._geometry import Geometry, Pair, pair
from pytest_energy.workloads.conv._layers import ConvLayer
from pytest_energy.workloads.conv._plan import best_plan, padded, work

_TYPICAL_SIZES = ((14, 14), (4, 4))
"""On a small input most taps meet padding, which can make another plan the cheapest."""


class LeanConv(ConvLayer):
    """Its state is the factors. They are contracted again on loading, not on editing."""

    def __init__(
        self,
        factors: Factors,
        geometry: Geometry,
        bias: Tensor | None,
        input_size: Pair | None = None,
    ) -> None:
        super().__init__(geometry)
        self.method = factors.method
        self._sizes = (input_size,) if input_size else _TYPICAL_SIZES
        self.factors = nn.ParameterList(nn.Parameter(t.clone(), False) for t in factors.tensors)
        own = None if bias is None else bias.detach().to(factors.tensors[0]).clone()
        self.bias = None if own is None else nn.Parameter(own, requires_grad=False)
        self._contract()
        self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]

    def _factors(self) -> Factors:
        return Factors(self.method, list(self.factors))

    def kernel(self) -> Tensor:
        return self._factors().kernel()

    def macs(self, input_size: int | Pair) -> float:
        """Of its plan for one image, without those that would meet padding."""
        return work(self._chain(pair(input_size)).steps, self.geometry, pair(input_size))[0]

    def cost(self, input_size: Pair) -> float:
        return work(self._chain(input_size).steps, self.geometry, input_size)[1]

    def _chain(self, size: Pair) -> Chain:
        chains = cast("list[Chain]", list(self.plans))
        if len(chains) == 1 or torch.compiler.is_compiling():
            return chains[0]
        if size not in self._chosen:
            costs = [work(chain.steps, self.geometry, size)[1] for chain in chains]
            self._chosen[size] = costs.index(min(costs))
        return chains[self._chosen[size]]

    @torch.no_grad()
    def _contract(self) -> None:
        like, factors = self.factors[0], self._factors()
        self.ranks, self.kept, self._shape = factors.ranks, factors.kept, factors.shape
        self.out_channels, self.in_channels = self._shape[:2]
        self.kernel_size = self._shape[2], self._shape[3]
        # On the CPU, so that a GPU's TF32 does not round the weights for good.
        tensors = [
            t.to("cpu", torch.promote_types(t.dtype, torch.float32)) for t in factors.tensors
        ]
        if self.method == "tucker":
            more = padded(self.ranks[0]) - self.ranks[0]  # so that summed groups stay aligned
            tensors[0] = nn.functional.pad(tensors[0], (0, 0, 0, 0, 0, 0, 0, more))
            tensors[1] = nn.functional.pad(tensors[1], (0, more))
        with torch.autocast("cpu", enabled=False):
            plans = [
                best_plan(Factors(self.method, tensors), self.geometry, s) for s in self._sizes
            ]
            chains = [Chain(p, self.geometry) for i, p in enumerate(plans) if p not in plans[:i]]
        self.plans = nn.ModuleList(chains).to(like.device, like.dtype)
        self._chosen: dict[Pair, int] = {}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        dtype = self.factors[0].dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if self.factors[0].dtype != dtype:
            self._contract()
        return self

    def _load_from_state_dict(
        self, state_dict: Mapping[str, Any], prefix: str, *arguments: Any
    ) -> None:
        """Ranks follow from the kernel that was decomposed, so the saved ones are taken over."""
        saved = [state_dict.get(f"{prefix}factors.{index}") for index in range(len(self.factors))]
        tensors = [
            t
            for t, own in zip(saved, self.factors, strict=True)
            if t is not None and t.ndim == own.ndim
        ]
        if len(tensors) == len(saved) and Factors(self.method, tensors).shape == self._shape:
            for own, tensor in zip(self.factors, tensors, strict=True):
                own.data = own.new_zeros(tensor.shape)
        if any(tensor is not None for tensor in saved):
            self.error = None
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def convolve(self, batch: Tensor) -> Tensor:
        """The output has the layout of the input, so that a `view` further on keeps working."""
        if batch.ndim != 4 or batch.shape[1] != self.in_channels:
            raise ValueError(
                f"expected images of {self.in_channels} channels, not {tuple(batch.shape)}"
            )
        size = self.geometry.output_size((batch.shape[2], batch.shape[3]), self.kernel_size)
        last = batch.stride(1) == 1 and not batch.is_contiguous()
        layout = torch.channels_last if last else torch.contiguous_format
        # On an axis with one tap, a stride is a slice, and padding only adds a frame of the bias.
        reads, writes = zip(
            *(self.geometry.flat_axis(i, batch.shape[2 + i], self.kernel_size[i]) for i in (0, 1)),
            strict=True,
        )
        frame = None if writes == (slice(None), slice(None)) else writes
        chain = self._chain((batch.shape[2], batch.shape[3]))
        batch = batch[:, :, reads[0], reads[1]]
        if batch.numel() and (traced() or not batch.is_cpu):
            output = chain.forward(batch, self.bias)
            output = framed(output, self.bias, size, frame) if frame else output
            return output.contiguous(memory_format=layout)
        shape = len(batch), self.out_channels, *size
        output = torch.empty(shape, dtype=batch.dtype, device=batch.device, memory_format=layout)
        if batch.numel():
            chain.write(batch, self.bias, output, frame)
        else:
            output[:] = 0 if self.bias is None else self.bias[:, None, None]
        return output


def _after_loading(layer: LeanConv, keys: object) -> None:
    """Only now are the factors final: a state may lack some, or bring its own device and dtype."""
    if not any(factor.is_meta for factor in layer.factors):
        layer._contract()
