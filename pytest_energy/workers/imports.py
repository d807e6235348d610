"""What a worker has loaded, so that pytest can tell whether the two sides are comparable."""

import contextlib
import sys
from types import ModuleType

from ..runtime.system import os


class Imports:
    def __init__(self) -> None:
        self._told = {"__main__"}

    def news(self) -> dict[str, str]:
        """The file of each module and shared library that is new since the last call."""
        found = {}
        for name in (new := list(sys.modules.keys() - self._told)):
            # Not getattr, which would wake a lazy module.
            if issubclass(type(module := sys.modules.get(name)), ModuleType):
                file = object.__getattribute__(module, "__dict__").get("__file__")
                found[name] = file if isinstance(file, str) else ""
        found |= {file: file for file in _shared_libraries() - self._told}
        self._told.update(new, found)
        return found


def _shared_libraries() -> set[str]:
    """Those that ctypes or cffi opened are no modules. Only Linux lists them this cheaply."""
    text = b""
    with contextlib.suppress(OSError):
        maps = os.open("/proc/self/maps", os.O_RDONLY)
        text = b"".join(iter(lambda: os.read(maps, 65536), b""))
        os.close(maps)
    code = (line for line in text.splitlines() if b" r-xp " in line and b".so" in line)
    paths = (line.split(maxsplit=5)[-1] for line in code)
    return {path.decode(sys.getfilesystemencoding(), "surrogateescape") for path in paths}
