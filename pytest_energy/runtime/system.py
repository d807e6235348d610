"""Private copies of the built-in modules that measuring relies on.

freezegun, gevent, eventlet, pyfakefs and `mock.patch` replace functions in `time`, `os` and
`_thread`, maybe before we are imported. Loading such a built-in module again gives new function
objects that nobody else knows. Whatever runs during a window uses these.
"""

import sys
from importlib.machinery import BuiltinImporter, PathFinder
from typing import TYPE_CHECKING, Any


def _private_copy(name: str) -> Any:
    spec: Any = BuiltinImporter.find_spec(name) or PathFinder.find_spec(name)
    module = spec.loader.create_module(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import _thread as thread
    import gc
    import math
    import os
    import resource
    import time
else:
    gc, math, time, thread = map(_private_copy, ("gc", "math", "time", "_thread"))
    os = _private_copy("nt" if sys.platform == "win32" else "posix")
    resource = None if sys.platform == "win32" else _private_copy("resource")

__all__ = ["epoch", "gc", "math", "os", "read_at", "read_file", "resource", "thread", "time"]


def epoch() -> float:
    """The true date, in seconds since 1970. time-machine patches it in C, so in our copy too."""
    hatch = getattr(sys.modules.get("time_machine"), "escape_hatch", None)
    return float(hatch.time.time()) if hatch and hatch.is_travelling() else time.time()


def read_file(path: str) -> bytes:
    """The content of a small file, such as one in /proc."""
    file = os.open(path, os.O_RDONLY)
    try:
        return os.read(file, 65536)
    finally:
        os.close(file)


def _seek_and_read(file: int, size: int, offset: int) -> bytes:
    os.lseek(file, offset, 0)
    return os.read(file, size)


read_at = _seek_and_read if sys.platform == "win32" else os.pread
"""Read an open file again, which is quicker than opening it."""
