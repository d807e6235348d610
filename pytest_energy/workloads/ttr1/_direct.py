"""TTr1-SVD."""

from dataclasses import dataclass, field, replace
from math import isfinite, prod
from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_tensor(x: Any) -> Tensor:
    """In float32 if it is that or narrower, and otherwise in float64."""
    if not isinstance(x, Tensor):
        if np.ma.is_masked(x):
            raise ValueError("the tensor has masked entries: give them a value with .filled()")
        array = np.asarray(x)
        if array.dtype.kind not in "biuf":
            raise ValueError(f"the tensor must hold real numbers, not {array.dtype}")
        narrow = array.dtype.kind == "f" and array.itemsize <= 4
        array = array.astype(np.float32 if narrow else np.float64, copy=False)
        shareable = array.flags.writeable and all(
            stride >= 0 and stride % array.itemsize == 0 for stride in array.strides
        )
        return torch.from_numpy(array if shareable else array.copy(order="K"))
    if x.is_complex():
        raise ValueError(f"the tensor must hold real numbers, not {x.dtype}")
    narrow = x.is_floating_point() and x.element_size() <= 4
    return x.detach().to(torch.float32 if narrow else torch.float64)


def check_count(name: str, value: int | None) -> None:
    if value is not None and not (isinstance(value, int | np.integer) and value >= 1):
        raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}")


@dataclass(frozen=True, eq=False)
class TTr1:
    """A sum of orthogonal rank-1 terms, as `ttr1` and `parallel_ttr1` return it.

    Term r is ``sigmas[r]`` times the outer product of column r of each mode's factor. They are
    arrays if an array was decomposed, and otherwise tensors.
    """

    sigmas: Any
    """The weights of the terms, the largest first."""
    factors: list[Any]
    """For each mode, a matrix with a column of norm 1 for each term."""
    error: float
    """Relative. `parallel_ttr1` estimates it, with a standard deviation of at most 1.6% of it."""
    _branches: Tensor = field(repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the tensor that was decomposed."""
        return tuple(len(factor) for factor in self.factors)

    def to_tensor(self) -> Any:
        """The sum of the terms, as a dense array or tensor."""
        sigmas, (first, *middle, last) = as_tensor(self.sigmas), map(as_tensor, self.factors)
        # The terms of one branch share their first vector, so that product is needed only once.
        branches = sorted(set(self._branches.tolist()))
        heads = first.new_empty(len(first), len(branches))
        rests = first.new_empty(len(branches), prod(self.shape[1:]))
        for index, branch in enumerate(branches):
            terms = (self._branches == branch).nonzero()[:, 0]
            rows = sigmas[terms][None]
            for factor in middle:
                rows = (rows[:, None] * factor[:, terms]).flatten(0, 1)
            heads[:, index], rests[index] = first[:, terms[0]], (rows @ last[:, terms].T).flatten()
        whole = (heads @ rests).view(self.shape)
        return whole if isinstance(self.sigmas, Tensor) else whole.numpy()

    def as_arrays(self) -> "TTr1":
        """A result that holds tensors, as one that holds NumPy arrays."""
        sigmas, *factors = (part.cpu().numpy() for part in (self.sigmas, *self.factors))
        return replace(self, sigmas=sigmas, factors=factors, _branches=self._branches.cpu())


def ttr1(
    x: Any, rank: int | None = None, *, tol: float | None = None, terms: int | None = None
) -> TTr1:
    """Write an array or a tensor as a sum of orthogonal rank-1 terms, exactly unless limited.

    Args:
        x: Of any order from 2, with finite real numbers.
        rank: The singular vectors kept at each branching. A tensor of CP rank R needs R.
        tol: Drop the smallest terms while the relative error stays within this.
        terms: Keep at most this many terms.

    Example:
        >>> result = ttr1(np.ones((2, 2, 4)), tol=0.01)
        >>> result.sigmas.round(6).tolist(), result.shape
        ([4.0], (2, 2, 4))
    """
    check_count("rank", rank)
    check_count("terms", terms)
    if tol is not None and not 0 <= tol < 1:
        raise ValueError(f"tol is a relative error from 0 to below 1, not {tol}")
    tensor = as_tensor(x)
    if tensor.ndim < 2 or not tensor.numel():
        raise ValueError(f"a tensor needs two or more modes, none empty; not {tuple(tensor.shape)}")
    # Values are squared in this unit, so that they neither overflow nor vanish.
    unit = float(torch.stack(tensor.aminmax()).abs().max()) or 1.0
    if not isfinite(unit):
        raise ValueError("the tensor holds NaN or infinity")
    sigmas, nodes, levels, lost = tensor.new_ones(1), tensor.reshape(1, -1), [], 0.0
    for size in tensor.shape[:-1]:
        # Transposed, since LAPACK is several times as fast on a tall matrix.
        right, values, left = torch.linalg.svd(
            nodes.view(len(nodes), size, -1).mT, full_matrices=False
        )
        values = sigmas[:, None] * values
        lost += float(values[:, rank:].double().div(unit).square().sum()) if rank else 0.0
        sigmas, nodes = values[:, :rank].flatten(), right.mT[:, :rank].flatten(0, 1).contiguous()
        levels.append(left[:, :rank].flatten(0, 1))
    order = sigmas.argsort(descending=True, stable=True)
    squares = torch.nn.functional.pad(sigmas[order].cpu().double().div(unit).square(), (0, 1))
    tails = squares.flip(0).cumsum(0).flip(0) + lost
    errors = (tails / (float(tails[0]) or 1.0)).sqrt()
    kept = min(
        terms or len(order), len(order) if tol is None else max(1, int((errors[:-1] > tol).sum()))
    )
    order = order[:kept]
    parents = [order // (len(sigmas) // len(level)) for level in (*levels, nodes)]
    factors = [level[rows].T for level, rows in zip((*levels, nodes), parents, strict=True)]
    result = TTr1(sigmas[order], factors, float(errors[kept]), parents[0])
    return result if isinstance(x, Tensor) else result.as_arrays()
