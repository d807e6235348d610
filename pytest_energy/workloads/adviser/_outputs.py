"""How far one model's outputs are from another's."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any

import torch
from torch import Tensor

ONE_SIDED_99 = 2.326
"""Not 95%: the adviser tries several models on the same answers, and keeps the luckiest."""


def tensors_in(output: Any) -> list[Tensor]:
    """Every tensor in tuples, lists, dicts and dataclasses, each with at least one axis."""
    if isinstance(output, Tensor):
        return [output if output.ndim else output[None]]
    if is_dataclass(output):
        output = [getattr(output, each.name) for each in fields(output)]
    parts = output.values() if isinstance(output, Mapping) else output
    listed = isinstance(output, Mapping | list | tuple)
    return [tensor for part in parts for tensor in tensors_in(part)] if listed else []


def floats(parts: Sequence[Tensor]) -> list[Tensor]:
    return [part for part in parts if part.is_floating_point()]


def norm(parts: Iterable[Tensor]) -> float:
    # On the CPU, since Apple's GPUs have no float64.
    return math.hypot(*(float(part.detach().cpu().double().norm()) for part in parts))


def _are_scores(part: Tensor) -> bool:
    return part.ndim in (2, 3) and part.shape[-1] > 1


def spread(parts: Sequence[Tensor]) -> float:
    """The share of the floats' size that is left without their mean, or without each row's."""
    centred = (p - (p.mean(-1, True) if _are_scores(p) else p.mean()) for p in floats(parts))
    return norm(centred) / (norm(floats(parts)) or 1.0) or 1.0


def answers(parts: Sequence[Tensor]) -> list[Tensor]:
    """The top class of each output that can be scores, and each output of integers."""
    scores = [part for part in floats(parts) if _are_scores(part)]
    whole = [part for part in parts if not part.is_floating_point() and not part.is_complex()]
    return [*(part.argmax(-1) for part in scores), *whole]


@dataclass(frozen=True)
class Agreement:
    """How many answers stayed the `same`, of a `total` that no layer was fitted to.

    Example:
        >>> print(Agreement(250, 256))
        250 of 256 (97.7%, at least 94.3%)
    """

    same: int
    total: int

    @property
    def share(self) -> float:
        """Of the answers that were checked."""
        return self.same / self.total

    @property
    def low(self) -> float:
        """The share to expect at least on other inputs: Wilson's one-sided 99% bound."""
        z, n, p = ONE_SIDED_99, self.total, self.share
        spread = z * math.sqrt(p * (1 - p) / n + (z / n) ** 2 / 4)
        return (p + z**2 / (2 * n) - spread) / (1 + z**2 / n)

    def __str__(self) -> str:
        return f"{self.same} of {self.total} ({self.share:.1%}, at least {self.low:.1%})"


Outputs = Sequence[Sequence[Tensor]]
"""For each batch, the tensors of its output."""


def _same_shapes(found: Outputs, expected: Outputs) -> bool:
    return [[t.shape for t in batch] for batch in found] == [
        [t.shape for t in batch] for batch in expected
    ]


def relative_error(found: Outputs, expected: Outputs) -> float:
    """Of the floats. It is infinite where shapes differ, or a value is not finite."""
    if not _same_shapes(found, expected):
        return math.inf
    new, old = ([t for batch in side for t in floats(batch)] for side in (found, expected))
    gap = norm(a.cpu().double() - b.cpu().double() for a, b in zip(new, old, strict=True))
    return gap / (norm(old) or 1.0) if gap < math.inf else math.inf


def agreement(found: Outputs, expected: Outputs) -> Agreement | None:
    """Of the output that agrees least, so that a mask that is passed through hides nothing."""
    counts: dict[int, Agreement] = {}
    for new, old in zip(found, expected, strict=True):
        given = answers(new)
        for index, right in enumerate(answers(old)):
            comparable = index < len(given) and given[index].shape == right.shape
            same = int((given[index] == right).sum()) if comparable else 0
            so_far = counts.get(index, Agreement(0, 0))
            counts[index] = Agreement(so_far.same + same, so_far.total + right.numel())
    counted = [count for count in counts.values() if count.total]
    return min(counted, key=lambda count: count.low, default=None)


def error_that_loses(expected: Outputs, share: float) -> float:
    """About the relative error at which random noise leaves only `share` of the answers."""
    generator = torch.Generator().manual_seed(0)

    def noisy(part: Tensor, error: float) -> Tensor:
        if not part.is_floating_point():
            return part
        noise = torch.randn(part.shape, generator=generator, device="cpu").to(part)
        return part + noise * error * part.float().square().mean().sqrt()

    for error in (0.01 * 1.3**step for step in range(20)):
        found = agreement([[noisy(t, error) for t in batch] for batch in expected], expected)
        if found and found.share < share:
            return error
    return math.inf
