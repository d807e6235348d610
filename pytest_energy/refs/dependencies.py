"""How the dependencies that the ref asks for differ from today's."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import PurePosixPath

from packaging.utils import canonicalize_name

from .declared import Need, declares_dependencies, parse_requirement, read_needs
from .layout import Layout, is_test_folder


def runs_the_tests(name: str) -> bool:
    """pytest and its plugins are today's on both sides, whatever the ref asks for."""
    return name in ("pytest", "pluggy", "iniconfig") or name.startswith("pytest-")


def required_by(distribution: Distribution) -> set[str]:
    requirements = map(parse_requirement, distribution.requires or ())
    return {canonicalize_name(each.name) for each in requirements if each}


def top_names(distribution: Distribution) -> set[str]:
    """The names by which it is imported."""
    files = [f for f in distribution.files or () if f.suffix in (".py", ".so", ".pyd")]
    names = {file.parts[0].partition(".")[0] for file in files}
    names |= set((distribution.read_text("top_level.txt") or "").split())
    return (names | {distribution.name.lower().replace("-", "_")}) - {""}


@dataclass(frozen=True)
class Declaration:
    """What one file asks of one dependency on the ref and today. None is nothing."""

    name: str
    file: PurePosixPath
    old: Need | None
    new: Need | None

    @property
    def changed(self) -> bool:
        return self.old != self.new


class Dependencies:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        everywhere = list(filter(declares_dependencies, layout.files))
        self.changed_files = [str(file) for file in everywhere if self._may_differ(file)]
        self.files = list(filter(self._is_for_these_tests, everywhere))
        self.declarations: list[Declaration] = []
        own = {*layout.own_names, *layout.own_distributions}
        for file in self.files:
            old, new = read_needs(layout.tree / file), read_needs(layout.work / file)
            self.declarations += [
                Declaration(name, file, old.get(name), new.get(name))
                for name in sorted({*old, *new} - own)
                if not runs_the_tests(name)
            ]

    def _may_differ(self, file: PurePosixPath) -> bool:
        """Settings hold much besides dependencies. In other files we may have missed some."""
        old, new = self._layout.tree / file, self._layout.work / file
        is_settings = file.name in ("pyproject.toml", "setup.cfg")
        return read_needs(old) != read_needs(new) if is_settings else self._layout.differs(file)

    def _is_for_these_tests(self, file: PurePosixPath) -> bool:
        """The pins of the docs or of an example are for another environment."""
        folder = file.parent
        while folder.name == "requirements" or is_test_folder(folder.name):
            folder = folder.parent
        return any(project.is_relative_to(folder) for project in self._layout.projects)

    def added(self) -> set[str]:
        """What today's code needs to run, and the ref never asked for."""
        return self._only_in((each.name, each.new, each.old) for each in self.declarations)

    def removed(self) -> set[str]:
        return self._only_in((each.name, each.old, each.new) for each in self.declarations)

    @staticmethod
    def _only_in(needs: Iterable[tuple[str, Need | None, Need | None]]) -> set[str]:
        rows = list(needs)
        here = {name for name, need, _ in rows if need and need.at_run_time}
        return here - {name for name, _, other in rows if other}


def with_what_they_require(names: Iterable[str], installed: Mapping[str, Distribution]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) in installed and name not in found:
            found.add(name)
            waiting += required_by(installed[name])
    return found
