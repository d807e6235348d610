"""The functions whose cost a change may have moved, each with its version on the ref."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .change import Change, is_product
from .layout import Layout
from .outline import Definition, Outline

_ALIKE = 0.7
_MOST_TO_MATCH = 2000
"""Pairs of a new and a removed function whose code is compared."""
_CACHE = re.compile("cache|memo", re.IGNORECASE)
_WORD = re.compile(r"'[^']*'|\b[A-Z]\w+(?=\()")


class Place(NamedTuple):
    """A function on one side. All the definitions of one name count as one, as a property's do."""

    file: str
    name: str

    def __str__(self) -> str:
        return f"{self.file}::{self.name}"


class Counterparts:
    """Which of the ref's functions is which of today's, though it was renamed or moved.

    Make it before any test is laid over the ref.
    """

    def __init__(self, layout: Layout, change: Change) -> None:
        self._layout = layout
        self.old = cache(lambda file: Outline(layout.tree / file))
        self.new = cache(lambda file: Outline(layout.work / file))
        sources = [f for f in layout.files if f.suffix == ".py" and is_product(layout, f)]
        self.sources = [str(file) for file in sources if (layout.work / file).is_file()]
        """Today's files of the project's own code."""
        self._by_real_path = {os.path.realpath(layout.work / f): f for f in self.sources}
        edited = [file for file in map(str, sources) if file in change.names.values()]
        own = [Place(f.file, f.name) for f in change.functions.values() if f.is_product]
        self.changed = sorted({*own, *self._users_of_constants(edited)})
        removed = [
            Place(file, name)
            for file in edited
            for name in self.old(file).functions
            if name not in self.new(file).functions
        ]
        added = [each for each in self.changed if each.name not in self.old(each.file).functions]
        self.moved = self._matched(added, removed)
        """For a function that was renamed or moved, its place on the ref."""
        self.added = set(added) - self.moved.keys()

    def versions(self, place: Place) -> list[Definition]:
        """Today's."""
        return self.new(place.file).functions[place.name]

    def is_cached(self, place: Place) -> bool:
        """Whether a decorator on either side looks like a cache, or its decorators have changed."""
        there = self.on_the_ref(place)
        then = self.old(there.file).functions[there.name] if there else []
        old, new = (
            {n for v in each for n in v.decorators} for each in (then, self.versions(place))
        )
        return bool(there) and (old != new or any(map(_CACHE.search, new)))

    def on_the_ref(self, place: Place) -> Place | None:
        return None if place in self.added else self.moved.get(place, place)

    def at(self, real_path: str, first_line: int) -> Place | None:
        """The one of today's functions whose code begins there."""
        name = self._by_real_path[real_path]
        for function, versions in self.new(name).functions.items():
            if any(each.first_line == first_line for each in versions):
                return Place(name, function)
        return None

    def formerly(self) -> dict[str, tuple[str, str]]:
        """For a name that a test may import today, its module and its name on the ref."""
        found = {}
        for now, then in self.moved.items():
            module = PurePosixPath(then.file).with_suffix("")
            outside = (p for p in module.parents if not self._is_package(self._layout.tree / p))
            parts = module.relative_to(next(outside, PurePosixPath())).parts
            dotted = ".".join(parts).removesuffix(".__init__")
            if now.name.count(".") == then.name.count("."):
                found[now.name.partition(".")[0]] = dotted, then.name.partition(".")[0]
        return found

    @staticmethod
    def _is_package(folder: Path) -> bool:
        return (folder / "__init__.py").exists()

    def _users_of_constants(self, edited: list[str]) -> Iterator[Place]:
        """Those that name what is now bound to something else, such as a pattern or an import."""
        shared = set[str]()
        for file in edited:
            then, now = self.old(file).bindings, self.new(file).bindings
            names = {name for name in then.keys() & now.keys() if then[name] != now[name]}
            shared |= set(filter(str.isupper, names))
            yield from self._users(file, names)
        for file in self.sources if shared else ():
            text = (self._layout.work / file).read_bytes()
            yield from self._users(file, {name for name in shared if name.encode() in text})

    def _users(self, file: str, names: set[str]) -> Iterator[Place]:
        for name, versions in self.new(file).functions.items() if names else ():
            if any(each.names & names for each in versions):
                yield Place(file, name)

    def _matched(self, added: list[Place], removed: list[Place]) -> dict[Place, Place]:
        """By the name where that is the same, and otherwise by the likeness of the code."""
        by_name = {each.name: each for each in removed}
        found = {each: by_name.pop(each.name) for each in added if each.name in by_name}
        left = set(removed) - set(found.values())
        pairs = [(new, old) for new in added if new not in found for old in left]
        pairs.sort(key=lambda pair: pair[0].file != pair[1].file)
        scored = sorted((-self._likeness(*pair), pair) for pair in pairs[:_MOST_TO_MATCH])
        for score, (new, old) in scored:
            if -score >= _ALIKE and new not in found and old in left:
                found[new] = old
                left.remove(old)
        return found

    def _likeness(self, new: Place, old: Place) -> float:
        today, then = self.versions(new), self.old(old.file).functions[old.name]
        words = [_WORD.findall(versions[-1].text) for versions in (today, then)]
        matcher = SequenceMatcher(None, words[0], words[1], autojunk=False)
        same_name = new.name.rpartition(".")[2] == old.name.rpartition(".")[2]
        return matcher.quick_ratio() + (0.2 if same_name else 0)
