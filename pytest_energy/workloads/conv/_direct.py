"""Running a layer straight from its factors, so that gradients reach them."""

from functools import lru_cache
from itertools import islice

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._factors import Factors, Shape
from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._plan import aligned, every_plan, work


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


def run_factors(
    factors: Factors, geometry: Geometry, batch: Tensor, bias: Tensor | None, size: Pair
) -> Tensor:
    """As `Chain.forward`. `size` is that of the images before any stride was sliced from them."""
    factors = aligned(factors)
    if torch.compiler.is_compiling() or torch._C._is_tracing():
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
        x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        x = torch.conv2d(x, kernel, added, moves.stride, moves.padding, moves.dilation, groups)
        if step.groups_summed > 1:
            pixels = torch.unflatten(x.permute(0, 2, 3, 1), 3, (step.groups_summed, -1))
            x = pixels.sum(3).permute(0, 3, 1, 2)
    return x
