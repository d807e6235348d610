"""Two ways to compress a tensor, and to recover a basis of each mode and a core from the result."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pytest_energy.workloads.ttr1._blocks import Place

Recovered = tuple[list[Tensor], Tensor]
Draw = Callable[[int, int, int], Tensor]
"""Gives that many random matrices, of that many rows and columns."""


def multiply(tensors: Tensor, matrices: Sequence[Tensor]) -> Tensor:
    """Each of the last three modes times its matrix, for a batch too."""
    for matrix in matrices:
        moved = tensors.movedim(-3, -1)
        product = moved.flatten(-3, -2) @ matrix
        tensors = torch.unflatten(product, -2, moved.shape[-3:-1])
    return tensors


def _left_vectors(replicas: Tensor, mode: int) -> Tensor:
    """All of them, for each replica. The Gram matrix would lose half the digits."""
    unfolded = replicas.movedim(mode + 1, 1).flatten(2)
    vectors: Tensor = torch.linalg.svd(unfolded, unfolded.shape[1] > unfolded.shape[2]).U
    return vectors


def _leading(matrix: Tensor, rank: int) -> Tensor:
    """The strongest left singular vectors, by subspace iteration."""
    generator = torch.Generator().manual_seed(0)
    start = torch.randn(matrix.shape[1], 2 * rank + 8, generator=generator, device="cpu")
    basis = torch.linalg.qr(matrix @ start.to(matrix)).Q
    for _ in range(3):
        basis = torch.linalg.qr(matrix @ torch.linalg.qr(matrix.T @ basis).Q).Q
    vectors: Tensor = basis @ torch.linalg.svd(basis.T @ matrix, full_matrices=False).U
    return vectors[:, :rank]


class Cubes:
    """The paper's replicas, each small in every mode. Compressing takes O(I⁴)."""

    def __init__(self, shape: Sequence[int], size: int, count: int, draw: Draw) -> None:
        self.matrices = [draw(count, length, size) for length in shape]
        self.replicas = self.matrices[0].new_zeros([count, *(m.shape[2] for m in self.matrices)])

    def add(self, place: Place, block: Tensor) -> None:
        u, v, w = (matrix[:, part] for matrix, part in zip(self.matrices, place, strict=True))
        narrow = (w.mT.flatten(0, 1) @ block.flatten(0, 1).T).view(len(w), -1, block.shape[1])
        narrow = (narrow @ v).view(len(w), w.shape[2], len(block), -1)
        self.replicas += torch.einsum("pnim,pil->plmn", narrow, u)

    def recover(self, rank: int) -> Recovered:
        """A mode's true subspace is what no replica maps outside its own leading vectors."""
        replicas, matrices = self.replicas.double(), [m.double() for m in self.matrices]
        bases = []
        for mode, matrix in enumerate(matrices):
            if matrix.shape[1] == matrix.shape[2]:  # too short to have been compressed
                bases.append(_leading(replicas.movedim(mode + 1, 0).flatten(1), rank))
                continue
            outside = (matrix @ _left_vectors(replicas, mode)[..., rank:]).movedim(0, 1).flatten(1)
            every = matrix.movedim(0, 1).flatten(1)
            whitening = torch.linalg.inv(torch.linalg.cholesky(every @ every.T))
            seen = whitening @ outside
            weakest = torch.linalg.eigh(seen @ seen.T).eigenvectors[:, :rank]
            bases.append(torch.linalg.qr(whitening.T @ weakest).Q)
        maps = [matrix.mT @ basis for matrix, basis in zip(matrices, bases, strict=True)]
        grams = [each.mT @ each for each in maps]
        return bases, _solve(
            lambda core: multiply(core, grams).sum(0), multiply(replicas, maps).sum(0)
        )


def _solve(apply: Callable[[Tensor], Tensor], target: Tensor) -> Tensor:
    """Conjugate gradients: the normal equations have rank⁶ entries, and are well conditioned."""
    unit = float(target.abs().max()) or 1.0
    solution, residual, direction = torch.zeros_like(target), target / unit, target / unit
    size = start = residual.square().sum()
    for _ in range(500):
        if size <= 1e-30 * start:
            break
        image = apply(direction)
        step = size / (direction * image).sum()
        solution, residual = solution + step * direction, residual - step * image
        size, before = residual.square().sum(), size
        direction = residual + size / before * direction
    return solution * unit


class Modes:
    """Three replicas, each with one mode left whole. Compressing takes O(I³)."""

    def __init__(self, shape: Sequence[int], size: int, draw: Draw) -> None:
        self.matrices = [draw(1, length, size)[0] for length in shape]
        sizes = [matrix.shape[1] for matrix in self.matrices]
        self.replicas = [
            self.matrices[0].new_zeros([*sizes[:mode], length, *sizes[mode + 1 :]])
            for mode, length in enumerate(shape)
        ]

    def add(self, place: Place, block: Tensor) -> None:
        u, v, w = (matrix[part] for matrix, part in zip(self.matrices, place, strict=True))
        # Only these two products touch the whole block.
        without_last, without_middle = block @ w, torch.bmm(v.T.expand(len(block), -1, -1), block)
        self.replicas[0][place[0]] += v.T @ without_last
        self.replicas[1][:, place[1]].flatten(1).addmm_(u.T, without_last.flatten(1))
        if place[2].stop - place[2].start == len(self.matrices[2]):
            self.replicas[2].flatten(1).addmm_(u.T, without_middle.flatten(1))
        else:
            self.replicas[2][:, :, place[2]] += torch.tensordot(u.T, without_middle, 1)

    def recover(self, rank: int) -> Recovered:
        replicas = [replica.double() for replica in self.replicas]
        bases = [_leading(r.movedim(mode, 0).flatten(1), rank) for mode, r in enumerate(replicas)]
        undo = [
            torch.linalg.pinv(m.double().T @ b).T for m, b in zip(self.matrices, bases, strict=True)
        ]
        cores = [
            multiply(replica, [*undo[:mode], bases[mode], *undo[mode + 1 :]])
            for mode, replica in enumerate(replicas)
        ]
        # A longer mode averages more noise away.
        weights = [len(basis) for basis in bases]
        weighted = torch.stack([c * w for c, w in zip(cores, weights, strict=True)])
        return bases, weighted.sum(0) / sum(weights)
