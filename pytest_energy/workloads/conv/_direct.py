"""Running a layer straight from its factors, so that gradients reach them."""

from functools import lru_cache
from itertools import islice
from math import prod

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._chain import Frame, traced
from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._plan import CONVOLUTION_MAC, STORED_VALUE, Step, every_plan, work
from pytest_energy.workloads.conv._winograd import points_and_cost, winograd
from pytest_energy.workloads.factors._factors import Factors, Shape
from pytest_energy.workloads.factors._product import capturing, cost_of_torchs_own, linear

_FEW_OUTPUTS = 4
_SLOW_WITH_FEW_OUTPUTS = 3.0
"""With so few, oneDNN multiplies each image's padding too, and by a product of its own."""
_NARROW = 64


def _winograd_saves(step: Step, moves: Geometry, size: Pair, images: int, mac: float) -> float:
    """What it takes off the cost that `work` expects. Below zero if it does not pay.

    `mac` is the cost of one in torch's own products, which do all of Winograd's work.
    """
    if (found := points_and_cost(step, moves, size)) is None:
        return -1.0
    (points, cost), pairs = found, step.inputs * step.outputs
    reads = prod(moves.tap_count(axis, size[axis], step.taps[axis]) for axis in (0, 1))
    if prod(moves.output_size(size, step.taps)) <= _FEW_OUTPUTS:
        cost /= _SLOW_WITH_FEW_OUTPUTS
    evaluating = points * pairs * (prod(step.taps) + STORED_VALUE)
    return images * (reads * CONVOLUTION_MAC * pairs - mac * cost) - mac * evaluating


@lru_cache(maxsize=1024)
def _cheapest(
    method: str, shapes: tuple[Shape, ...], geometry: Geometry, size: Pair, images: int, mac: float
) -> int:
    """The place in `every_plan` of the best one, when each call has to contract it anew."""

    def cost(plan: list[Step]) -> float:
        total, reads = images * work(plan, geometry, size)[1], size
        for step in plan:
            moves = step.moves(geometry)
            total += mac * step.contraction
            total -= max(0.0, _winograd_saves(step, moves, reads, images, mac))
            reads = moves.output_size(reads, step.taps)
        return total

    with torch._C._DisableTorchDispatch():
        blank = Factors(method, [torch.zeros(shape, device="cpu") for shape in shapes])
        costs = [cost(plan) for plan in every_plan(blank)]
    return costs.index(min(costs))


def _is_tiny(x: Tensor, moves: Geometry, taps: Pair) -> bool:
    """Whether oneDNN has no quick way to a depthwise filter's gradient: with so few outputs."""
    if capturing() or not x.is_cpu:
        return False
    size = x.shape[2], x.shape[3]
    return prod(size) <= 64 and prod(moves.output_size(size, taps)) <= _FEW_OUTPUTS


def _filter_by_matrices(x: Tensor, filters: Tensor, moves: Geometry) -> Tensor:
    """A depthwise convolution as one matrix for each channel: its response to each lone pixel."""
    count, channels, height, width = x.shape
    lone = torch.eye(height * width, dtype=x.dtype, device=x.device).view(-1, 1, height, width)
    responses = torch.conv2d(lone, filters, None, moves.stride, moves.padding, moves.dilation)
    planes, matrices = (t.flatten(2).transpose(0, 1).contiguous() for t in (x, responses))
    return torch.bmm(planes, matrices).view(channels, count, *responses.shape[2:]).transpose(0, 1)


def _mix_channels(x: Tensor, matrix: Tensor, bias: Tensor | None, to_planes: bool) -> Tensor:
    """A 1×1 convolution. It moves the channels last, unless it is told to give planes."""
    count, channels, height, width = x.shape
    on_cpu = x.is_cpu and not capturing()
    # A product for each image needs no change of layout, but has a gradient for each to add up.
    if on_cpu and to_planes and channels <= height * width:
        planes = torch.bmm(matrix.expand(count, -1, -1), x.flatten(2))
        planes = planes if bias is None else planes.add_(bias[:, None])
        return planes.view(count, len(matrix), height, width)
    if on_cpu and x.is_contiguous() and len(matrix) <= height * width and bias is None:
        pixels = torch.bmm(x.flatten(2).mT, matrix.T.expand(count, -1, -1))
        return pixels.view(count, height, width, len(matrix)).permute(0, 3, 1, 2)
    pixels = x.permute(0, 2, 3, 1).contiguous()
    return linear(pixels, matrix, bias).permute(0, 3, 1, 2)


def _filter(x: Tensor, step: Step, kernel: Tensor, moves: Geometry, bias: Tensor | None) -> Tensor:
    """A step with several taps."""
    size = x.shape[2], x.shape[3]
    is_exact = x.is_cpu and not traced() and x.element_size() >= 4
    if is_exact and _winograd_saves(step, moves, size, len(x), cost_of_torchs_own()) > 0:
        x = winograd(x, kernel, moves)
        return x if bias is None else x + bias[:, None, None]
    if step.depthwise and _is_tiny(x, moves, step.taps):
        x = _filter_by_matrices(x, kernel, moves)  # never the last step, so there is no bias
    else:
        groups = len(kernel) if step.depthwise else 1
        x = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        x = torch.conv2d(x, kernel, bias, moves.stride, moves.padding, moves.dilation, groups)
    if step.groups_summed == 1:
        return x
    pixels = torch.unflatten(x.permute(0, 2, 3, 1), 3, (step.groups_summed, -1))
    return pixels.sum(3).permute(0, 3, 1, 2)


def framed(inner: Tensor, bias: Tensor | None, size: Pair, frame: Frame) -> Tensor:
    """By padding, whose gradient is a slice, where that of an assignment copies the whole."""
    top, left = frame[0].start or 0, frame[1].start or 0
    sides = left, size[1] - inner.shape[3] - left, top, size[0] - inner.shape[2] - top
    whole = nn.functional.pad(inner, sides)
    return whole if bias is None else whole + bias.to(whole.dtype)[:, None, None]


def run_factors(
    factors: Factors,
    geometry: Geometry,
    batch: Tensor,
    bias: Tensor | None,
    size: Pair,
    frame: Frame | None,
    layout: torch.memory_format,
) -> Tensor:
    """As `Chain.write`. `size` is that of the images before any stride was sliced from them."""
    if capturing():
        index = 0  # the factors one by one, which suits any size that the graph is given later
    else:
        shapes = tuple(tuple(tensor.shape) for tensor in factors.tensors)
        mac = cost_of_torchs_own() if batch.is_cpu else 1.0
        index = _cheapest(factors.method, shapes, geometry, size, len(batch), mac)
    plan = next(islice(every_plan(factors), index, None))
    last = plan[-1]

    def run(step: Step, x: Tensor, bias: Tensor | None = None) -> Tensor:
        # CP's filter gains by whole vectors of channels. Other kernels are too large to copy.
        is_cp = factors.method == "cp"
        kernel = step.padded_kernel(step is plan[0], step is last) if is_cp else step.kernel()
        if step.taps != (1, 1):
            return _filter(x, step, kernel, step.moves(geometry), bias)
        to_planes = step is last and layout == torch.contiguous_format
        return _mix_channels(x, kernel.flatten(1), bias, to_planes)

    x = batch
    for step in plan[:-1]:
        x = run(step, x)
    if not frame:
        return run(last, x, bias)
    final = geometry.output_size(size, (factors.shape[2], factors.shape[3]))
    # Framing a narrow intermediate with zeros is far cheaper than framing the output.
    if last.taps == (1, 1) and last.inputs <= _NARROW:
        return run(last, framed(x, None, final, frame), bias)
    return framed(run(last, x).contiguous(memory_format=layout), bias, final, frame)
