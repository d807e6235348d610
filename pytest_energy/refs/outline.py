"""A Python file, taken apart into the bodies of its functions and all the rest."""

import ast
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

_USES_DOCSTRINGS = re.compile(rb"__doc__|getdoc|\b(ply|lex|yacc)\b")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_Node = ast.FunctionDef | ast.AsyncFunctionDef


class Definition(NamedTuple):
    """One ``def``, without the bodies of those inside it."""

    text: str
    line: int
    first_line: int
    """As its code object has it, which may be a decorator's."""
    last_line: int
    names: frozenset[str]
    """Those that it mentions."""
    decorators: frozenset[str]
    """Those that its decorators mention."""


class Outline:
    """`text` is what runs at import, or None if the file cannot be parsed.

    Comments, layout and line numbers are left out, as are docstrings unless the file reads them.

    Args:
        earlier: The functions of the version before. A plain one that is not among them is left
            out of the `text`, since it does nothing until it is called.
    """

    def __init__(self, file: Path, earlier: Collection[str] | None = None) -> None:
        self.text: str | None = None
        self.functions: dict[str, list[Definition]] = {}
        """By their qualified names."""
        self.bindings: dict[str, list[str]] = {}
        """What each name is assigned or imported as, outside functions."""
        self.lines: list[bytes] = []
        self._earlier, self._docstrings = earlier, list[str | None]()
        try:
            self.lines = (source := file.read_bytes()).splitlines()
            self._take_bodies(module := ast.parse(source), "")
            self._take_bindings(module)
            docstrings = self._docstrings if _USES_DOCSTRINGS.search(source) else []
            self.text = ast.dump(module) + repr(docstrings)
        except (OSError, ValueError, SyntaxError, RecursionError):
            self.functions = {}

    def function_at(self, line: int) -> tuple[str, int]:
        """The innermost one, with the line of its ``def``."""
        found = [
            (each.line, name)
            for name, versions in self.functions.items()
            for each in versions
            if each.first_line <= line <= each.last_line
        ]
        start, name = max(found, default=(1, "<module>"))
        return name, start

    def code_of(self, function: str) -> list[object]:
        """Its own, and that of the file's constants and imports that it names."""
        versions = self.functions.get(function, ())
        named = sorted({name for each in versions for name in each.names} & self.bindings.keys())
        return [*(each.text for each in versions), *map(self.bindings.get, named)]

    def ways_to(self, function: str) -> set[str]:
        """Its plain name, and those of the file's functions that lead to it by name."""
        found, more = set[str](), {function.rpartition(".")[2]}
        while more := {name for name in more - found if not _is_special(name)}:
            found |= more
            more = {
                name.rpartition(".")[2]
                for name, versions in self.functions.items()
                if any(each.names & more for each in versions)
            }
        return found

    def _take_bodies(self, parent: ast.AST, prefix: str) -> None:
        if isinstance(parent, (ast.Module, ast.ClassDef, *_FUNCTIONS)):
            self._docstrings.append(docstring := ast.get_docstring(parent))
            del parent.body[: docstring is not None]
        for node in list(ast.iter_child_nodes(parent)):
            if isinstance(node, _FUNCTIONS):
                self._take_bodies(node, f"{prefix}{node.name}.")
                self._take_body(node, name := prefix + node.name)
                is_new = self._earlier is not None and name not in self._earlier
                if is_new and _is_plain(node) and isinstance(parent, ast.Module | ast.ClassDef):
                    parent.body.remove(node)
            elif isinstance(node, ast.ClassDef):
                self._take_bodies(node, f"{prefix}{node.name}.")
            elif not isinstance(node, ast.expr):
                self._take_bodies(node, prefix)

    def _take_body(self, node: _Node, name: str) -> None:
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        lines = node.lineno, first, node.end_lineno or first
        found = Definition(ast.dump(node), *lines, _names_in(node), _names_in(*node.decorator_list))
        self.functions.setdefault(name, []).append(found)
        # Whether it is a generator stays in the outline: calling one runs none of its body.
        yields = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in ast.walk(node))
        node.body = [ast.Pass()] if yields else []

    def _take_bindings(self, module: ast.Module) -> None:
        """Once the bodies have gone."""
        for node in ast.walk(module):
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for name in _names_in(*targets):
                    self.bindings.setdefault(name, []).append(ast.dump(node.value))
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for each in node.names:
                    origin = f"{getattr(node, 'module', '')} {each.name}"
                    self.bindings.setdefault(each.asname or each.name, []).append(origin)


def _names_in(*nodes: ast.AST) -> frozenset[str]:
    parts = [part for node in nodes for part in ast.walk(node)]
    names = [each.id for each in parts if isinstance(each, ast.Name)]
    return frozenset(names + [each.attr for each in parts if isinstance(each, ast.Attribute)])


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_plain(node: _Node) -> bool:
    defaults = filter(None, [*node.args.defaults, *node.args.kw_defaults])
    is_inert = all(isinstance(each, ast.Constant) for each in defaults)
    return is_inert and not (node.decorator_list or _is_special(node.name))
