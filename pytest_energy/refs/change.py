"""What differs between a ref and the working tree, sorted by how a test could meet it."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..workers.environment import head_of
from .declared import declares_dependencies
from .git import entries
from .layout import Layout
from .loaded import COMPILED, is_compiled
from .outline import Outline
from .overlay import is_test_code

_PROSE = re.compile(
    r".*\.(md|rst|adoc|pyi)|(readme|licen[cs]e|copying|notice|authors|change(s|log))\b.*",
    re.IGNORECASE,
)
_SETTINGS = ("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini")


class Function(NamedTuple):
    """One that is new or was edited. `file` is relative to the top of the working tree."""

    name: str
    file: str
    line: int
    is_product: bool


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
    """Files that some code presumably reads, though perhaps not through Python."""
    reaches_all: str | None = None
    """Why no test can be ruled out."""
    ways: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The names of the `functions`, and of those in their files that lead to them."""

    @property
    def is_inert(self) -> bool:
        """Whether no code is expected to care, as when only prose has changed."""
        return not (self.functions or self.modules or self.data)


def change_of(layout: Layout, inifile: Path | None, outputs: Collection[Path]) -> Change:
    """Take it before any test is laid over the ref. `outputs` are the files that the run writes."""
    change = Change()
    untracked = set(entries(layout.work, "ls-files", "-z", "--others", "--exclude-standard"))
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
        elif not (is_inert or (str(file) in untracked and not old.is_file())):
            change.data.append(path)
            if b"\0" in head_of(new):  # such files are often opened by compiled code
                change.reaches_all = change.reaches_all or f"{file} changed"
    return change


def is_product(layout: Layout, file: PurePosixPath) -> bool:
    """Whether it is the project's own code, and serves neither its tests nor its docs."""
    return not (is_test_code(layout, file) or layout.serves_the_docs(file))


def _is_inert(layout: Layout, file: PurePosixPath) -> bool:
    """Whether it is prose or a tool's settings, and so reaches only those seen to read it."""
    is_hidden = any(part.startswith(".") for part in file.parts) and file.name not in _SETTINGS
    is_hidden = is_hidden and not file.name.startswith(".env")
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
    then = Outline(layout.tree / file)
    now = Outline(layout.work / file, then.functions)
    if now.text is None or now.text != then.text:
        change.modules.append(path)
    is_own = is_product(layout, file)
    for name, versions in now.functions.items():
        before = [each.text for each in then.functions.get(name, ())]
        for index, each in enumerate(versions):
            if before[index : index + 1] != [each.text]:  # several may have one name
                place = path, each.first_line
                change.functions[place] = Function(name, str(file), each.line, is_own)
                change.ways |= dict.fromkeys(now.ways_to(name) - change.ways.keys(), place)
