"""Large matrix products on a CPU."""

import torch
from torch import Tensor

from pytest_energy.sources.processor import this_processor

_LEAST_MACS = 2**23
_LEAST_SIDE = 16
_LEAST_ROWS = 256
"""With fewer, repacking the matrix takes longer than oneDNN saves."""
_IMAGE_COUNTS = range(16, 65)
"""On one thread, torch gives oneDNN a 1×1 convolution only if it has at least 16 images."""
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


def capturing() -> bool:
    """Whether this call is being turned into a graph, to be run on other values and sizes."""
    return torch.compiler.is_compiling() or torch._C._is_tracing()


def is_watched() -> bool:
    """Whether this call is compiled, traced or counted, and so must use torch's own operators."""
    return capturing() or bool(torch._C._len_torch_dispatch_stack())


def cost_of_torchs_own() -> float:
    """Of a MAC in `torch.mm` or `bmm`, beside the best. A counted call is the same everywhere."""
    return 2.0 if _ONEDNN_IS_FASTER and not is_watched() else 1.0


def linear(x: Tensor, matrix: Tensor, bias: Tensor | None = None) -> Tensor:
    """As torch's, with its gradients. A call that is counted or traced is always torch's own."""
    if not (images := _images_for_onednn(x, matrix)):
        return torch.nn.functional.linear(x, matrix, bias)
    pixels = x.reshape(images, 1, -1, x.shape[-1]).contiguous().permute(0, 3, 1, 2)
    kernel = matrix.contiguous().view(len(matrix), 1, 1, -1).permute(0, 3, 1, 2)
    return torch.conv2d(pixels, kernel, bias).permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


def _images_for_onednn(x: Tensor, matrix: Tensor) -> int:
    """How many images to cut the rows into, or 0 if a convolution would gain nothing."""
    if cost_of_torchs_own() == 1 or x.is_nested or torch.is_autocast_enabled("cpu"):
        return 0
    rows = x.numel() // max(1, x.shape[-1])
    is_plain = x.is_cpu and x.dtype == matrix.dtype == torch.float32
    if not (is_plain and rows >= _LEAST_ROWS and is_large(rows, x.shape[-1], len(matrix))):
        return 0
    return next((count for count in _IMAGE_COUNTS if rows % count == 0), 0)
