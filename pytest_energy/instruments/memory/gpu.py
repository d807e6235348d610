"""GPU memory: exact from torch's allocator, and otherwise sampled from the whole card."""

from collections.abc import Callable, Sequence
from sys import modules
from typing import Any

from ...sources.protocol import KnowsMemory
from ..accelerators import real, started_in_torch

_RESET = "reset_peak_memory_stats"


def cards_bytes(gpus: Sequence[KnowsMemory]) -> int | None:
    known = [used for gpu in gpus if (used := gpu.used_bytes()) is not None]
    return sum(known) if known else None


def _devices(backend: Any) -> list[int]:
    """Those that hold memory, and those that `empty_cache()` has left with only a peak."""
    return [
        index
        for index in range(backend.device_count())
        if backend.memory_reserved(index)
        or (not backend.memory_allocated(index) and backend.max_memory_allocated(index))
    ]


def torch_peak(backend: Any) -> int:
    return sum(backend.max_memory_allocated(index) for index in _devices(backend))


def reset_torch_peak(backend: Any) -> int:
    """Gives the bytes in use now."""
    for index in _devices(backend) if real(backend, _RESET) else ():
        backend.reset_peak_memory_stats(index)
    return torch_peak(backend)


def before_torch_resets(action: Callable[[], None]) -> Callable[[], None] | None:
    """Call `action` whenever the program is about to erase a GPU's peak. Gives the way to stop."""
    if "torch" not in modules:
        return None
    torch = modules["torch"]

    def hook(private: str, module: Any) -> Callable[[], None] | None:
        # A module's public ways to reset end in one private function, in the versions that have it.
        return _before(action, real(torch, "_C"), private) or _before(action, module, _RESET)

    hooks = [
        hook(f"_{name}_resetPeakMemoryStats", started_in_torch(name)) for name in ("cuda", "xpu")
    ]
    if not any(hooks):
        return None
    hooks.append(hook("_accelerator_resetPeakStats", real(torch, "accelerator")))

    def undo() -> None:
        for unhook in filter(None, hooks):
            unhook()

    return undo


def _before(action: Callable[[], None], owner: Any, name: str) -> Callable[[], None] | None:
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
