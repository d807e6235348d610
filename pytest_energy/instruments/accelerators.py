"""Waiting for queued work, in frameworks that the program has already imported and started."""

from sys import modules, platform
from typing import Any

from ..warning import CodedWarning

_MPS = CodedWarning(
    "work on Apple's GPU (MPS) was waited for, but its energy is not in the figure", "mps"
)


def real(thing: Any, path: str) -> Any:
    """An attribute such as ``cuda.synchronize``, or None if it is missing, or a test's mock."""
    for name in path.split("."):
        if thing is None or type(thing).__module__.endswith("mock"):
            return None
        thing = getattr(thing, name, None)
    return None if type(thing).__module__.endswith("mock") else thing


def started_in_torch(backend: str) -> Any:
    """`torch.cuda` or its like, if it is in use. Starting it here would cost seconds and memory."""
    started = "torch" in modules and real(modules["torch"], f"{backend}.is_initialized")
    return getattr(modules["torch"], backend) if started and started() else None


def torch_cuda() -> Any:
    return started_in_torch("cuda")


def torch_gpu() -> Any:
    """`torch.cuda`, which serves AMD's GPUs too, or Intel's `torch.xpu`, if one is in use."""
    return torch_cuda() or started_in_torch("xpu")


def _wait_for_devices(backend: Any) -> None:
    if not real(backend, "memory_reserved"):
        backend.synchronize()
        return
    count = backend.device_count()
    for index in range(count):
        # Waiting on a GPU that the program never touched would create a context there.
        if count == 1 or backend.memory_reserved(index):
            backend.synchronize(index)


def _wait_for_torch() -> CodedWarning | None:
    torch = modules["torch"]
    added = real(torch, "_C._get_privateuse1_backend_name")  # by another package, as `npu` is
    for name in ("cuda", "xpu", "mtia", *([added()] if added else [])):
        if real(backend := started_in_torch(name), "synchronize"):
            _wait_for_devices(backend)
    has_mps = platform == "darwin" and real(torch, "backends.mps.is_available")
    if has_mps and has_mps() and torch.mps.current_allocated_memory():
        torch.mps.synchronize()
        return _MPS
    return None


def _wait_for_cupy() -> None:
    pool = real(modules["cupy"], "get_default_memory_pool")
    try:
        in_use = pool and pool().total_bytes()
    except RuntimeError:  # there is no driver, so there is no work either
        return
    if in_use:
        modules["cupy"].cuda.Device().synchronize()


def _wait_for_jax() -> None:
    """A device works in order, so a last tiny task waits even for results that were dropped."""
    started = real(modules.get("jax._src.xla_bridge"), "backends_are_initialized")
    if started and started() and real(jax := modules["jax"], "device_put"):
        for device in jax.local_devices():
            jax.block_until_ready(-jax.device_put(0, device))


_FRAMEWORKS = {"torch": _wait_for_torch, "cupy": _wait_for_cupy, "jax": _wait_for_jax}


def wait_for_queued_work() -> list[CodedWarning]:
    warnings = []
    for name in _FRAMEWORKS:
        try:
            if name in modules and (warning := _FRAMEWORKS[name]()):
                warnings.append(warning)
        except Exception as error:
            text = f"{name}'s queued work was not waited for, and may be missing: {error!r}"
            warnings.append(CodedWarning(text, "not-awaited"))
    return warnings
