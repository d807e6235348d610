"""Whether what the two sides really loaded lets them be compared."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath

from ..errors import EnergyError
from ..results.checks import Obstacle
from ..workers.imports import modules_in
from ..workers.side import Side
from .children import Children
from .dependencies import Dependencies
from .layout import Layout
from .versions import Versions

Loaded = Mapping[str, str]
"""What `Imports` found in one worker and in its child processes."""

COMPILED = (".so", ".pyd", ".dylib", ".dll")
_SOURCES = (
    "*.[ch]", "*.[ch]pp", "*.[ch]xx", "*.cc", "*.hh", "*.cu", "*.cuh", "*.pyx", "*.px[di]", "*.rs",
    "Cargo.lock", "*.f", "*.[fF]90", "*.zig", "*.go",
)  # fmt: skip
_BUILD = "add --energy-install, or --energy-build=COMMAND"
_BUILD_TODAY = "build it again, as with `pip install -e .`"


def is_compiled(source: PurePath) -> bool:
    return any(map(source.match, _SOURCES))


def changed_compiled_sources(layout: Layout) -> list[str]:
    sources = (f for f in layout.files if is_compiled(f) and not layout.serves_the_docs(f))
    return [str(file) for file in sources if layout.differs(file)]


@dataclass
class LoadedCode:
    """The two sides of a comparison, and what each of them ought to load."""

    ref: str
    old: Side
    new: Side
    layout: Layout
    dependencies: Dependencies
    changed_sources: list[str]
    """Those that are compiled, and differ from the ref's."""
    ref_was_built: bool

    @cached_property
    def _versions(self) -> Versions:
        return Versions(self.ref, self.old, self.layout, self.dependencies)

    @cached_property
    def children(self) -> Children:
        return Children(self.ref, self.layout)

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
                wrong = self.new.holds(Path(file))
            if wrong:
                raise EnergyError(
                    f"a side imported {name} from {file}, which is not its own copy, so both "
                    "could be running the same code. Install the project with `pip install -e .`, "
                    "or set pytest's `pythonpath`"
                )

    def doubts(self, old: Loaded, new: Loaded) -> list[Obstacle]:
        """Why a test that loaded these cannot be called unchanged, each with its remedy."""
        then, today = self._modules(old), self._modules(new)
        found = [
            *self._of_extensions(self.extensions(self.old, old), self.extensions(self.new, new)),
            *self._versions.doubts(then, today),
            *self.children.doubts(self.old, old),
        ]
        if self.changed_sources and not self.ref_was_built and self.children.unwatched(old):
            cause = f"{self.changed_sources[0]} changed, and a child process may have loaded it"
            found.append(Obstacle(cause, _BUILD))
        return list(dict.fromkeys(found))

    def _modules(self, loaded: Loaded) -> set[str]:
        """A child that does not report is taken to load all that the project needs."""
        unseen = self._versions.run_time_modules() if self.children.unwatched(loaded) else ()
        return {*modules_in(loaded), *unseen}

    def summary(self, old: Loaded, new: Loaded) -> str | None:
        """The project's extensions, and the dependencies whose versions are in question."""
        lists = []
        for side, loaded in ((self.old, old), (self.new, new)):
            found = [f"{name} (compiled)" for name in sorted(self.extensions(side, loaded))]
            used = self._versions.in_question(side.is_ref, modules_in(loaded))
            lists.append(", ".join([*found, *(f"{each.name} {each.version}" for each in used)]))
        then, today = (text or "none of these" for text in lists)
        return f"{self.ref} loaded {then}; today's code loaded {today}" if any(lists) else None

    def extensions(self, side: Side, loaded: Loaded) -> dict[str, Path]:
        """The project's compiled modules, libraries and programs, without the platform's name."""
        files = modules_in(loaded)
        packages = [Path(files[name]) for name in self.layout.packages.keys() & files.keys()]
        own = [file.parent if file.stem == "__init__" else file for file in packages]
        compiled = [Path(f) for f in files.values() if f.endswith(COMPILED) or ".so." in f]
        found = [
            path
            for path in compiled
            if side.holds(path) or self.new.holds(path) or any(map(path.is_relative_to, own))
        ]
        found += self.children.compiled_programs(side, loaded)
        return {path.name.partition(".")[0]: path for path in found}

    def _of_extensions(self, then: dict[str, Path], today: dict[str, Path]) -> Iterator[Obstacle]:
        if lacking := ", ".join(sorted(today.keys() - then.keys())):
            cause = f"today's code loaded the extension {lacking} and {self.ref} did not"
            if not self.ref_was_built:
                yield Obstacle(cause, _BUILD)
            elif not self._lacks_the_sources(self.old):
                yield Obstacle(cause, "give --energy-build a command that builds it in place")
        lacking = ", ".join(sorted(then.keys() - today.keys()))
        if lacking and not self._lacks_the_sources(self.new):
            cause = f"{self.ref} loaded the extension {lacking} and today's code did not"
            yield Obstacle(cause, _BUILD_TODAY)
        if not (self.changed_sources and today):
            return
        if same := ", ".join(sorted(name for name in then if then[name] == today.get(name))):
            cause = (
                f"both sides loaded the very same {same}, though {self.changed_sources[0]} changed"
            )
            yield Obstacle(cause, _BUILD)
        # Of several extensions, a build renews only those whose sources changed.
        siblings = (s for p in today.values() for s in p.parent.iterdir() if s.suffix == p.suffix)
        built = max(map(os.path.getmtime, siblings), default=0)
        for source in self.changed_sources:
            if (file := self.new.tree / source).exists() and file.stat().st_mtime > built:
                cause = f"{source} is newer than today's {', '.join(sorted(today))}"
                yield Obstacle(cause, _BUILD_TODAY)
                break

    def _lacks_the_sources(self, side: Side) -> bool:
        """Whether the change adds or removes an extension, so that this side has none to build."""
        sources = self.changed_sources
        return bool(sources) and not any((side.tree / each).exists() for each in sources)
