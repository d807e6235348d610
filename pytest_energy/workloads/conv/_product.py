"""Large matrix products on a CPU."""

import torch
from torch import Tensor

from pytest_energy.sources.processor import this_processor

_LEAST_MACS = 2**23
_LEAST_SIDE = 16
_ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in this_processor().model
)
"""There MKL, behind `torch.mm`, has half the speed of oneDNN. On Intel's cores it is ahead."""


def is_large(rows: int, inner: int, columns: int) -> bool:
    return rows * inner * columns >= _LEAST_MACS and min(rows, inner, columns) >= _LEAST_SIDE


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. Either way it counts as the same operations."""
    if not (left.is_cpu and is_large(len(left), left.shape[1], len(right))):
        return left @ right.T
    left, right = left.contiguous(), right.contiguous()
    onednn = _ONEDNN_IS_FASTER and torch.backends.mkldnn.enabled
    if not (onednn and left.dtype == right.dtype == torch.float32):
        return left @ right.T
    image = left.view(1, 1, *left.shape).permute(0, 3, 1, 2)
    kernel = right.view(len(right), 1, 1, -1).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, kernel, None, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(len(left), len(right))
