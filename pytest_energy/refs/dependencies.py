"""How the dependencies that the ref asks for differ from today's."""

import contextlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution
from pathlib import Path, PurePosixPath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from ..errors import EnergyError
from .declared import CONDA_FILES, LOCK_FILES, UNNAMED, Need, declares_dependencies, read_needs
from .layout import Layout, is_for_docs, is_test_folder, origin_of


def runs_the_tests(name: str) -> bool:
    """pytest and its plugins are today's on both sides, whatever the ref asks for."""
    return name in ("pytest", "pluggy", "iniconfig") or name.startswith("pytest-")


def required_by(distribution: Distribution, extras: Collection[str] = ("",)) -> set[str]:
    found: set[str] = set()
    for line in distribution.requires or ():
        with contextlib.suppress(InvalidRequirement):  # old releases were not held to the format
            each = Requirement(line)
            if not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras):
                found.add(canonicalize_name(each.name))
    return found


def top_names(distribution: Distribution) -> set[str]:
    """The names by which it is imported."""
    files = [f for f in distribution.files or () if f.suffix in (".py", ".so", ".pyd")]
    names = {file.parts[0].partition(".")[0] for file in files}
    names |= set((distribution.read_text("top_level.txt") or "").split())
    return (names | {distribution.name.lower().replace("-", "_")}) - {""}


@dataclass(frozen=True)
class Declaration:
    """What one file asks of one dependency, on the ref and today."""

    name: str
    file: PurePosixPath
    old: frozenset[Need]
    new: frozenset[Need]

    @property
    def changed(self) -> bool:
        return self.old != self.new

    @property
    def is_locked(self) -> bool:
        return any(map(self.file.match, LOCK_FILES))

    @property
    def is_understood(self) -> bool:
        """Whether nothing but versions has changed."""
        return all(need.versions for need in self.old ^ self.new)

    def unmet_then(self, version: str) -> list[Need]:
        """What only the ref asks for, and that version is not."""
        return [need for need in self.old - self.new if need.versions and not need.allows(version)]

    def unmet_today(self, version: str) -> list[Need]:
        return [need for need in self.new - self.old if need.versions and not need.allows(version)]


class Dependencies:
    """The declarations of all the dependency files that bear on the tests."""

    def __init__(self, layout: Layout, ref: str) -> None:
        self._layout, self._ref = layout, ref
        everywhere = [
            file
            for file in filter(declares_dependencies, layout.files)
            if not (is_for_docs(file.name) or layout.serves_the_docs(file))
        ]
        self.files = list(filter(self._is_for_these_tests, everywhere))
        self.declarations = [each for file in self.files for each in self._declared_in(file)]
        for file in everywhere:
            if file not in self.files and layout.differs(file):
                with contextlib.suppress(EnergyError):  # it may be a template, or sample data
                    self.declarations += filter(self._is_followed, self._declared_in(file))

    def _is_for_these_tests(self, file: PurePosixPath) -> bool:
        folder = file.parent
        while folder.name == "requirements" or is_test_folder(folder.name):
            folder = folder.parent
        return any(project.is_relative_to(folder) for project in self._layout.projects)

    def _is_followed(self, asked: Declaration) -> bool:
        """Whether this environment was made from a file that lies elsewhere, as in ``ci/``."""
        if not (installed := self._layout.installed.get(asked.name)):
            return False
        return any(
            need.allows(installed.version) if need.versions else origin_of(installed)
            for need in asked.new - asked.old
        )

    def _declared_in(self, file: PurePosixPath) -> list[Declaration]:
        layout = self._layout
        old = self._read(layout.tree / file, f"{file} on {self._ref}")
        new = self._read(layout.work / file, str(file))
        names = {*old, *new} - {*layout.own_names, *layout.own_distributions}
        return [
            Declaration(name, file, frozenset(old.get(name, ())), frozenset(new.get(name, ())))
            for name in sorted(names)
            if not runs_the_tests(name)
        ]

    def _read(self, file: Path, label: str) -> dict[str, list[Need]]:
        """By name, with what their extras bring in. Those for run time come first."""
        installed, found = self._layout.installed, dict[str, list[Need]]()
        is_conda = any(map(file.match, CONDA_FILES))
        for need in sorted(read_needs(file, label), key=lambda each: not each.at_run_time):
            if need.name in installed and need.extras:
                own = installed[need.name]
                for name in required_by(own, need.extras) - required_by(own):
                    brought = Need(name, "", (SpecifierSet(),), at_run_time=need.at_run_time)
                    found.setdefault(name, []).append(brought)
            # conda has its own names, and also installs libraries that are not Python's.
            is_unknown = is_conda and need.name not in installed
            found.setdefault(UNNAMED if is_unknown else need.name, []).append(need)
        return found

    def added(self) -> set[str]:
        """What today's code needs to run, and the ref never asked for."""
        return self._only_in((each.name, each.new, each.old) for each in self.declarations)

    def removed(self) -> set[str]:
        return self._only_in((each.name, each.old, each.new) for each in self.declarations)

    @staticmethod
    def _only_in(needs: Iterable[tuple[str, frozenset[Need], frozenset[Need]]]) -> set[str]:
        rows = list(needs)
        here = {name for name, own, _ in rows if any(need.at_run_time for need in own)}
        return here - {name for name, _, other in rows if other} - {UNNAMED}


def with_what_they_require(names: Iterable[str], installed: Mapping[str, Distribution]) -> set[str]:
    found, waiting = set(), list(names)
    while waiting:
        if (name := waiting.pop()) in installed and name not in found:
            found.add(name)
            waiting += required_by(installed[name])
    return found
