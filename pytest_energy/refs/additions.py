"""Whether a test that cannot run on a ref is one of code that the ref lacks.

Only such a test passes uncompared, so it takes evidence from the change itself.
"""

import ast
import contextlib
import re
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..probes.identity import GatedTest
from .layout import Layout, is_test_folder

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Additions:
    """What today's code, outside the tests, has and the ref has not."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    @cached_property
    def _changed(self) -> list[PurePosixPath]:
        layout = self._layout
        return [f for f in layout.files if (layout.work / f).is_file() and layout.differs(f)]

    @cached_property
    def _names(self) -> set[tuple[str, ...]]:
        """Modules, and what they define: an attribute after its class, a keyword after its call."""
        work, tree, found = self._layout.work, self._layout.tree, set[tuple[str, ...]]()
        old = {
            part for file in self._layout.files if (tree / file).exists() for part in _parts(file)
        }
        for file in self._changed:
            if file.name.startswith(("test_", "conftest")) or any(
                map(is_test_folder, file.parts[:-1])
            ):
                continue
            found |= {part[-1:] for part in _parts(file) if part not in old}
            if file.suffix == ".py":
                found |= defined_in(work / file) - defined_in(tree / file)
        return found

    def needed_by(
        self, test: GatedTest, missing: Collection[str], is_collected: bool
    ) -> str | None:
        """An added name for want of which the test failed.

        Where its whole file failed, it must be this very test that uses such a name.
        """
        names = {name[-1] for name in self._names if name[-1] in missing}
        if names and not is_collected:
            used, imported = _reached_by(test, self._layout.work)
            names = (names & used) | {name for name in imported if (name,) in self._names}
        return min(names, default=None)

    def explain(self, test: GatedTest, others: Collection[str]) -> bool:
        """Whether the change brings in each word that sets its id apart from the `others`."""
        words = _words_of_case(test.id).difference(*map(_words_of_case, others))
        return all(any(self._adds(word, file) for file in self._changed) for word in words)

    def _adds(self, word: str, file: PurePosixPath) -> bool:
        old, new = self._layout.tree / file, (self._layout.work / file).read_bytes()
        if not old.is_file():
            return word in str(file) or word.encode() in new
        return new.count(word.encode()) > old.read_bytes().count(word.encode())


def _words_of_case(test_id: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", test_id.partition("[")[2]))


def _reached_by(test: GatedTest, work: Path) -> tuple[set[str], set[str]]:
    """The words that it uses, itself or through what its files define, and those of its imports."""
    file = Path(test.file)
    conftests = [folder / "conftest.py" for folder in file.parents if folder.is_relative_to(work)]
    statements = [node for each in (file, *conftests) for node in _parsed(each).body]
    defining = [({name[0] for name in _names(ast.Module([s], []), ())}, s) for s in statements]
    used, imported = {test.names[0], *test.fixtures}, set[str]()
    while found := [statement for names, statement in defining if names & used]:
        defining = [each for each in defining if each[1] not in found]
        for node in (node for statement in found for node in ast.walk(statement)):
            if isinstance(node, ast.Name | ast.Attribute):
                used.add(node.id if isinstance(node, ast.Name) else node.attr)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                bound = [a.name for a in node.names if _bound_by(a) in used]
                path = [getattr(node, "module", None) or "", *bound]
                imported |= set(".".join(path).split("."))
    return used | imported, imported


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _parts(file: PurePosixPath) -> list[tuple[str, ...]]:
    """The module that a file is, and the packages around it."""
    parts = (*file.parent.parts, file.name.partition(".")[0])
    return [parts[:end] for end in range(1, len(parts) + 1)]


def _parsed(file: Path) -> ast.Module:
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return ast.parse(file.read_bytes())
    return ast.Module([], [])


def defined_in(file: Path) -> set[tuple[str, ...]]:
    """Each name, after those of the classes and the function that it belongs to.

    What a file imports counts only in a package's ``__init__.py``, which offers it to others.
    """
    body = _parsed(file).body
    if file.name != "__init__.py":
        body = [each for each in body if not isinstance(each, ast.Import | ast.ImportFrom)]
    return set(_names(ast.Module(body, []), ()))


def _names(parent: ast.AST, scope: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef):
            yield (*scope, node.name)
            yield from _names(node, (*scope, node.name))
        elif isinstance(node, _FUNCTIONS):
            yield (*scope, node.name)
            for inner in ast.walk(node):
                if isinstance(inner, ast.arg):
                    yield (*scope, node.name, inner.arg)
                elif isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                    yield (*scope, inner.attr)
        elif isinstance(node, ast.alias):
            yield (*scope, _bound_by(node))
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield (*scope, node.id)
        else:
            yield from _names(node, scope)
