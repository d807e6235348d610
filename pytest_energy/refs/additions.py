"""What today's code has and a ref lacks: a test that needs it cannot run there."""

import ast
import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from .layout import Layout, is_test_folder


def added_names(layout: Layout) -> set[str]:
    """Those of modules, functions, classes, attributes and keywords, outside the tests."""
    old_parts = {part for f in layout.files if (layout.tree / f).exists() for part in _parts(f)}
    found = set()
    for file in layout.files:
        is_test = file.name.startswith(("test_", "conftest"))
        if (
            is_test
            or any(map(is_test_folder, file.parts[:-1]))
            or not (layout.work / file).exists()
        ):
            continue
        if not (layout.tree / file).exists():
            found |= {part[-1] for part in _parts(file) if part not in old_parts}
        if file.suffix == ".py" and layout.differs(file):
            added = defined_in(layout.work / file) - defined_in(layout.tree / file)
            found |= {name[-1] for name in added}
    return found


def _parts(file: PurePosixPath) -> list[tuple[str, ...]]:
    """The module that a file is, and the packages around it."""
    parts = (*file.parent.parts, file.name.partition(".")[0])
    return [parts[:end] for end in range(1, len(parts) + 1)]


def defined_in(file: Path) -> set[tuple[str, ...]]:
    """Each name, after those of the classes and the function that it belongs to."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        return set(_names(ast.parse(file.read_bytes()), ()))
    return set()


def _names(parent: ast.AST, scope: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, ast.ClassDef):
            yield (*scope, node.name)
            yield from _names(node, (*scope, node.name))
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield (*scope, node.name)
            for inner in ast.walk(node):
                if isinstance(inner, ast.arg):
                    yield (*scope, node.name, inner.arg)
                elif isinstance(inner, ast.Attribute) and isinstance(inner.ctx, ast.Store):
                    yield (*scope, inner.attr)
        elif isinstance(node, ast.alias):
            yield (*scope, node.asname or node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield (*scope, node.id)
        else:
            yield from _names(node, scope)
