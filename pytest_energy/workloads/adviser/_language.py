"""A language model, whose quality is its perplexity on the user's text."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from pytest_energy.workloads.adviser._outputs import ONE_SIDED_99, Outputs, floats, tensors_in


@dataclass(frozen=True)
class Perplexity:
    """Of the `original` and the `new` model, on text that no layer was fitted to.

    Example:
        >>> print(Perplexity(80.0, 82.0, 0.031))
        80 to 82 (+2.5%, at most +3.1%)
    """

    original: float
    new: float
    high: float
    """The growth to expect at most on as much other text: a one-sided 99% bound."""

    @classmethod
    def of(cls, found: Outputs, expected: Outputs) -> "Perplexity":
        """From the outputs of `next_tokens`."""
        new, old = (torch.cat([b[0].cpu() for b in side]).double() for side in (found, expected))
        lost = old - new
        # Twice the variance: the other text is a sample too.
        margin = ONE_SIDED_99 * (2 * lost.var() / len(lost)).sqrt() if len(lost) > 1 else math.inf
        high = float((lost.mean() + margin).expm1())
        return cls(float((-old.mean()).exp()), float((-new.mean()).exp()), high)

    @property
    def growth(self) -> float:
        """As a share of the original's."""
        return self.new / self.original - 1

    def __str__(self) -> str:
        return (
            f"{self.original:.4g} to {self.new:.4g} ({self.growth:+.1%}, at most {self.high:+.1%})"
        )


def _ids(batch: Any) -> Any:
    given = batch["input_ids"] if isinstance(batch, dict) and "input_ids" in batch else batch
    return next((leaf for leaf in tree_leaves(given) if isinstance(leaf, Tensor)), None)


def _scores(output: Any, ids: Tensor) -> Any:
    parts = floats(tensors_in(output))
    return next((part for part in parts if part.shape[:-1] == ids.shape), None)


def next_tokens(batch: Any, output: Any) -> list[Tensor]:
    """For each token but the first: its log-probability, and the one that was likeliest there.

    Padding is left out. The scores themselves are too large to keep, and they have a common offset
    that means nothing and hides their error.
    """
    ids = _ids(batch)
    mask = batch.get("attention_mask") if isinstance(batch, dict) else None
    is_text = (mask if mask is not None and mask.shape == ids.shape else torch.ones_like(ids)) != 0
    counted = is_text[:, :-1] & is_text[:, 1:]
    scores = _scores(output, ids)[:, :-1][counted].float()
    losses = nn.functional.cross_entropy(scores, ids[:, 1:][counted].long(), reduction="none")
    return [-losses, scores.argmax(1)]


def is_language_model(model: nn.Module, batch: Any, call: Callable[[Any], Any]) -> bool:
    """Whether it scores a vocabulary at each token, from the tokens up to there and no later."""
    ids = _ids(batch)
    if ids is None or ids.dtype not in (torch.int32, torch.int64) or ids.ndim != 2:
        return False
    scores = _scores(call(batch), ids)
    sizes = [each.num_embeddings for each in model.modules() if isinstance(each, nn.Embedding)]
    if scores is None or scores.shape[-1] not in sizes or ids.max() >= scores.shape[-1]:
        return False

    def feels(changed: slice, watched: slice) -> bool:
        other = ids.clone()
        other[:, changed] = (other[:, changed] + 1) % scores.shape[-1]
        found = _scores(call(tree_map(lambda leaf: other if leaf is ids else leaf, batch)), ids)
        return not torch.allclose(found[:, watched], scores[:, watched], rtol=1e-5, atol=1e-5)

    earlier, last = slice(0, -1), slice(-1, None)
    return feels(earlier, last) and not feels(last, earlier)
