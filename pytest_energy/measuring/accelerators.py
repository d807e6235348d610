"""Waiting for GPU work, in frameworks that the program has already imported and started."""

import sys
from typing import Any

MPS_WARNING = "work on Apple's GPU (MPS) was waited for, but its energy is not in the figure"


def torch_cuda() -> Any:
    """`torch.cuda` if it is in use. Starting it here would cost seconds and GPU memory."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    # Another thread may be in the middle of importing it.
    started = getattr(cuda, "is_initialized", None)
    return cuda if started is not None and started() else None


def devices_in_use(cuda: Any) -> list[int]:
    """Leaves out GPUs that the program never touched: waiting on one creates a context there."""
    count = cuda.device_count()
    if count == 1:
        return [0]
    return [index for index in range(count) if cuda.memory_reserved(index)]


def uses_mps() -> bool:
    if sys.platform != "darwin" or "torch.mps" not in sys.modules:
        return False
    torch = sys.modules["torch"]
    return bool(torch.backends.mps.is_available() and torch.mps.current_allocated_memory())


def synchronize() -> None:
    modules = sys.modules
    if "torch" in modules:
        if cuda := torch_cuda():
            for index in devices_in_use(cuda):
                cuda.synchronize(index)
        if uses_mps():
            modules["torch"].mps.synchronize()
    if "cupy" in modules and modules["cupy"].get_default_memory_pool().total_bytes():
        modules["cupy"].cuda.Device().synchronize()
