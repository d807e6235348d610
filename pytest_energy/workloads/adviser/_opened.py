"""Modules that hide their matrix products, rebuilt from `Linear` layers that can be replaced."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn


def _linear(weight: Tensor, bias: Tensor | None) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = nn.Parameter(weight.detach().clone(memory_format=torch.contiguous_format))
    if bias is not None:
        layer.bias = nn.Parameter(bias.detach().clone())
    return layer


def _additive(mask: Tensor, like: Tensor) -> Tensor:
    """Torch's attention takes True for a place that is hidden."""
    if mask.is_floating_point():
        return mask.to(like.dtype)
    return like.new_zeros(mask.shape).masked_fill(mask, -math.inf)


class OpenAttention(nn.Module):
    """`nn.MultiheadAttention`, with a `Linear` for each of its four projections."""

    in_proj_weight = in_proj_bias = None
    _qkv_same_embed_dim = False  # or torch's encoder layer would run a fused kernel instead

    def __init__(self, original: nn.MultiheadAttention) -> None:
        super().__init__()
        self.embed_dim, self.num_heads = original.embed_dim, original.num_heads
        self.batch_first, self.dropout = original.batch_first, original.dropout
        weights: Any = original.q_proj_weight, original.k_proj_weight, original.v_proj_weight
        if original.in_proj_weight is not None:
            weights = original.in_proj_weight.chunk(3)
        biases = [None] * 3 if original.in_proj_bias is None else original.in_proj_bias.chunk(3)
        self.q_proj, self.k_proj, self.v_proj = map(_linear, weights, biases)
        self.out_proj = _linear(original.out_proj.weight, original.out_proj.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        if is_causal and attn_mask is None:
            raise RuntimeError("is_causal only describes attn_mask, which is missing")
        batch_axis, is_batch = 0 if self.batch_first else 1, query.ndim == 3

        def in_heads(x: Tensor) -> Tensor:
            x = x.movedim(batch_axis, 0) if is_batch else x[None]
            return torch.unflatten(x, -1, (self.num_heads, -1)).transpose(1, 2)

        q, k, v = map(in_heads, (self.q_proj(query), self.k_proj(key), self.v_proj(value)))
        mask = None if attn_mask is None else _additive(attn_mask, q)
        if mask is not None and mask.ndim == 3:
            mask = torch.unflatten(mask, 0, (-1, self.num_heads))
        if key_padding_mask is not None:
            padding = _additive(key_padding_mask, q).reshape(len(q), 1, 1, -1)
            mask = padding if mask is None else mask + padding
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            scores = q @ k.mT / q.shape[-1] ** 0.5 + (0 if mask is None else mask)
            weights = nn.functional.dropout(scores.softmax(-1), dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if is_batch else weights[0]
        else:
            mixed = nn.functional.scaled_dot_product_attention(q, k, v, mask, dropout)
        mixed = mixed.transpose(1, 2).flatten(2)
        return self.out_proj(mixed.movedim(0, batch_axis) if is_batch else mixed[0]), weights


def opened(module: Any) -> nn.Module | None:
    """What takes the module's place, or None if it is of no such kind. It is left as it is."""
    new: Any
    if module._forward_hooks or module._forward_pre_hooks:
        return None
    if type(module).__name__ == "Conv1D" and hasattr(module, "nf"):  # GPT-2's transposed Linear
        new = _linear(module.weight.T, module.bias)
    elif type(module) is nn.MultiheadAttention and module.bias_k is None:
        new = None if module.add_zero_attn else OpenAttention(module)
    elif isinstance(module, nn.TransformerEncoder):
        # Only the fused kernel takes the nested tensors that it would make of padded input.
        new = copy.copy(module)
        new.use_nested_tensor = False
    else:
        return None
    if new is not None:
        new.was_opened = True
        new.train(module.training)
    return new  # type: ignore[no-any-return]


def open_all(model: nn.Module, tied: set[nn.Module]) -> nn.Module | None:
    """The model with its modules opened in place, or None if there was none to open."""
    holder, done = nn.ModuleDict({"model": model}), dict[nn.Module, nn.Module | None]()
    for name, module in list(holder.named_modules(remove_duplicate=False)):
        if module not in done:
            done[module] = opened(module) if tied.isdisjoint(module.modules()) else None
        if (new := done[module]) is not None:
            holder.set_submodule(name, new)
    return holder["model"] if any(new is not None for new in done.values()) else None
