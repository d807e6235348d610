"""Running a layer straight from its factors, so that gradients reach them."""

from functools import lru_cache
from itertools import islice
from math import prod

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._chain import capturing
from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._plan import aligned, every_plan, work
from pytest_energy.workloads.factors._factors import Factors, Shape


@lru_cache(maxsize=1024)
def _cheapest(
    method: str, shapes: tuple[Shape, ...], geometry: Geometry, size: Pair, images: int
) -> int:
    """The place in `every_plan` of the best one, when each call has to contract it anew."""
    with torch._C._DisableTorchDispatch():
        blank = Factors(method, [torch.zeros(shape, device="cpu") for shape in shapes])
        costs = [
            images * work(plan, geometry, size)[1] + sum(step.contraction for step in plan)
            for plan in every_plan(blank)
        ]
    return costs.index(min(costs))


def _is_tiny(x: Tensor, moves: Geometry, taps: Pair) -> bool:
    """Whether oneDNN has no quick way to a depthwise filter's gradient: with so few outputs."""
    if capturing() or not x.is_cpu:
        return False
    size = x.shape[2], x.shape[3]
    return prod(size) <= 64 and prod(moves.output_size(size, taps)) <= 4


def _filter_by_matrices(x: Tensor, filters: Tensor, moves: Geometry) -> Tensor:
    """A depthwise convolution as one matrix for each channel: its response to each lone pixel."""
    count, channels, height, width = x.shape
    lone = torch.eye(height * width, dtype=x.dtype, device=x.device).view(-1, 1, height, width)
    responses = torch.conv2d(lone, filters, None, moves.stride, moves.padding, moves.dilation)
    planes, matrices = (t.flatten(2).transpose(0, 1).contiguous() for t in (x, responses))
    return torch.bmm(planes, matrices).view(channels, count, *responses.shape[2:]).transpose(0, 1)


def run_factors(
    factors: Factors, geometry: Geometry, batch: Tensor, bias: Tensor | None, size: Pair
) -> Tensor:
    """As `Chain.forward`. `size` is that of the images before any stride was sliced from them."""
    factors = aligned(factors)
    if capturing():
        index = 0  # the factors one by one, which suits any size that the graph is given later
    else:
        shapes = tuple(tuple(tensor.shape) for tensor in factors.tensors)
        index = _cheapest(factors.method, shapes, geometry, size, len(batch))
    steps = next(islice(every_plan(factors), index, None))
    x = batch
    for place, step in enumerate(steps):
        last = place == len(steps) - 1
        kernel, added = step.padded_kernel(place == 0, last), bias if last else None
        if step.taps == (1, 1):
            pixels = x.permute(0, 2, 3, 1).contiguous()
            x = nn.functional.linear(pixels, kernel.flatten(1), added).permute(0, 3, 1, 2)
            continue
        moves, groups = step.moves(geometry), len(kernel) if step.depthwise else 1
        if step.depthwise and _is_tiny(x, moves, step.taps):
            x = _filter_by_matrices(x, kernel, moves)  # never the last step, so there is no bias
        else:
            x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
            x = torch.conv2d(x, kernel, added, moves.stride, moves.padding, moves.dilation, groups)
        if step.groups_summed > 1:
            pixels = torch.unflatten(x.permute(0, 2, 3, 1), 3, (step.groups_summed, -1))
            x = pixels.sum(3).permute(0, 3, 1, 2)
    return x
