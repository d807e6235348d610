"""Setting a test's patches aside while we read files and start processes.

A test fails in its call phase, so it is judged while its fixtures, and their fakes, are alive.
"""

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

_OURS = sys.stdlib_module_names | {"pytest_energy"}
_WITH_CLASSES = ("pathlib", "subprocess", "socket", "tempfile")


class Originals:
    def __init__(self) -> None:
        self._saved: list[tuple[Any, str, object]] = []

    def remember(self) -> None:
        """Note the functions, classes and imports of the standard library and of this package."""
        modules = [m for name, m in list(sys.modules.items()) if name.partition(".")[0] in _OURS]
        owners: list[Any] = [module for module in modules if type(module) is ModuleType]
        for module in filter(None, map(sys.modules.get, _WITH_CLASSES)):
            owners += [value for value in vars(module).values() if type(value) is type]
        self._saved = [
            (owner, name, value)
            for owner in owners
            for name, value in list(vars(owner).items())
            if callable(value) or type(value) is ModuleType
        ]

    @contextlib.contextmanager
    def restored(self) -> Iterator[None]:
        patched = [
            (owner, name, original, now)
            for owner, name, original in self._saved
            if (now := owner.__dict__.get(name, original)) is not original
        ]
        for owner, name, original, _ in patched:
            setattr(owner, name, original)
        try:
            yield
        finally:
            for owner, name, _, patch in patched:
                setattr(owner, name, patch)
