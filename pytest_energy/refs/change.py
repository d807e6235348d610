"""What differs between a ref and the working tree, sorted by how a test could meet it."""

import ast
import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .declared import declares_dependencies
from .layout import Layout
from .loaded import COMPILED, is_compiled
from .overlay import is_test_code

_PROSE = re.compile(
    r".*\.(md|rst|adoc|pyi)|(readme|licen[cs]e|copying|notice|authors|change(s|log))\b.*",
    re.IGNORECASE,
)
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Function(NamedTuple):
    """One that is new or was edited. `file` is relative to the top of the working tree."""

    name: str
    file: str
    line: int
    is_product: bool
    """Whether it is the project's own, and serves neither its tests nor its docs."""


@dataclass
class Change:
    """The changed files, by their real paths in the working tree."""

    names: dict[str, str] = field(default_factory=dict)
    """What each is called in the repository."""
    functions: dict[tuple[str, int], Function] = field(default_factory=dict)
    """By their file and the line at which their code begins, which may be a decorator's."""
    modules: list[str] = field(default_factory=list)
    """Python files in which more than the bodies of functions changed."""
    data: list[str] = field(default_factory=list)
    """Edited files that some code presumably reads, though perhaps not through Python."""
    reaches_all: str | None = None
    """Why no test can be ruled out."""


def change_of(layout: Layout, inifile: Path | None, outputs: Collection[Path]) -> Change:
    """Take it before any test is laid over the ref. `outputs` are the files that the run writes."""
    change = Change()
    for file in layout.files:
        old, new = layout.tree / file, layout.work / file
        if "__pycache__" in file.parts or new in outputs or not layout.differs(file):
            continue
        change.names[path := os.path.realpath(new)] = str(file)
        is_inert = _is_inert(layout, file)
        if new == inifile or (not is_inert and _bears_on_all(new)):
            change.reaches_all = change.reaches_all or f"{file} changed"
        if not new.is_file():  # no code need open a file to find that it has gone
            if not (is_inert or file.match("test_*.py")):
                change.reaches_all = change.reaches_all or f"{file} was removed"
        elif file.suffix == ".py":
            _add_module(change, layout, file, path)
        elif old.is_file() and not is_inert:
            change.data.append(path)
    return change


def _is_inert(layout: Layout, file: PurePosixPath) -> bool:
    """Whether it is prose or a tool's settings, and so reaches only those seen to read it."""
    is_hidden = any(part.startswith(".") for part in file.parts) and file.name not in _SETTINGS
    is_prose = file.suffix != ".py" and _PROSE.fullmatch(file.name)
    return bool(is_hidden or is_prose or layout.serves_the_docs(file))


def _bears_on_all(file: Path) -> bool:
    """Settings, dependencies and whatever is compiled, as a module is by Cython or mypyc."""
    if file.suffix == ".py" and any(
        f.suffix in COMPILED for f in file.parent.glob(f"{file.stem}.*")
    ):
        return True
    is_binary = file.suffix in COMPILED or is_compiled(file)
    return is_binary or file.name in _SETTINGS or declares_dependencies(file)


def _add_module(change: Change, layout: Layout, file: PurePosixPath, path: str) -> None:
    then, now = _Outline(layout.tree / file), _Outline(layout.work / file)
    if now.text is None or now.text != then.text:
        change.modules.append(path)
    is_product = not (is_test_code(layout, file) or layout.serves_the_docs(file))
    for name, versions in now.functions.items():
        before = [text for _, text in then.functions.get(name, ())]
        for index, (node, text) in enumerate(versions):
            if before[index : index + 1] != [text]:  # several may have one name
                first = min(each.lineno for each in (node, *node.decorator_list))
                change.functions[path, first] = Function(name, str(file), node.lineno, is_product)


class _Outline:
    """A Python file without the bodies of its functions, and each of those by itself.

    Comments, layout and line numbers are in neither. `text` is None if it cannot be parsed.
    """

    def __init__(self, file: Path) -> None:
        self.text: str | None = None
        self.functions: dict[str, list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, str]]] = {}
        try:
            self._take_bodies(module := ast.parse(file.read_bytes()), "")
            self.text = ast.dump(module)
        except (OSError, ValueError, SyntaxError, RecursionError):
            self.functions = {}

    def _take_bodies(self, parent: ast.AST, prefix: str) -> None:
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, _FUNCTIONS):
                self._take_bodies(node, f"{prefix}{node.name}.")
                self.functions.setdefault(prefix + node.name, []).append((node, ast.dump(node)))
                # Whether it is a generator stays in the outline: calling one runs none of its body.
                yields = any(isinstance(n, ast.Yield | ast.YieldFrom) for n in ast.walk(node))
                node.body = [ast.Pass()] if yields else []
            elif isinstance(node, ast.ClassDef):
                self._take_bodies(node, f"{prefix}{node.name}.")
            elif not isinstance(node, ast.expr):
                self._take_bodies(node, prefix)
