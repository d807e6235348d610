"""Whether what the two sides really loaded lets them be compared."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path, PurePath

from ..errors import EnergyError
from ..results.checks import Obstacle
from ..workers.side import Side
from .dependencies import Declaration, Dependencies, required_by, top_names
from .layout import Layout, installed_in

Loaded = Mapping[str, str]
"""The file of each module and shared library, by its name."""

_COMPILED = (".so", ".pyd", ".dylib", ".dll")
_SOURCES = (
    "*.[ch]", "*.[ch]pp", "*.[ch]xx", "*.cc", "*.hh", "*.cu", "*.cuh", "*.pyx", "*.px[di]", "*.rs",
    "Cargo.lock", "*.f", "*.[fF]90", "*.zig", "*.go",
)  # fmt: skip


def is_compiled(source: PurePath) -> bool:
    return any(map(source.match, _SOURCES))


def changed_compiled_sources(layout: Layout) -> list[str]:
    return [str(file) for file in filter(is_compiled, layout.files) if layout.differs(file)]


@dataclass
class LoadedCode:
    ref: str
    old: Side
    new: Side
    layout: Layout
    dependencies: Dependencies
    changed_sources: list[str]
    """Those that are compiled, and differ from the ref's."""
    ref_was_built: bool

    def check_own(self, side: Side, loaded: Loaded) -> None:
        """Refuse to go on if a side took the project's Python code from anywhere else."""
        copies = self.layout.copies
        for name, file in loaded.items():
            wrong = False
            if (homes := self.layout.packages.get(name)) is not None:
                stem, path = name.rpartition(".")[2], Path(file).resolve()
                ends = (stem, f"{stem}.py")
                has_it = any((side.tree / home / end).exists() for home in homes for end in ends)
                needs_its_own = (
                    has_it or name in copies if side.is_ref else has_it and not copies.get(name)
                )
                in_layer = any(map(path.is_relative_to, side.layers))
                wrong = needs_its_own and not side.holds(path) and not in_layer
            elif side.is_ref and file.startswith(str(side.work)) and file.endswith(".py"):
                wrong = self._in_tree(self.new, Path(file))
            if wrong:
                raise EnergyError(
                    f"a side imported {name} from {file}, which is not its own copy, so both "
                    "could be running the same code. Install the project with `pip install -e .`, "
                    "or set pytest's `pythonpath`"
                )

    def doubts(self, old: Loaded, new: Loaded) -> list[Obstacle]:
        """Why a test that loaded these cannot be called unchanged, each with its remedy."""
        found = [*self._of_extensions(old, new), *self._of_dependencies(old, new)]
        return [Obstacle(*text.rpartition(": ")[::2]) for text in dict.fromkeys(found)]

    def summary(self, old: Loaded, new: Loaded) -> str | None:
        """The project's extensions, and the dependencies whose versions are in question."""
        differing = {n for n, d in self._old_installed.items() if self._version(n) != d.version}
        names = differing | {each.name for each in self.dependencies.declarations if each.changed}
        lists = []
        for side, loaded in ((self.old, old), (self.new, new)):
            found = [f"{name} (compiled)" for name in sorted(self.extensions(side, loaded))]
            used = filter(None, (self._used(name, side, loaded) for name in sorted(names)))
            lists.append(", ".join([*found, *(f"{each.name} {each.version}" for each in used)]))
        then, today = (text or "none of these" for text in lists)
        return f"{self.ref} loaded {then}; today's code loaded {today}" if any(lists) else None

    def _in_tree(self, side: Side, path: Path) -> bool:
        pythons = (Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix))
        inside = (python for python in pythons if python != side.tree and side.holds(python))
        return side.holds(path) and not any(map(path.is_relative_to, inside))

    def extensions(self, side: Side, loaded: Loaded) -> dict[str, Path]:
        """The project's compiled files, by their names without the platform."""
        packages = [Path(loaded[name]) for name in self.layout.packages.keys() & loaded.keys()]
        own = [file.parent if file.stem == "__init__" else file for file in packages]
        compiled = [
            Path(file) for file in loaded.values() if file.endswith(_COMPILED) or ".so." in file
        ]
        return {
            path.name.partition(".")[0]: path
            for path in compiled
            if self._in_tree(side, path)
            or self._in_tree(self.new, path)
            or any(map(path.is_relative_to, own))
        }

    def _of_extensions(self, old: Loaded, new: Loaded) -> Iterator[str]:
        then, today = self.extensions(self.old, old), self.extensions(self.new, new)
        build = "with --energy-install or --energy-build=COMMAND"
        if lacking := ", ".join(sorted(today.keys() - then.keys())):
            remedy = f"build the ref's {build}"
            if self.ref_was_built:
                remedy = (
                    "unless the change adds it, --energy-build or --energy-install did not build it"
                )
            yield f"today's code loaded the extension {lacking} and {self.ref} did not: {remedy}"
        if lacking := ", ".join(sorted(then.keys() - today.keys())):
            yield f"{self.ref} loaded the extension {lacking} and today's code did not: build it"
        if not (self.changed_sources and today):
            return
        if same := ", ".join(sorted(name for name in then if then[name] == today.get(name))):
            yield (
                f"both sides loaded the very same {same}, though {self.changed_sources[0]} "
                f"changed: build the ref's {build}"
            )
        siblings = (each for path in today.values() for each in path.parent.glob(f"*{path.suffix}"))
        built = max(map(os.path.getmtime, siblings), default=0)
        for source in self.changed_sources:
            if (file := self.new.tree / source).exists() and file.stat().st_mtime > built:
                yield f"{source} is newer than today's {', '.join(sorted(today))}: build it again"
                break

    @cached_property
    def _old_installed(self) -> dict[str, Distribution]:
        """What the ref has in place of today's dependencies."""
        found = installed_in([str(layer) for layer in self.old.layers])
        return {name: each for name, each in found.items() if name not in self.layout.own_names}

    def _version(self, name: str) -> str | None:
        return self.layout.installed[name].version if name in self.layout.installed else None

    @cached_property
    def _top_names(self) -> dict[tuple[str, bool], set[str]]:
        return {}

    def _used(self, name: str, side: Side, loaded: Loaded) -> Distribution | None:
        """The side's distribution of that name, if it was imported."""
        own = self._old_installed.get(name) if side.is_ref else None
        if not (distribution := own or self.layout.installed.get(name)):
            return None
        if (key := (name, bool(own))) not in self._top_names:
            self._top_names[key] = top_names(distribution) - self.layout.packages.keys()
        return None if self._top_names[key].isdisjoint(loaded) else distribution

    def _of_dependencies(self, old: Loaded, new: Loaded) -> Iterator[str]:
        for each in self.dependencies.declarations:
            if each.changed or each.name in self._old_installed:
                yield from self._wrong_versions(each, old, new)
        for name in sorted(self.dependencies.added()):
            if not self.old.layers and self._used_directly(name, self.old, old):
                yield (
                    f"{self.ref} loaded {name}, which only today's code depends on: "
                    "--energy-install runs it without"
                )
        for name in sorted(self.dependencies.removed()):
            if self._used_directly(name, self.new, new):
                yield f"today's code loaded {name}, which it no longer depends on: uninstall it"

    def _used_directly(self, name: str, side: Side, loaded: Loaded) -> bool:
        if not self._used(name, side, loaded):
            return False
        others = self.layout.installed.keys() - self.layout.own_distributions.keys()
        users = (other for other in others if name in required_by(self.layout.installed[other]))
        return not any(self._used(user, side, loaded) for user in users)

    def _wrong_versions(self, asked: Declaration, old: Loaded, new: Loaded) -> Iterator[str]:
        then, today = self._used(asked.name, self.old, old), self._used(asked.name, self.new, new)
        if then and asked.old and asked.changed and not asked.old.allows(then.version):
            found = f"{self.ref} ran with {asked.name} {then.version}, but its {asked.file} has"
            if not self.old.layers:
                yield f"{found} {asked.old}: --energy-install installs the ref's"
            elif not (asked.old.has_url and asked.name in self._old_installed):
                yield f"{found} {asked.old}, which --energy-install could not take from there"
        if today and asked.new and not asked.new.has_url and not asked.new.allows(today.version):
            yield (
                f"today's code ran with {asked.name} {today.version}, but its {asked.file} has "
                f"{asked.new}: install that, and use --energy-install"
            )
