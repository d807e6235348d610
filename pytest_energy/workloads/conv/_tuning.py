"""Choosing how to run a layer by trying it, where the model of cost cannot tell.

The model knows shapes, but not which kernels a library has for them on this processor.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import torch
from torch import Tensor

from pytest_energy.runtime.clock import Clock
from pytest_energy.workloads.conv._chain import Chain, Frame, chunks
from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._plan import Step, every_plan, off_the_record, work
from pytest_energy.workloads.conv._winograd import WinogradStage, saving
from pytest_energy.workloads.factors._factors import Factors

LEAST_COST = 2**25
"""Of a call that is worth a trial, and long enough to time: about a millisecond."""
_TRIAL_PIXELS = 4096
_MOST_TRIALS = 8
"""For one layer, so that inputs of ever new sizes do not keep it trying."""
_CLOSE = 1.25
"""A plan is tried if the model has it cost at most that many times the best."""
_CLEAR_WIN = 0.9


class Runner(Protocol):
    """Anything that can write a layer's output for a batch into a given tensor."""

    def write(
        self, batch: Tensor, bias: Tensor | None, into: Tensor, frame: Frame | None
    ) -> None: ...


@dataclass(frozen=True)
class Route:
    """A way to run a layer, which stays valid when the values of its factors change."""

    plan: int
    """Its place in `every_plan`."""
    style: Literal["chain", "plain", "winograd"]


class PlainChain:
    """A plan as ordinary convolutions, with the channels first."""

    def __init__(self, steps: Sequence[Step], geometry: Geometry) -> None:
        self._stages = []
        for step in steps:
            kernel = step.padded_kernel(step is steps[0], step is steps[-1])
            kernel = kernel.clone(memory_format=torch.contiguous_format)
            groups = len(kernel) if step.depthwise else 1
            self._stages.append((kernel, step.moves(geometry), groups, step.groups_summed))

    def write(self, batch: Tensor, bias: Tensor | None, into: Tensor, frame: Frame | None) -> None:
        if frame:
            into[:] = 0 if bias is None else bias[:, None, None]
            into = into[:, :, frame[0], frame[1]]
        for part in chunks(batch, _TRIAL_PIXELS):
            x = batch[part].contiguous()
            for kernel, moves, groups, summed in self._stages:
                x = torch.conv2d(
                    x, kernel, None, moves.stride, moves.padding, moves.dilation, groups
                )
                x = torch.unflatten(x, 1, (summed, -1)).sum(1) if summed > 1 else x
            if bias is None:
                into[part] = x
            else:
                torch.add(x, bias[:, None, None], out=into[part])


def _savings(steps: Sequence[Step], geometry: Geometry, size: Pair) -> list[tuple[float, Pair]]:
    """For each step, what Winograd's convolution should save, and the size that the step reads."""
    found = []
    for step in steps:
        found.append((saving(step, step.moves(geometry), size), size))
        size = step.moves(geometry).output_size(size, step.taps)
    return found


def build(route: Route, factors: Factors, geometry: Geometry, size: Pair) -> Runner:
    steps = list(every_plan(factors))[route.plan]
    if route.style == "plain":
        return PlainChain(steps, geometry)
    chain = Chain(steps, geometry)
    if route.style == "winograd":
        chain._chunk_pixels = _TRIAL_PIXELS  # its weights are larger, and each chunk reads them all
        for index, (saved, reads) in enumerate(_savings(steps, geometry, size)):
            if saved:
                kernel = chain.stages[index].get_buffer("weight")
                chain.stages[index] = WinogradStage(kernel, steps[index].moves(geometry), reads)
    return chain


def rivals(factors: Factors, geometry: Geometry, size: Pair, chain: Chain) -> list[Route]:
    """The few routes that might beat `chain`, on images of a size that strides were sliced from."""
    plans = list(every_plan(factors))
    costs: dict[Route, float] = {}
    for index, plan in enumerate(plans):
        if plan not in plans[:index]:
            moves = geometry.over(factors.shape[2], factors.shape[3])
            cost = costs[Route(index, "chain")] = work(plan, moves, size)[1]
            if saved := sum(each for each, _ in _savings(plan, geometry, size)):
                costs[Route(index, "winograd")] = cost - saved
    ranked = sorted(costs, key=costs.__getitem__)
    close = [route for route in ranked[:3] if costs[route] <= _CLOSE * costs[ranked[0]]]
    modelled = next(route.plan for route in ranked if route.style == "chain")
    routes = [*close, Route(modelled, "plain")]
    return [route for route in routes if route.style != "chain" or plans[route.plan] != chain.steps]


def fastest(calls: Sequence[Callable[[], None]], now: Callable[[], float]) -> int:
    """The place of the quickest call, or 0 unless that one is clearly ahead of the first."""

    def seconds(index: int) -> float:
        start = now()
        calls[index]()
        return now() - start

    # In turns, so that a busy moment hits them all. The first turn also prepares the kernels.
    best = [seconds(index) for index in range(len(calls))]
    best = [min(before, seconds(index)) for index, before in enumerate(best)]
    winner = best.index(min(best))
    if winner and best[winner] <= _CLEAR_WIN * best[0]:
        first, again = min(best[0], seconds(0)), min(best[winner], seconds(winner))
        return winner if again <= _CLEAR_WIN * first and again < first else 0
    return 0


def may_tune(batch: Tensor) -> bool:
    """Not where a call has to be the same on every machine: when counted, or deterministic."""
    watched = torch._C._len_torch_dispatch_stack() > 0
    return batch.dtype == torch.float32 and not (
        watched or torch.are_deterministic_algorithms_enabled()
    )


class Tuner:
    """What one layer has found fastest, for each kind of input. A copy of it starts afresh."""

    now: Callable[[], float] = staticmethod(Clock.now)

    def __init__(self) -> None:
        self.routes: dict[object, Route | None] = {}
        """None where the model's choice stands."""
        self.runners: dict[tuple[Route, Pair], Runner] = {}
        """Contracted from the factors, and to be cleared when those change."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Tuner, ()

    def write(
        self,
        chain: Chain,
        factors: Callable[[], Factors],
        geometry: Geometry,
        call: tuple[Tensor, Tensor | None, Tensor, Frame | None],
    ) -> None:
        """As `chain.write(*call)`, by the fastest route. The first call of its kind finds that."""
        batch, _, into, _ = call
        size = batch.shape[2], batch.shape[3]
        kind = size, len(batch).bit_length(), into.is_contiguous(), torch.get_num_threads()
        if kind not in self.routes and len(self.routes) < _MOST_TRIALS:
            self.routes[kind] = self._try(chain, factors, geometry, call)
        if (route := self.routes.get(kind)) is None:
            chain.write(*call)
            return
        if (runner := self.runners.get((route, size))) is None:
            with off_the_record():
                runner = self.runners[route, size] = build(route, factors(), geometry, size)
        runner.write(*call)

    def _try(
        self,
        chain: Chain,
        factors: Callable[[], Factors],
        geometry: Geometry,
        call: tuple[Tensor, Tensor | None, Tensor, Frame | None],
    ) -> Route | None:
        batch, bias, into, frame = call
        size, part = (batch.shape[2], batch.shape[3]), chunks(batch, _TRIAL_PIXELS)[0]
        with off_the_record():
            own = factors()
            routes = rivals(own, geometry, size, chain)
            runners: list[Runner] = [chain, *(build(r, own, geometry, size) for r in routes)]
        calls = [partial(runner.write, batch[part], bias, into[part], frame) for runner in runners]
        if not (winner := fastest(calls, self.now)):
            return None
        self.runners[routes[winner - 1], size] = runners[winner]
        return routes[winner - 1]
