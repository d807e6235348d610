"""What a worker has loaded and started, which tells whether the two sides are comparable."""

import contextlib
import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

from ..runtime import system
from .launch import IN_A_CHILD, journal_of, shared_libraries

_STARTED = "started "
_LONGEST_ARGUMENT = 4000
_BINARY = getattr(os, "O_BINARY", 0)


class Command(NamedTuple):
    """A program's start: its arguments, its folder, its PATH, and whether it got our PYTHONPATH."""

    arguments: list[str]
    folder: str
    path: str
    has_pythonpath: bool


def modules_in(loaded: Mapping[str, str]) -> dict[str, str]:
    """The file of each module and shared library, whether the worker loaded it or a child."""
    found = ((name, file) for name, file in loaded.items() if not name.startswith(_STARTED))
    return {name.removeprefix(IN_A_CHILD): file for name, file in found}


def commands_in(loaded: Mapping[str, str]) -> list[Command]:
    found = (name.removeprefix(_STARTED) for name in loaded if name.startswith(_STARTED))
    return [Command(*json.loads(text)) for text in found]


class GrowingFile:
    """A file to which several processes append lines. What it holds at first is passed over."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._read_bytes = os.path.getsize(path) if os.path.isfile(path) else 0

    def new_lines(self) -> list[bytes]:
        """The whole ones that were added since the last call."""
        lines = _read(self._path, self._read_bytes).split(b"\n")[:-1]
        self._read_bytes += sum(len(line) + 1 for line in lines)
        return lines


class Imports:
    """The record of one worker's modules and child processes. Make it before any test runs."""

    def __init__(self) -> None:
        self._told = {"__main__"}
        self._journal = journal_of(sys.executable)
        self._added, self._last_line = GrowingFile(self._journal), ""
        self._pythonpath = os.environ.get("PYTHONPATH", "")
        if os.path.isfile(self._journal):  # otherwise there is no other side
            self._watch_starts()

    def news(self) -> dict[str, str]:
        """What is new since the last call, for `modules_in` and `commands_in` to read."""
        found = {}
        for name in (new := list(sys.modules.keys() - self._told)):
            # Not getattr, which would wake a lazy module.
            if issubclass(type(module := sys.modules.get(name)), ModuleType):
                file = object.__getattribute__(module, "__dict__").get("__file__")
                found[name] = file if isinstance(file, str) else ""
        more = {file: file for file in shared_libraries(_read("/proc/self/maps"))}
        lines = self._added.new_lines()
        more |= dict(os.fsdecode(line).partition("\t")[::2] for line in set(lines))
        found |= {name: file for name, file in more.items() if name not in self._told}
        self._told.update(new, found)
        return found

    def _watch_starts(self) -> None:
        """An audit hook would see these too, but would slow every call of `id` or `open`."""

        def popen(_: object, args: Any, *__: Any, **options: Any) -> None:
            program, folder, env = map(options.get, ("executable", "cwd", "env"))
            self._note(
                [program, *(args if isinstance(args, list | tuple) else [args])], env, folder
            )

        def execute(program: Any, args: Any, env: Any = None, **_: Any) -> None:
            self._note([program, *args], env)

        _call_first(popen, subprocess.Popen, "__init__")
        _call_first(lambda command: self._note([command]), os, "system")
        for name in vars(os).keys() & {"execv", "execve", "posix_spawn", "posix_spawnp"}:
            _call_first(execute, os, name)

    def _note(self, arguments: list[Any], variables: Any = None, folder: Any = None) -> None:
        """In the journal, where it takes no memory of the code that is being measured."""
        variables = os.environ if variables is None else variables
        command = Command(
            [os.fsdecode(each)[:_LONGEST_ARGUMENT] for each in arguments if each],
            os.path.join(system.os.getcwd(), os.fsdecode(folder or "")),
            variables.get("PATH", os.defpath),
            variables.get("PYTHONPATH", "").startswith(self._pythonpath),
        )
        if (line := f"{_STARTED}{json.dumps(command)}\n") != self._last_line:
            self._last_line = line
            journal = system.os.open(self._journal, os.O_WRONLY | os.O_APPEND | _BINARY)
            system.os.write(journal, line.encode())
            system.os.close(journal)


def _call_first(note: Callable[..., None], owner: Any, name: str) -> None:
    function = getattr(owner, name)

    @functools.wraps(function)
    def noting(*arguments: Any, **options: Any) -> Any:
        with contextlib.suppress(Exception):  # it is for the function to refuse bad arguments
            note(*arguments, **options)
        return function(*arguments, **options)

    setattr(owner, name, noting)


def _read(path: str, start: int = 0) -> bytes:
    """Nothing, if there is no such file."""
    text = b""
    with contextlib.suppress(OSError):
        file = system.os.open(path, os.O_RDONLY | _BINARY)
        system.os.lseek(file, start, 0)
        text = b"".join(iter(lambda: system.os.read(file, 65536), b""))
        system.os.close(file)
    return text
