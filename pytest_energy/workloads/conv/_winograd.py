"""Winograd's convolution, for small images with many channels.

A tile of m outputs under r taps needs only m + r − 1 products for each pair of channels, not m × r,
once the input and the kernel are evaluated as polynomials at that many points (Lavin and Gray,
"Fast Algorithms for Convolutional Neural Networks"). On a small image each change of basis is one
matrix product over all of its pixels, which also does the padding and the tiling.
"""

from functools import lru_cache
from math import prod

import torch
from torch import Tensor, nn

from pytest_energy.workloads.conv._geometry import Geometry, Pair
from pytest_energy.workloads.conv._plan import (
    CONVOLUTION_MAC,
    STORED_VALUE,
    Step,
    off_the_record,
)

_POINTS = (0.0, 1.0, -1.0, 2.0, -0.5)
"""And infinity. With more of them, float32 would round off more than a relative 1e-5."""
_MOST_POINTS = len(_POINTS) + 1


def _tile(outputs: int, taps: int) -> int:
    """The outputs in a tile, for the fewest products along an axis."""
    sizes = range(1, _MOST_POINTS - taps + 2)
    return min(sizes, key=lambda size: -(-outputs // size) * (size + taps - 1))


def _powers(points: int, terms: int) -> Tensor:
    """Evaluates a polynomial at each point. At infinity that gives its last coefficient."""
    rows = [[point**power for power in range(terms)] for point in _POINTS[: points - 1]]
    return torch.tensor([*rows, [0.0] * (terms - 1) + [1.0]], dtype=torch.float64, device="cpu")


def _bases(size: int, taps: int, padding: int) -> tuple[Tensor, Tensor, Tensor]:
    """Along one axis: (point, tile, input), (point, tap) and (point, tile, output)."""
    outputs = size + 2 * padding - taps + 1
    tile = _tile(outputs, taps)
    points, tiles = tile + taps - 1, -(-outputs // tile)
    into, back = torch.linalg.inv(_powers(points, points)).T, _powers(points, tile)
    reads = into.new_zeros(points, tiles, tiles * tile + taps - 1)
    writes = into.new_zeros(points, tiles, tiles * tile)
    for index in range(tiles):
        reads[:, index, index * tile : index * tile + points] = into
        writes[:, index, index * tile : (index + 1) * tile] = back
    return reads[..., padding : padding + size], _powers(points, taps), writes[..., :outputs]


@lru_cache(maxsize=64)
def _changes_of_basis(size: Pair, taps: Pair, padding: Pair) -> tuple[Tensor, Tensor, Tensor]:
    """For both axes at once: of an image's pixels, of a kernel's taps, and back to the output."""
    with off_the_record():
        rows, columns = (_bases(size[i], taps[i], padding[i]) for i in (0, 1))
        reads, writes = (
            torch.einsum("ath,buw->abtuhw", rows[i], columns[i]).flatten(4).flatten(0, 3)
            for i in (0, 2)
        )
        return reads, torch.kron(rows[1], columns[1]), writes


def _convolve(x: Tensor, reads: Tensor, weights: Tensor, writes: Tensor, final: Pair) -> Tensor:
    """`weights` are (point, input, output). The result is (height, width, image, channel)."""
    count, channels, height, width = x.shape
    points, _, outputs = weights.shape
    x = reads @ x.permute(2, 3, 0, 1).reshape(height * width, -1)
    x = torch.bmm(x.view(points, -1, channels), weights)
    return (writes.T @ x.view(-1, count * outputs)).view(*final, count, outputs)


def winograd(x: Tensor, kernel: Tensor, moves: Geometry) -> Tensor:
    """As `conv2d`, for a kernel that changes from call to call. Gradients reach it."""
    size, taps = (x.shape[2], x.shape[3]), (kernel.shape[2], kernel.shape[3])
    reads, evaluate, writes = (m.to(x) for m in _changes_of_basis(size, taps, moves.padding))
    by_input = kernel.transpose(0, 1)
    weights = (evaluate @ by_input.reshape(-1, prod(taps)).T).view(-1, *by_input.shape[:2])
    final = moves.output_size(size, taps)
    return _convolve(x, reads, weights, writes, final).permute(2, 3, 0, 1)


def points_and_cost(step: Step, moves: Geometry, size: Pair) -> tuple[int, float] | None:
    """The points that a kernel is evaluated at, and the cost for one image. None if it cannot."""
    dense = step.taps != (1, 1) and not step.depthwise
    if not (dense and moves.stride == moves.dilation == (1, 1) and max(step.taps) < _MOST_POINTS):
        return None
    final, points, products = moves.output_size(size, step.taps), 1, 1
    for outputs, taps in zip(final, step.taps, strict=True):
        tile = _tile(outputs, taps)
        points *= tile + taps - 1
        products *= -(-outputs // tile) * (tile + taps - 1)
    bases = (prod(size) + STORED_VALUE) * step.inputs + (prod(final) + STORED_VALUE) * step.outputs
    return points, products * (step.inputs * step.outputs + bases)


def saving(step: Step, moves: Geometry, size: Pair) -> float:
    """What it should take off the cost of a step, for one image. 0 where it is of no use."""
    if (found := points_and_cost(step, moves, size)) is None:
        return 0.0
    reads = prod(moves.tap_count(axis, size[axis], step.taps[axis]) for axis in (0, 1))
    return max(0.0, reads * CONVOLUTION_MAC * step.inputs * step.outputs - found[1])


class WinogradStage(nn.Module):
    """A stage that convolves by Winograd's algorithm.

    Stands in for a `Stage` that convolves, on images of one size.
    """

    pointwise = False

    def __init__(self, kernel: Tensor, moves: Geometry, size: Pair) -> None:
        super().__init__()
        taps = kernel.shape[2], kernel.shape[3]
        self._final = moves.output_size(size, taps)
        self._reads, evaluate, self._writes = (
            matrix.to(kernel) for matrix in _changes_of_basis(size, taps, moves.padding)
        )
        self._weights = torch.tensordot(evaluate, kernel.permute(2, 3, 1, 0).flatten(0, 1), 1)

    def forward(self, x: Tensor, bias: Tensor | None) -> Tensor:
        x = _convolve(x, self._reads, self._weights, self._writes, self._final)
        return (x if bias is None else x.add_(bias)).permute(2, 3, 0, 1)

    def write(self, x: Tensor, bias: Tensor | None, into: Tensor) -> None:
        into.copy_(self.forward(x, bias))
