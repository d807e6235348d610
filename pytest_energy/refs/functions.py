"""The functions of two trees: which is which after code has moved, and which changed."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..results.profile import short_path
from ..workers.side import Side
from .outline import Outline

Key = tuple[str, str]
"""A file, or nothing if only one side has the function there, and a qualified name."""


@dataclass(frozen=True)
class Source:
    """A function as one side has it. Lambdas and comprehensions count as part of it."""

    key: Key
    name: str
    file: str
    line: int
    is_own: bool
    """Whether it is the project's, and no library's."""
    has_changed: bool

    @property
    def was_edited(self) -> bool:
        """Whether it has changed, and both sides have it."""
        return self.has_changed and bool(self.key[0])


class Functions:
    """The functions of the two sides, looked up by where a profile saw them."""

    def __init__(self, old: Side, new: Side) -> None:
        self._sides = old, new
        self._file = cache(Outline)
        self._found: dict[tuple[int, str, int, str], Source] = {}

    def text_of(self, file: str, line: int) -> bytes:
        return b"".join(self._file(Path(file)).lines[line - 1 : line]).strip()

    def at(self, side: int, file: str, line: int, name: str = "") -> Source:
        """`name` stands in where there is no source, as for generated code."""
        if (where := (side, file, line, name)) not in self._found:
            self._found[where] = self._look_up(*where)
        return self._found[where]

    def _look_up(self, side: int, file: str, line: int, name: str) -> Source:
        own, other, path = self._sides[side], self._sides[1 - side], Path(file)
        if not (own.holds(path) and path.is_file()):
            layer = next(filter(path.is_relative_to, own.layers), None)
            shown = path.relative_to(layer).as_posix() if layer else short_path(file)
            if not name or (name.endswith(">") and path.is_file()):
                name, line = self._file(path).function_at(line)
            name = name.replace(".<locals>", "")
            return Source((shown, name), name, shown, line, False, False)
        relative = path.relative_to(own.tree)
        here, there = self._file(path), self._file(other.tree / relative)
        name, line = ("<module>", 1) if name == "<module>" else here.function_at(line)
        on_both = name in there.functions or (name == "<module>" and bool(there.lines))
        code, other_code = here.code_of(name), there.code_of(name)
        key = relative.as_posix() if on_both else "", name
        return Source(key, name, relative.as_posix(), line, True, code != other_code)
