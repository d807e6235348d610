"""The cheapest way to contract a kernel's factors into a chain of convolutions.

Plans depend on shapes alone, so a layer does the same operations on every machine.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise, product
from math import prod

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.factors._factors import Factors, Shape

VECTOR = 8
"""Inner channels are padded with zeros to a multiple of this."""

# In MACs of a matrix product, as measured with oneDNN and MKL on AVX2.
CONVOLUTION_MAC = 1.12
_DEPTHWISE_MAC = 3.0
STORED_VALUE = 10.0
_TRANSPOSED_VALUE = 35.0


@dataclass(frozen=True)
class Step:
    """One convolution. It moves over the axes on which it has more than one tap."""

    inputs: int
    outputs: int
    kernel: Callable[[], Tensor] = field(repr=False, compare=False)
    """Contracts it, which is left until the plan is chosen."""
    taps: Pair = (1, 1)
    depthwise: bool = False
    groups_summed: int = 1
    """The outputs are that many groups, which are then added up."""
    contraction: float = field(default=0.0, compare=False)
    """What `kernel` costs, in MACs of a matrix product. Training pays it on every call."""

    def padded_kernel(self, first: bool, last: bool) -> Tensor:
        """With zeros up to a multiple of `VECTOR` channels, but for those at the plan's ends."""
        more_out = 0 if last else padded(self.outputs) - self.outputs
        more_in = 0 if first or self.depthwise else padded(self.inputs) - self.inputs
        if not (more_in or more_out):
            return self.kernel()
        return nn.functional.pad(self.kernel(), (0, 0, 0, 0, 0, more_in, 0, more_out))

    def moves(self, geometry: Geometry) -> Geometry:
        return geometry.over(*self.taps)


@contextmanager
def off_the_record() -> Iterator[None]:
    """For weights that outlive the call: no counter, autocast or inference mode may touch them."""
    with (
        torch._C._DisableTorchDispatch(),
        torch.inference_mode(False),
        torch.no_grad(),
        torch.autocast("cpu", enabled=False),
    ):
        yield


def padded(channels: int) -> int:
    return -(-channels // VECTOR) * VECTOR


def aligned(factors: Factors) -> Factors:
    """With Tucker's output rank padded, so that padding does not shift groups that are summed."""
    more = padded(len(factors.tensors[0])) - len(factors.tensors[0])
    if factors.method != "tucker" or not more:
        return factors
    core, out, *rest = factors.tensors
    core = nn.functional.pad(core, (0, 0, 0, 0, 0, 0, 0, more))
    return Factors("tucker", [core, nn.functional.pad(out, (0, more)), *rest])


def _contraction(entries: int, terms: int) -> float:
    """The cost of a kernel whose entries are each a sum of `terms` products."""
    return entries * (terms + _TRANSPOSED_VALUE)


def _pointwise(matrix: Tensor) -> Step:
    return Step(matrix.shape[1], len(matrix), lambda: matrix[..., None, None])


def _merged(first: Step, then: Step) -> Step:
    def kernel() -> Tensor:
        both = torch.einsum("omab,micd->oiacbd", then.kernel(), first.kernel())
        return both.flatten(4).flatten(2, 3)

    taps = first.taps[0] * then.taps[0], first.taps[1] * then.taps[1]
    own = _contraction(first.inputs * then.outputs * taps[0] * taps[1], first.outputs)
    total = first.contraction + then.contraction + own
    return Step(first.inputs, then.outputs, kernel, taps, contraction=total)


def _groupings(chain: Sequence[Step]) -> Iterator[list[Step]]:
    for cuts in product((True, False), repeat=len(chain) - 1):
        edges = [0, *(index for index, cut in enumerate(cuts, 1) if cut), len(chain)]
        yield [reduce(_merged, chain[a:b]) for a, b in pairwise(edges)]


def _around(
    before: Sequence[Step], filters: Tensor, summed: int, after: Sequence[Step]
) -> Iterator[list[Step]]:
    """Plans with one depthwise filter in the middle."""
    height, width = filters.shape[1:]
    middle = Step(
        len(filters), len(filters), lambda: filters[:, None], (height, width), True, summed
    )
    for head, tail in product(_groupings(before), _groupings(after)):
        yield [*head, middle, *tail]


def _cp_plans(out: Tensor, inputs: Tensor, height: Tensor, width: Tensor) -> Iterator[list[Step]]:
    filters = height.T[:, :, None] * width.T[:, None]
    if filters[0].numel() == 1:
        yield [_pointwise(inputs.T * filters[:, 0]), _pointwise(out)]
    else:
        yield from _around([_pointwise(inputs.T)], filters, 1, [_pointwise(out)])


def _tucker_plans(
    core: Tensor, out: Tensor, inputs: Tensor, height: Tensor, width: Tensor
) -> Iterator[list[Step]]:
    filters = torch.einsum("ha,wb->abhw", height, width).flatten(0, 1)
    first, last, (outs, ins), count = (
        _pointwise(inputs.T),
        _pointwise(out),
        core.shape[:2],
        len(filters),
    )
    whole = Step(
        ins,
        outs,
        lambda: torch.tensordot(core.flatten(2), filters, 1),
        (len(height), len(width)),
        contraction=_contraction(ins * outs * len(height) * len(width), count),
    )
    yield from _groupings([first, whole, last])
    if count < filters[0].numel():
        # With few spatial ranks, mix the channels once for each, and filter the results.
        mixing = _pointwise(core.flatten(2).movedim(2, 0).flatten(0, 1))
        yield from _around([first, mixing], filters.repeat_interleave(outs, 0), count, [last])
        if count == 1:
            yield from _around([first], filters.expand(ins, -1, -1), 1, [mixing, last])


def _tt_plans(first: Tensor, height: Tensor, width: Tensor, last: Tensor) -> Iterator[list[Step]]:
    starts = [(first, height)]
    if (count := height[0].numel()) < len(height):
        # The first rank can shrink to what the second core reads, which then only selects.
        selection = torch.eye(count, dtype=height.dtype, device=height.device).view(
            count, *height.shape[1:]
        )
        starts.append((first @ height.flatten(1), selection))
    for matrix, core in starts:
        tall, wide = core.permute(2, 0, 1)[..., None], width.permute(2, 0, 1)[:, :, None]
        middle = [Step(k.shape[1], len(k), k.clone, (k.shape[2], k.shape[3])) for k in (tall, wide)]
        yield from _groupings([_pointwise(matrix.T), *middle, _pointwise(last.T)])


def work(steps: Sequence[Step], geometry: Geometry, size: Pair) -> tuple[float, float]:
    """For one image: the MACs that touch real values, and the cost that plans are ranked by."""
    taps = prod(step.taps[0] for step in steps), prod(step.taps[1] for step in steps)
    # An input that is smaller than the kernel's reach is only a poor guess, not an error.
    reach = [geometry.dilation[i] * (taps[i] - 1) + 1 - 2 * geometry.padding[i] for i in (0, 1)]
    size = max(size[0], reach[0]), max(size[1], reach[1])
    pairs = [geometry.tap_count(axis, size[axis], taps[axis]) for axis in (0, 1)]
    sizes = [pairs[axis] if taps[axis] == 1 else size[axis] for axis in (0, 1)]
    final, macs, cost = geometry.output_size(size, taps), 0.0, 0.0
    for index, step in enumerate(steps):
        reads = prod(pairs[axis] if step.taps[axis] > 1 else sizes[axis] for axis in (0, 1))
        sizes = [final[axis] if step.taps[axis] > 1 else sizes[axis] for axis in (0, 1)]
        macs += reads * step.outputs * (1 if step.depthwise else step.inputs)
        inputs = padded(step.inputs) if index else step.inputs
        each = (
            _DEPTHWISE_MAC
            if step.depthwise
            else inputs * (1 if step.taps == (1, 1) else CONVOLUTION_MAC)
        )
        cost += padded(step.outputs) * (reads * each + prod(sizes) * STORED_VALUE)
    # A convolution at either end needs the channels moved, where a matrix product does not.
    cost += _TRANSPOSED_VALUE * (steps[0].taps != (1, 1)) * steps[0].inputs * prod(size)
    cost += _TRANSPOSED_VALUE * (steps[-1].taps != (1, 1)) * steps[-1].outputs * prod(final)
    return macs, cost


def dense_cost(shape: Shape, geometry: Geometry, size: Pair) -> float:
    dense = Step(shape[1], shape[0], lambda: torch.empty(shape), (shape[2], shape[3]))
    return work([dense], geometry, size)[1]


def every_plan(factors: Factors) -> Iterator[list[Step]]:
    """In an order that depends on shapes alone: from the least contracted to the dense kernel."""
    makers: dict[str, Callable[..., Iterator[list[Step]]]] = {
        "cp": _cp_plans,
        "tucker": _tucker_plans,
        "tt": _tt_plans,
    }
    yield from makers[factors.method](*factors.tensors)
    outputs, inputs, height, width = factors.shape
    contraction = _contraction(prod(factors.shape), max(factors.ranks))
    yield [Step(inputs, outputs, factors.kernel, (height, width), contraction=contraction)]


def best_plan(factors: Factors, geometry: Geometry, size: Pair) -> list[Step]:
    return min(every_plan(factors), key=lambda plan: work(plan, geometry, size)[1])
