"""The mean and the covariance of many vectors."""

from dataclasses import dataclass

import torch
from torch import Tensor

_MOST_ROWS = 8192
_SHRINKAGE = 0.05


@dataclass(frozen=True)
class Root:
    """The L whose L Lᵀ is a covariance. `values` is a lower triangle, or its diagonal alone."""

    values: Tensor

    def weigh(self, tensor: Tensor, axis: int = 0) -> Tensor:
        """Lᵀ times the tensor, along that axis."""
        values, last = self.values.to(tensor), tensor.movedim(axis, -1)
        return (last * values if values.ndim == 1 else last @ values).movedim(-1, axis)

    def undo(self, factor: Tensor) -> Tensor:
        """Takes a factor of the weighted weight back to one of the weight itself."""
        values = self.values.to(factor)
        if values.ndim == 1:
            return factor / values[:, None]
        solved: Tensor = torch.linalg.solve_triangular(values.T, factor, upper=True)
        return solved


class Moments:
    """Sums over vectors, from which their mean and covariance follow.

    Unless `is_whole`, only the covariance's diagonal is kept.
    """

    def __init__(self, size: int, is_whole: bool) -> None:
        shape = (size, size) if is_whole else (size,)
        self.products = torch.zeros(shape, dtype=torch.float32, device="cpu")
        self.sums = torch.zeros(size, dtype=torch.float32, device="cpu")
        self.weight, self.count = 0.0, 0

    def add(self, rows: Tensor, weights: Tensor) -> None:
        counted = weights.nonzero()[:, 0]
        # Taking every nth row would keep meeting the same column of an image.
        order = torch.randperm(
            len(counted), generator=torch.Generator().manual_seed(0), device="cpu"
        )
        taken = counted[order[:_MOST_ROWS].to(counted.device)]
        weights = weights[taken].float() * len(counted) / max(1, len(taken))
        rows = rows[taken].float().nan_to_num()
        is_whole = self.products.ndim == 2
        self.products += ((rows.T * weights) @ rows if is_whole else weights @ rows**2).cpu()
        self.sums += (weights @ rows).cpu()
        self.weight, self.count = self.weight + float(weights.sum()), self.count + len(taken)

    @property
    def squares(self) -> Tensor:
        """A view of each entry's sum of squares."""
        return self.products.diagonal() if self.products.ndim == 2 else self.products

    @property
    def mean(self) -> Tensor:
        return self.sums / (self.weight or 1.0)

    def root(self, centred: bool, group: int = 0, groups: int = 1) -> Root:
        """Of the covariance, or else of the plain sum of products, in one group of the entries."""
        size = len(self.sums) // groups
        part = slice(group * size, (group + 1) * size)
        mean, weight = self.mean[part] * centred, (self.weight or 1.0) if centred else 1.0
        squares = (self.squares[part] / weight - mean**2).abs()
        level = float(squares.mean()) or 1e-20
        if self.products.ndim == 1:
            return Root((squares + _SHRINKAGE * level).sqrt())
        matrix = self.products[part, part] / weight - torch.outer(mean, mean)
        # A few examples miss directions that others will have, so every one keeps some weight.
        ridge = (_SHRINKAGE + size / max(1, self.count) / 4) * level
        while True:
            matrix.diagonal().add_(ridge)
            triangle, failed = torch.linalg.cholesky_ex(matrix)
            if not failed:
                return Root(triangle)
            ridge *= 10
