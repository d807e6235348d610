"""One version of the project, and how paths in the working tree are read there."""

import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# An option's name, an ini key's, the path, and the name of a test in that file.
_ARGUMENT = re.compile(r"(--[\w-]+=|-c(?=.))?(\w+=)?(.*?)(::.*)?", re.DOTALL)
_PYTHONS = {Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)}


@dataclass(frozen=True)
class Side:
    """One version of the project: where its files are, and what it imports."""

    work: Path
    tree: Path
    """Stands for the working tree `work`. For today's side the two are the same."""
    packages: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Names to import from these folders of `tree`, even if a copy is installed."""
    layers: Sequence[Path] = ()
    """Folders of installed packages that come before the environment's."""
    hidden: Collection[str] = ()
    """Modules of the environment that this side must do without."""
    python: Path | None = None
    """An interpreter that imports as this side does, for the programs that its tests start."""
    first: Path | None = None
    """A module that its worker runs before it imports pytest, which may need the project."""

    @property
    def is_ref(self) -> bool:
        return self.tree != self.work

    def holds(self, path: Path) -> bool:
        """A virtual environment may lie in the tree, but is no part of it."""
        if not path.is_relative_to(self.tree):
            return False
        inside = (p for p in _PYTHONS if p != self.tree and p.is_relative_to(self.tree))
        in_python = any(map(path.is_relative_to, inside))
        return not in_python and "site-packages" not in path.relative_to(self.tree).parts

    def moved(self, path: Path) -> Path:
        if not Side(self.work, self.work).holds(path):
            return path
        return self.tree / path.relative_to(self.work)

    def moved_argument(self, argument: str, folder: Path) -> str:
        """An argument that pytest was given in `folder`, for a worker in `moved(folder)`."""
        match = _ARGUMENT.fullmatch(argument)
        if not (match and match[3] and self.is_ref) or not os.path.exists(folder / match[3]):
            return argument
        meant = self.moved((folder / match[3]).resolve())
        if meant == (self.moved(folder) / match[3]).resolve():
            return argument  # and so a word that only happens to name a file stays as it is
        return f"{match[1] or ''}{match[2] or ''}{meant}{match[4] or ''}"
