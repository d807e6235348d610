"""Use TensorLy-Torch without changing the TensorLy backend that the rest of a program sees."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType


@cache
def import_tltorch() -> ModuleType:
    """Import `tltorch`, and undo the switch of backend that its import makes.

    Call this as late as possible. The switch happens once a process, so a program that has its
    own `import tltorch`, and counts on the switch, must get there first.
    """
    import tensorly

    previous = tensorly.get_backend()
    try:
        import tltorch
    finally:
        if tensorly.get_backend() != previous:
            tensorly.set_backend(previous)
    module: ModuleType = tltorch
    return module


@contextmanager
def torch_backend() -> Iterator[None]:
    """Make torch the backend of this thread for the length of the block."""
    import tensorly

    # Not tensorly.backend_context: on exit it sets every thread's default, even in its local mode.
    previous = tensorly.get_backend()
    if previous == "pytorch":
        yield
        return
    tensorly.set_backend("pytorch", local_threadsafe=True)
    try:
        yield
    finally:
        tensorly.set_backend(previous, local_threadsafe=True)
