"""The functions of two trees: which is which after code has moved, and which changed."""

import ast
import contextlib
from dataclasses import dataclass
from pathlib import Path

from ..results.profile import short_path
from ..workers.side import Side

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign)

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


class _File:
    """The functions of one source file, by their qualified names."""

    def __init__(self, path: Path) -> None:
        self.nodes: dict[str, list[ast.FunctionDef | ast.AsyncFunctionDef]] = {}
        self.lines: list[bytes] = []
        self._assignments: list[ast.stmt] = []
        with contextlib.suppress(OSError, ValueError, SyntaxError, RecursionError):
            self.lines = (text := path.read_bytes()).splitlines()
            self._add(module := ast.parse(text), "")
            self._assignments = [s for s in module.body if isinstance(s, _ASSIGNMENTS)]

    def _add(self, parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _DEFINITIONS):
                if not isinstance(node, ast.ClassDef):
                    self.nodes.setdefault(prefix + node.name, []).append(node)
                self._add(node, f"{prefix}{node.name}.")
            elif not isinstance(node, ast.expr):
                self._add(node, prefix)

    def function_at(self, line: int) -> tuple[str, int]:
        """The innermost one, with the line of its ``def``."""
        found = [
            (node.lineno, name)
            for name, nodes in self.nodes.items()
            for node in nodes
            if min(n.lineno for n in (node, *node.decorator_list)) <= line <= (node.end_lineno or 0)
        ]
        start, name = max(found, default=(1, "<module>"))
        return name, start

    def code_of(self, name: str) -> list[str]:
        """Without comments, docstrings and line numbers."""
        return [
            ast.dump(part)
            for node in self.nodes.get(name, ())
            for part in (node.args, *node.body[bool(ast.get_docstring(node)) :])
        ]

    def surroundings_of(self, name: str) -> list[str]:
        """Its decorators, and the file's constants that it uses."""
        nodes = self.nodes.get(name, ())
        used = {each for node in nodes for each in _names(node, ast.Load)}
        constants = [s for s in self._assignments if not used.isdisjoint(_names(s, ast.Store))]
        decorators = [each for node in nodes for each in node.decorator_list]
        return [ast.dump(part) for part in (*decorators, *constants)]


def _names(code: ast.AST, use: type[ast.expr_context]) -> list[str]:
    return [n.id for n in ast.walk(code) if isinstance(n, ast.Name) and isinstance(n.ctx, use)]


class Functions:
    """The functions of the two sides, looked up by where a profile saw them."""

    def __init__(self, old: Side, new: Side) -> None:
        self._sides = old, new
        self._files: dict[Path, _File] = {}
        self._found: dict[tuple[int, str, int, str], Source] = {}

    def _file(self, path: Path) -> _File:
        return self._files.get(path) or self._files.setdefault(path, _File(path))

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
        on_both = name in there.nodes or (name == "<module>" and bool(there.lines))
        code, other_code = (
            each.code_of(name) + each.surroundings_of(name) for each in (here, there)
        )
        key = relative.as_posix() if on_both else "", name
        return Source(key, name, relative.as_posix(), line, True, code != other_code)
