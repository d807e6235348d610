"""Whose code the programs ran that a test started.

One that uses its side's own Python reports what it loads. The others are judged by their commands.
"""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..results.checks import Obstacle
from ..workers.environment import head_of, is_python_script
from ..workers.imports import Command, commands_in
from ..workers.launch import journal_of, script_folders
from ..workers.side import Side
from .layout import Layout

_WORD = re.compile(r"""[^\s;&|()<>'"`=,:]+""")
_INTERPRETER = re.compile(r"pythonw?[\d.]*t?(\.exe)?", re.IGNORECASE)
_ISOLATING = re.compile(r"-[a-zA-Z]*[IE][a-zA-Z]*|-i|--ignore-environment|PYTHONPATH")
_IN_TODAYS_TEST = "and add --energy-tests=current"


@dataclass(frozen=True)
class _Start:
    """What a command's words lead to. Any of them may be a program, as after ``sh -c``."""

    programs: list[Path]
    files: list[Path]
    unwatched: Path | None
    """A program that may run the project in the user's Python, and not in its side's own."""
    is_isolated: bool
    """Whether PYTHONPATH does not lead that one to its side's code either."""


class Children:
    """The programs that either side's tests started, as far as they concern the project."""

    def __init__(self, ref: str, layout: Layout) -> None:
        self._ref, self._layout = ref, layout
        self._today = Side(layout.work, layout.work)
        self._known: dict[str, _Start] = {}

    def unwatched(self, loaded: Mapping[str, str]) -> bool:
        """Whether one may have run the project without reporting what it loaded."""
        return any(start.unwatched for start in self._starts(loaded))

    def compiled_programs(self, side: Side, loaded: Mapping[str, str]) -> list[Path]:
        """The project's own."""
        programs = {each.resolve() for start in self._starts(loaded) for each in start.programs}
        return [
            program
            for program in programs
            if side.holds(program) or self._today.holds(program) or program.name in self._own_names
            if b"\0" in head_of(program)
        ]

    def doubts(self, old: Side, loaded: Mapping[str, str]) -> Iterator[Obstacle]:
        """Where a child of the ref's side ran today's code."""
        layout = self._layout
        for start in self._starts(loaded):
            if start.unwatched and start.is_isolated:
                yield Obstacle(
                    f"on {self._ref}, a child process ran today's code: {start.unwatched}",
                    f"start it through sys.executable or by its name alone, {_IN_TODAYS_TEST}",
                )
            for file in filter(self._today.holds, start.files):
                name = PurePosixPath(file.relative_to(layout.work).as_posix())
                if name in layout.files and layout.differs(name):
                    yield Obstacle(
                        f"on {self._ref}, a child process was given today's {name}",
                        f"give its path from the test's own __file__, {_IN_TODAYS_TEST}",
                    )
            # An installer copies such a script, even for an editable install.
            copies = {p.name for p in start.programs if not old.holds(p)} & self._own_names
            for name in layout.files if copies and not old.layers else ():
                if name.name in copies and layout.differs(name):
                    cause = f"{name} changed, but both sides ran the same installed copy"
                    yield Obstacle(cause, "add --energy-install")

    @cached_property
    def _own_names(self) -> set[str]:
        """What the project's installed programs may be called."""
        found = set(self._layout.own_names)
        for each in self._layout.own_distributions.values():
            found |= {f.name for f in each.files or () if f.parent.name in ("bin", "Scripts")}
        return found

    def _starts(self, loaded: Mapping[str, str]) -> Iterator[_Start]:
        for command in commands_in(loaded):
            if (key := repr(command)) not in self._known:
                self._known[key] = self._follow(command)
            yield self._known[key]

    def _follow(self, command: Command) -> _Start:
        words = {word for each in command.arguments for word in (each, *_WORD.findall(each))}
        paths = {word: os.path.join(command.folder, word) for word in sorted(words)}
        files = [Path(path).resolve() for path in paths.values() if os.path.isfile(path)]
        found = (
            shutil.which(path if os.path.dirname(word) else word, path=command.path)
            for word, path in paths.items()
        )
        programs = [Path(each) for each in found if each]
        unwatched = next((p for p in programs if self._may_run_the_project(p, words)), None)
        is_isolated = not command.has_pythonpath or any(map(_ISOLATING.fullmatch, words))
        return _Start(programs, files, unwatched, is_isolated)

    def _may_run_the_project(self, program: Path, words: set[str]) -> bool:
        """In the user's own Python."""
        packages = {name.partition(".")[0] for name in self._layout.packages}
        names_it = any(word.partition(".")[0] in packages for word in words)
        if _INTERPRETER.fullmatch(program.name):
            usual = map(os.path.realpath, (os.path.dirname(sys.executable), *script_folders([])))
            return os.path.realpath(program.parent) in usual and (names_it or "-c" not in words)
        if not (names_it or program.name in self._own_names or self._is_in_a_tree(program)):
            return False
        if sys.platform == "win32":  # where a console script has its interpreter built in
            return program.parent.name == "Scripts"
        is_a_sides = os.path.exists(journal_of(program))
        return not is_a_sides and is_python_script(program)

    def _is_in_a_tree(self, path: Path) -> bool:
        return self._today.holds(path) or path.is_relative_to(self._layout.tree)
