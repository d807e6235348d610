"""Noticing that factors have changed, for less than it costs to contract them again."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

_SAMPLES = 32

Stamp = list[object]


@lru_cache(maxsize=256)
def _places(count: int) -> Tensor:
    """Spread over a tensor by a large prime, so that they do not line up in one column."""
    return torch.arange(min(count, _SAMPLES), device="cpu") * 1_000_003 % count


def stamp(tensors: Sequence[Tensor], thorough: bool) -> Stamp:
    """Something that differs once the tensors have been edited.

    torch counts the edits of a tensor, but not those made through `.data` or by a fused optimizer.
    So on a CPU, where reading waits for no device, the stamp also has a sample of the values, and
    if `thorough` their sum. No counter of operations sees the reading.
    """
    marks: Stamp = []
    with torch._C._DisableTorchDispatch(), torch.no_grad():
        for tensor in tensors:
            marks += tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version
            if tensor.is_cpu:
                marks.append(tensor.take(_places(tensor.numel())).tolist())
                if thorough:
                    wide = torch.promote_types(tensor.dtype, torch.float32)
                    marks.append(tensor.sum(dtype=wide).item())
    return marks
