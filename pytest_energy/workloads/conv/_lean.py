"""A factorized convolution that is contracted ahead of time, and again when it has changed."""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._chain import Chain, traced
from pytest_energy.workloads.conv._direct import framed, run_factors
from pytest_energy.workloads.conv._geometry import Geometry, Pair, pair
from pytest_energy.workloads.conv._layers import ConvLayer
from pytest_energy.workloads.conv._plan import aligned, best_plan, off_the_record, work
from pytest_energy.workloads.conv._state import adopt, state_keys
from pytest_energy.workloads.conv._tuning import LEAST_COST, Tuner, may_tune
from pytest_energy.workloads.factors._factors import Factors
from pytest_energy.workloads.factors._product import capturing
from pytest_energy.workloads.factors._replicas import follows_rank_0
from pytest_energy.workloads.factors._stamp import Stamp, stamp

_TYPICAL_SIZES = ((14, 14), (4, 4))
"""On a small input most taps meet padding, which can make another plan the cheapest."""


@follows_rank_0
class LeanConv(ConvLayer):
    """A convolution whose state is its factors and its bias.

    While the factors need gradients, each call works from them. Otherwise it runs a chain that
    was contracted from them, and that is contracted again once they have changed.

    Args:
        input_size: The height and width to plan for. Any other size still runs.
        tune: Whether the first large call on a CPU may time a few plans, and keep the fastest.
    """

    # Layers that were pickled without these attributes get them from the class.
    tune = True
    _trained = False
    _tuner: Tuner | None = None
    _stamp: Stamp | None = None
    """Of the factors that `plans` were contracted from."""
    _contracted: tuple[Tensor, ...] = ()
    """Those factors themselves, since a compiler cannot take their stamp."""

    def __init__(
        self,
        factors: Factors,
        geometry: Geometry,
        bias: Tensor | None,
        input_size: Pair | None = None,
        tune: bool = True,
    ) -> None:
        super().__init__(geometry)
        self.method, self.tune = factors.method, tune
        self._sizes = (input_size,) if input_size else _TYPICAL_SIZES
        with torch.inference_mode(False):
            self.factors = nn.ParameterList(t.detach().clone() for t in factors.tensors)
            own = None if bias is None else bias.detach().to(factors.tensors[0]).clone()
            self.bias = None if own is None else nn.Parameter(own)
        self._contract()
        self.register_load_state_dict_post_hook(_after_loading)  # type: ignore[no-untyped-call]

    def tensors(self) -> list[Tensor]:
        """The factors, in the order and the shapes of `factor_shapes`."""
        return list(self.factors)

    def _factors(self) -> Factors:
        return Factors(self.method, self.tensors())

    def kernel(self) -> Tensor:
        return self._factors().kernel()

    def macs(self, input_size: int | Pair) -> float:
        """Of its plan for one image, without those that would meet padding."""
        return work(self._chain(pair(input_size)).steps, self.geometry, pair(input_size))[0]

    def cost(self, input_size: Pair) -> float:
        """What the cost model expects of one image, in MACs of a matrix product."""
        return work(self._chain(input_size).steps, self.geometry, input_size)[1]

    def _tuner_for(self, batch: Tensor) -> Tuner | None:
        """Its tuner, if this call may leave the plan that the model of cost chose."""
        if not (self.tune and may_tune(batch) and batch.dtype == self.factors[0].dtype):
            return None
        if (size := (batch.shape[2], batch.shape[3])) not in self._costs:
            self._costs[size] = self.cost(size)
        if len(batch) * self._costs[size] < LEAST_COST:
            return None
        self._tuner = self._tuner or Tuner()
        return self._tuner

    def _chain(self, size: Pair) -> Chain:
        chains = cast("list[Chain]", list(self.plans))
        if len(chains) == 1 or torch.compiler.is_compiling():
            return chains[0]
        if size not in self._chosen:
            costs = [work(chain.steps, self.geometry, size)[1] for chain in chains]
            self._chosen[size] = costs.index(min(costs))
        return chains[self._chosen[size]]

    def _plannable(self) -> Factors:
        """On the CPU, so that a GPU's TF32 does not round the weights for good."""
        wide = torch.promote_types(self.factors[0].dtype, torch.float32)
        return aligned(Factors(self.method, [t.detach().to("cpu", wide) for t in self.factors]))

    def _contract(self) -> None:
        like, factors = self.factors[0], self._factors()
        self.ranks, self.kept, self._shape = factors.ranks, factors.kept, factors.shape
        self.out_channels, self.in_channels = self._shape[:2]
        self.kernel_size = self._shape[2], self._shape[3]
        with off_the_record():
            factors = self._plannable()
            plans = [best_plan(factors, self.geometry, size) for size in self._sizes]
            chains = [Chain(p, self.geometry) for i, p in enumerate(plans) if p not in plans[:i]]
            self.plans = nn.ModuleList(chains).to(like.device, like.dtype).train(self.training)
        self._chosen: dict[Pair, int] = {}
        self._costs: dict[Pair, float] = {}
        if self._tuner:
            self._tuner.runners.clear()
        self._stamp, self._contracted = self._stamp_of(self.tensors()), tuple(self.factors)

    def _in_training(self, tensors: list[Tensor]) -> bool:
        """Whether an optimizer may be at work on the factors."""
        return self._trained and any(tensor.requires_grad for tensor in tensors)

    def _stamp_of(self, tensors: list[Tensor]) -> Stamp:
        return stamp(tensors, thorough=self._in_training(tensors))

    def _refresh(self, tensors: list[Tensor]) -> None:
        if _are_own(tensors) and self._stamp != self._stamp_of(tensors):
            self._contract()

    def train(self, mode: bool = True) -> "LeanConv":
        """A compiler cannot look for edits of the factors, so `eval()` does that beforehand."""
        if not (mode or capturing()):
            self._refresh(self.tensors())
        return super().train(mode)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        before, dtype = self.tensors(), self.factors[0].dtype
        fresh = _are_own(before) and self._stamp == self._stamp_of(before)
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        if _are_own(after := self.tensors()):
            if fresh and after[0].dtype == dtype:
                self._stamp = self._stamp_of(after)  # the chains have moved with the factors
            else:
                self._contract()
        return self

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *arguments: Any
    ) -> None:
        """Ranks follow from the kernel that was decomposed, so the saved ones are taken over."""
        if saved := adopt(state_dict, prefix, "lean", self._factors()):
            for index, (own, new) in enumerate(zip(self.tensors(), saved.tensors, strict=True)):
                if own.shape != new.shape:
                    with torch.inference_mode(False):
                        blank = own.new_zeros(new.shape)
                    self.factors[index] = nn.Parameter(blank, own.requires_grad)
                    self._tuner = None  # other ranks have other plans
        if any(prefix + key in state_dict for key in state_keys("lean", self.method)[:-1]):
            self.error = None
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def _ready_chain(self, size: Pair) -> Chain | None:
        """The chain for this call, or None if it has to work from the factors."""
        tensors = self.tensors()
        if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            self._trained, self._stamp = True, None
            return None
        if capturing():
            # An export stands tensors of its own in for the same values.
            lent = torch.compiler.is_dynamo_compiling() and any(
                now is not then for now, then in zip(tensors, self._contracted, strict=False)
            )
            return None if self._trained or lent else self._chain(size)
        # Only their values show a fused optimizer's step, and reading those would stall a GPU.
        if not _are_own(tensors) or (self._in_training(tensors) and not tensors[0].is_cpu):
            return None
        self._refresh(tensors)
        return self._chain(size)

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
        read = batch[:, :, reads[0], reads[1]]
        if not read.numel():
            # Sums of nothing: zeros that `backward` can still follow to the input and the factors.
            zero = torch.stack([t.flatten()[:0].sum() for t in (read, *self.tensors())]).sum()
            output = zero if self.bias is None else zero + self.bias[:, None, None]
            return output.expand(len(batch), self.out_channels, *size).clone(memory_format=layout)
        input_size = batch.shape[2], batch.shape[3]
        chain = self._ready_chain(input_size)
        recorded = torch.is_grad_enabled() and (
            batch.requires_grad or (self.bias is not None and self.bias.requires_grad)
        )
        if chain is not None and batch.is_cpu and not (recorded or traced()):
            shape = len(batch), self.out_channels, *size
            output = torch.empty(shape, dtype=batch.dtype, device="cpu", memory_format=layout)
            call = read, self.bias, output, frame
            if tuner := self._tuner_for(batch):
                tuner.write(chain, self._plannable, self.geometry, call)
            else:
                chain.write(*call)
            return output
        if chain is None:
            given = self.geometry, read, self.bias, input_size, frame, layout
            output = run_factors(self._factors(), *given)
        elif frame:
            inner = chain.forward(read, None).contiguous(memory_format=layout)
            output = framed(inner, self.bias, size, frame)
        else:
            output = chain.forward(read, self.bias)
        return output.contiguous(memory_format=layout)


def _are_own(tensors: list[Tensor]) -> bool:
    """Whether they have values and last: `DataParallel` and `torch.func` lend a layer others."""
    return all(type(tensor) is nn.Parameter and not tensor.is_meta for tensor in tensors)


def _after_loading(layer: LeanConv, keys: object) -> None:
    """Only now are the factors final: a state may lack some, or bring its own device and dtype."""
    if not any(factor.is_meta for factor in layer.factors):
        layer._contract()
