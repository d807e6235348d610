"""Finding a suite by its ``asv.conf.json``, and importing its files under asv's names for them."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from ...errors import EnergyError

SUFFIXES = (".json", ".jsonc")


def find_config(folders: Sequence[Path]) -> Path:
    """In the first of these folders that has one, either directly or one level down."""
    for folder in folders:
        for stem in ("asv.conf", "*/asv.conf"):
            found = sorted(file for suffix in SUFFIXES for file in folder.glob(stem + suffix))
            if len(found) == 1:
                return found[0]
            if found:
                raise EnergyError(f"choose one of {', '.join(map(str, found))}: --energy-asv=FILE")
    raise EnergyError(
        f"there is no asv.conf.json in {folders[-1]} or one level down: give --energy-asv=FILE"
    )


@dataclass(frozen=True)
class Suite:
    """The package that a config's ``benchmark_dir`` names."""

    folder: Path

    @classmethod
    def of_config(cls, file: Path) -> "Suite":
        import json5  # which asv reads it with, for the comments

        try:
            settings = json5.loads(file.read_text("utf-8-sig"))
            folder = (file.parent / settings.get("benchmark_dir", "benchmarks")).resolve()
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise EnergyError(f"{file} cannot be read as asv's config: {error}") from None
        if not (folder / "__init__.py").is_file():
            raise EnergyError(f"{folder}, the benchmark_dir of {file.name}, has no __init__.py")
        return cls(folder)

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.folder)

    def module_name(self, file: Path) -> str | None:
        """None for a file in which asv would not look for benchmarks."""
        if file.suffix != ".py" or "." in file.stem or file.name == "conftest.py":
            return None
        parts = file.resolve().relative_to(self.folder).with_suffix("").parts
        packages = (self.folder.joinpath(*parts[:end]) for end in range(len(parts)))
        if not all((package / "__init__.py").is_file() for package in packages):
            return None
        return ".".join([self.folder.name, *parts]).removesuffix(".__init__")

    def load(self, name: str) -> ModuleType:
        """The package's neighbours stay off the path, where they could hide an installed one."""
        top = self.folder.name
        if top not in sys.modules:
            spec = PathFinder.find_spec(top, [str(self.folder.parent)])
            assert spec and spec.loader
            sys.modules[top] = package = module_from_spec(spec)
            try:
                spec.loader.exec_module(package)
            except BaseException:
                del sys.modules[top]
                raise
        elif not self.holds(Path(getattr(sys.modules[top], "__file__", None) or "/")):
            raise ImportError(f"the suite's name is taken by {sys.modules[top]!r}")
        return import_module(name)
