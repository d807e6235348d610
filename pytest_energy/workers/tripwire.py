"""Noting when a process runs, loads or reads what a change has touched.

The Python programs that a test starts load a copy of this file, so it imports only the standard
library. It slows a process, so none that has it is ever timed.
"""

import os
import sys
import threading
from types import CodeType, FrameType, FunctionType
from typing import Any

RUNS, LOADS, READS = "runs", "loads", "reads"
NAMES = "names"
"""Code that ran mentions a way to a changed function, which it did not take this time."""

_system: Any = __import__("nt" if sys.platform == "win32" else "posix")
"""No fake file system replaces its functions."""
_APPEND = os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0)
_TOOL = 4
"""A number that `sys.monitoring` has not set aside for another kind of tool."""
_PATHS = (str, bytes, os.PathLike)
_IMPORTERS = ("importlib._bootstrap", "_frozen_importlib", "_pytest.", "linecache")
_MERELY_LOOKING = ("_pytest.", "pluggy.", "pytest_energy.", "typing", "dataclasses", "inspect")


class Tripwire:
    """Appends a line to the `journal` for each event that is not among those `noted` already.

    Args:
        files: The real paths of all that changed. A line names one by its place here.
        functions: By file, the first lines of the functions that changed.
        modules: The files in which more than the bodies of functions changed.
        ways: For a name by which code may come to a changed function, its file and first line.
        project: The folder whose code is searched for those names.
    """

    def __init__(
        self,
        journal: str,
        files: list[str],
        functions: dict[str, list[int]],
        modules: list[str],
        ways: dict[str, tuple[str, int]],
        project: str,
    ) -> None:
        self._journal, self._modules = journal, set(modules)
        self._ways, self._names, self._project = ways, frozenset(ways), project
        self._numbers = {file: number for number, file in enumerate(files)}
        self._functions = {file: set(lines) for file, lines in functions.items()}
        self._lines: dict[str, set[int] | None] = {}
        """As `_functions`, by a code object's name for its file. None outside the project."""
        self.noted: set[tuple[str, str, int]] = set()

    def start(self) -> None:
        """In this thread, and in the threads and forks that come of it."""
        for module in list(sys.modules.values()):  # the project may be one that pytest needs
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str):
                self._note(READS, file)
        sys.addaudithook(self._audit)
        if not self._functions:
            return
        if sys.version_info >= (3, 12):
            sys.monitoring.use_tool_id(_TOOL, "pytest-energy")
            sys.monitoring.register_callback(_TOOL, sys.monitoring.events.PY_START, self._on_start)
            sys.monitoring.set_events(_TOOL, sys.monitoring.events.PY_START)
        else:
            threading.settrace(self._trace)
            sys.settrace(self._trace)

    def is_whole(self) -> bool:
        """False once other code has taken the place of its tracer."""
        is_safe = sys.version_info >= (3, 12) or not self._functions
        return is_safe or sys.gettrace() == self._trace == threading.gettrace()

    if sys.version_info >= (3, 12):

        def _on_start(self, code: CodeType, offset: int) -> object:
            """Unchanged code comes here only once, and then runs at full speed."""
            return None if self._meet(code) else sys.monitoring.DISABLE

    def _trace(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if self._lines.get(code.co_filename, ()) is not None:
            self._meet(code)

    def _meet(self, code: CodeType) -> bool:
        """Tells whether it is a changed function's, or names one."""
        name = code.co_filename
        if name not in self._lines:
            file = os.path.realpath(name)
            is_own = file.startswith(self._project) and "site-packages" not in file
            self._lines[name] = self._functions.get(file, set() if is_own else None)
        if (lines := self._lines[name]) is None:
            return False
        # A module or a lambda may begin on the same line.
        if code.co_firstlineno in lines and not code.co_name.startswith("<"):
            self._note(RUNS, name, code.co_firstlineno)
        elif self._names.isdisjoint(code.co_names):
            return False
        else:
            self._note(NAMES, *self._ways[min(self._names.intersection(code.co_names))])
        return True

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__":  # first, since each step of the tracer comes here
            if arguments[1] == "__code__" and type(arguments[0]) is FunctionType:
                self._on_taking_code(arguments[0], sys._getframe().f_back)
        elif event == "exec" and isinstance(arguments[0], CodeType):
            if os.path.realpath(arguments[0].co_filename) in self._modules:
                self._note(LOADS, arguments[0].co_filename)
        elif event in ("open", "sqlite3.connect") and isinstance(arguments[0], _PATHS):
            file = os.fsdecode(arguments[0])
            if event != "open" and file.startswith("file:"):
                file = file.removeprefix("file:").partition("?")[0]
            if "\0" not in file and not (file.endswith(".py") and _is_import(sys._getframe())):
                self._note(READS, file)

    def _on_taking_code(self, function: FunctionType, caller: FrameType | None) -> None:
        """A compiler such as Numba runs a function without calling it."""
        if caller is None or caller.f_globals is globals():
            return
        wants_source = caller.f_code.co_name == "getfile"
        if wants_source or not _module_of(caller).startswith(_MERELY_LOOKING):
            self._meet(function.__code__)

    def _note(self, kind: str, file: str, line: int = 0) -> None:
        if (kind, file, line) in self.noted:
            return
        self.noted.add((kind, file, line))
        if (number := self._numbers.get(os.path.realpath(file))) is None:
            return
        try:
            journal = _system.open(self._journal, _APPEND)
        except OSError:  # the program has outlived the comparison
            return
        _system.write(journal, f"{kind} {number} {line}\n".encode())
        _system.close(journal)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_import(frame: FrameType) -> bool:
    """Whether one of the nearest callers reads source to import it, or to show a line of it."""
    for _ in range(3):
        if frame.f_back is None:
            return False
        if _module_of(frame := frame.f_back).startswith(_IMPORTERS):
            return True
    return False
