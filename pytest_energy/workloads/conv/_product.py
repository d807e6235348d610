"""Large matrix products on a CPU."""

import torch
from torch import Tensor

_LEAST_MACS = 2**23
_LEAST_SIDE = 16
_HAS_ONEDNN = torch.backends.mkldnn.is_available()  # type: ignore[no-untyped-call]


def is_large(rows: int, inner: int, columns: int) -> bool:
    return rows * inner * columns >= _LEAST_MACS and min(rows, inner, columns) >= _LEAST_SIDE


def multiply(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. Either way it counts as the same operations.

    `torch.mm` uses MKL, which on AMD's AVX-512 cores has half the speed of oneDNN's convolution.
    """
    if not (left.is_cpu and is_large(len(left), left.shape[1], len(right))):
        return left @ right.T
    left, right = left.contiguous(), right.contiguous()
    onednn = _HAS_ONEDNN and torch.backends.mkldnn.enabled
    if not (onednn and left.dtype == right.dtype == torch.float32):
        return left @ right.T
    image = left.view(1, 1, *left.shape).permute(0, 3, 1, 2)
    kernel = right.view(len(right), 1, 1, -1).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, kernel, None, (0, 0), (1, 1), (1, 1), 1)
    return result.permute(0, 2, 3, 1).reshape(len(left), len(right))
