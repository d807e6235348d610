"""GPU memory: exact from torch's allocator, and otherwise sampled from the whole card."""

from collections.abc import Callable, Sequence
from sys import modules
from typing import Any

from ...sources.protocol import KnowsMemory
from ..accelerators import real, torch_cuda


def cards_bytes(gpus: Sequence[KnowsMemory]) -> int | None:
    known = [used for gpu in gpus if (used := gpu.used_bytes()) is not None]
    return sum(known) if known else None


def _devices(cuda: Any) -> list[int]:
    """Those that hold memory, and those that `empty_cache()` has left with only a peak."""
    return [
        index
        for index in range(cuda.device_count())
        if cuda.memory_reserved(index)
        or (not cuda.memory_allocated(index) and cuda.max_memory_allocated(index))
    ]


def torch_peak(cuda: Any) -> int:
    return sum(cuda.max_memory_allocated(index) for index in _devices(cuda))


def reset_torch_peak(cuda: Any) -> int:
    """Gives the bytes in use now."""
    for index in _devices(cuda) if real(cuda, "reset_peak_memory_stats") else ():
        cuda.reset_peak_memory_stats(index)
    return torch_peak(cuda)


def before_torch_resets(action: Callable[[], None]) -> Callable[[], None] | None:
    """Call `action` whenever the program is about to erase CUDA's peak. Gives the way to stop."""
    if "torch" not in modules:
        return None
    # Every public way to reset ends in this private function, in the versions that have it.
    owner, name = real(modules.get("torch"), "_C"), "_cuda_resetPeakMemoryStats"
    if not real(owner, name):
        owner, name = torch_cuda(), "reset_peak_memory_stats"
    if not (original := real(owner, name)):
        return None

    def reset(*args: Any, **kwargs: Any) -> Any:
        action()
        return original(*args, **kwargs)

    def undo() -> None:
        if getattr(owner, name) is reset:
            setattr(owner, name, original)

    setattr(owner, name, reset)
    return undo
