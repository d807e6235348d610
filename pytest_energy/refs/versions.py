"""Whether each side ran with the dependencies that its own files ask for."""

from collections.abc import Collection, Iterable, Iterator
from importlib.metadata import Distribution

from ..results.checks import Obstacle
from ..workers.side import Side
from .declared import UNNAMED, Need
from .dependencies import (
    Declaration,
    Dependencies,
    required_by,
    runs_the_tests,
    top_names,
    with_what_they_require,
)
from .layout import Layout, installed_in, origin_of

Modules = Collection[str]
"""The names that one side imported."""

_INSTALL = "add --energy-install"
_BY_HAND = "check that change by hand, and add --energy-accept for these tests"
_READ_BY_UV = ("requirements.txt", "pyproject.toml", "setup.py", "setup.cfg")
_LOADED_UNDECLARED = ("typing-extensions",)
"""What every worker imports if it is installed, as msgspec does this one."""


class Versions:
    """The dependencies that are installed for each side, beside those that are declared."""

    def __init__(self, ref: str, old: Side, layout: Layout, dependencies: Dependencies) -> None:
        self._ref, self._layout, self._dependencies = ref, layout, dependencies
        self._was_installed = bool(old.layers)
        found = installed_in([str(layer) for layer in old.layers])
        self._layer = {name: each for name, each in found.items() if name not in layout.own_names}
        """What the ref has in place of today's."""
        self._asked = [d for d in dependencies.declarations if d.changed or d.name in self._layer]
        installed = layout.installed
        runners = [*filter(runs_the_tests, installed), *_LOADED_UNDECLARED]
        self._runner = with_what_they_require(runners, installed)
        self._top_names: dict[tuple[str, bool], set[str]] = {}

    def _used(self, name: str, is_ref: bool, modules: Modules) -> Distribution | None:
        """The side's distribution of that name, if it was imported."""
        own = self._layer.get(name) if is_ref else None
        if not (distribution := own or self._layout.installed.get(name)):
            return None
        if (key := (name, bool(own))) not in self._top_names:
            self._top_names[key] = top_names(distribution) - self._layout.packages.keys()
        return distribution if any(top in modules for top in self._top_names[key]) else None

    def in_question(self, is_ref: bool, modules: Modules) -> list[Distribution]:
        """What a side imported of those that changed."""
        names = {each.name for each in self._asked} | self._layer.keys()
        return [found for name in sorted(names) if (found := self._used(name, is_ref, modules))]

    def run_time_modules(self) -> set[str]:
        """The names by which all is imported that the project needs to run."""
        installed, declarations = self._layout.installed, self._dependencies.declarations
        names = (d.name for d in declarations if any(need.at_run_time for need in d.old | d.new))
        needed = with_what_they_require(names, installed)
        return {top for name in needed for top in top_names(installed[name])}

    def doubts(self, old: Modules, new: Modules) -> Iterator[Obstacle]:
        told = set()
        for asked in self._asked:
            if asked.name == UNNAMED:
                yield from self._of_unnamed(asked)
                continue
            if asked.name in told or self._serves_only_pytest(asked.name, {*old, *new}):
                continue
            then, today = self._used(asked.name, True, old), self._used(asked.name, False, new)
            for doubt in (*self._of_origins(asked, then), *self._of_versions(asked, then, today)):
                told.add(asked.name)  # a lock file would say the same again
                yield doubt
        for name in sorted(self._dependencies.added()):
            if not self._was_installed and self._used_directly(name, True, old):
                cause = f"{self._ref} loaded {name}, which only today's code depends on"
                yield Obstacle(cause, _INSTALL)
        for name in sorted(self._dependencies.removed()):
            if self._used_directly(name, False, new):
                cause = f"today's code loaded {name}, which it no longer depends on"
                yield Obstacle(cause, f"run `pip uninstall {name}`")

    def _serves_only_pytest(self, name: str, modules: Modules) -> bool:
        """Every worker loads what pytest and its plugins need.

        Lock files and developers' requirements pin that too, though the project never uses it.
        """
        if name not in self._runner:
            return False
        named = {
            each.name
            for each in self._dependencies.declarations
            if not each.is_locked
            and (each.name not in self._runner or any(n.at_run_time for n in each.old | each.new))
        }
        used = (each for each in named if self._used(each, False, modules))
        return name not in with_what_they_require(used, self._layout.installed)

    def _used_directly(self, name: str, is_ref: bool, modules: Modules) -> bool:
        if not self._used(name, is_ref, modules):
            return False
        installed = self._layout.installed
        others = installed.keys() - self._layout.own_distributions.keys()
        users = (other for other in others if name in required_by(installed[other]))
        return not any(self._used(user, is_ref, modules) for user in users)

    def _of_unnamed(self, asked: Declaration) -> Iterator[Obstacle]:
        """Any test may depend on it."""
        uv_reads_it = asked.file.name in _READ_BY_UV and asked.file.parent in self._layout.projects
        if not (uv_reads_it and self._was_installed):
            cause = f"{asked.file} differs from {self._ref}'s in a way that is not understood"
            yield Obstacle(cause, _INSTALL if uv_reads_it else _BY_HAND)

    def _of_origins(self, asked: Declaration, then: Distribution | None) -> Iterator[Obstacle]:
        """A version does not tell one commit from another, so the two copies must differ."""
        if asked.is_understood or not then:
            return
        cause = f"{asked.file} changes where {asked.name} comes from"
        same, today = (
            f"{cause}, but both sides ran the same",
            self._layout.installed.get(asked.name),
        )
        had_an_address = not all(need.versions for need in asked.old)
        if not self._was_installed:
            yield Obstacle(same, _INSTALL)
        elif asked.name not in self._layer or (
            had_an_address and today and origin_of(today) and not origin_of(then)
        ):
            yield Obstacle(f"{cause}, and uv could not take {self._ref}'s from there", _BY_HAND)
        elif today and (then.version, origin_of(then)) == (today.version, origin_of(today)):
            yield Obstacle(same, f"install {asked.name} as today's {asked.file} has it")

    def _of_versions(
        self, asked: Declaration, then: Distribution | None, today: Distribution | None
    ) -> Iterator[Obstacle]:
        installed = self._layout.installed.get(asked.name)
        unmet_then = asked.unmet_then(then.version) if then else []
        unmet_today = asked.unmet_today(installed.version) if installed else []
        # An entry that is unmet before and after belongs to an extra or a group that is not in use.
        more_today = len(unmet_today) - len(unmet_then)
        replaces_one = bool(asked.old - asked.new)
        if today and (_allow_nothing(asked.new, today) or (more_today > 0 and replaces_one)):
            cause = _mismatch("today's code", today, asked, unmet_today or asked.new)
            yield Obstacle(cause, f"install {asked.name} as that file has it, and {_INSTALL}")
        elif then and unmet_then and (_allow_nothing(asked.old, then) or more_today < 0):
            cause = _mismatch(self._ref, then, asked, unmet_then)
            yield Obstacle(cause, _BY_HAND if self._was_installed else _INSTALL)


def _allow_nothing(needs: Collection[Need], found: Distribution) -> bool:
    """Whether they all ask for other versions than its."""
    return bool(needs) and all(need.versions and not need.allows(found.version) for need in needs)


def _mismatch(side: str, found: Distribution, asked: Declaration, needs: Iterable[Need]) -> str:
    wanted = " or ".join(sorted(need.text for need in needs))
    return f"{side} ran with {asked.name} {found.version}, but its {asked.file} has {wanted}"
