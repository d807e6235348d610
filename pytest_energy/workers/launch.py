"""The program that a worker runs. It makes the worker import its own code, then starts pytest.

It is run by path and imports only the standard library, because the project under test may be
pytest-energy itself.
"""

import json
import os
import site
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType


def _inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


class OwnCode:
    """An import finder that sends the project's modules to this side's tree.

    It goes by where a module turns out to lie, so it covers every kind of editable install. The
    arguments are those of a `Side`.
    """

    def __init__(
        self,
        work: str,
        tree: str,
        packages: Mapping[str, Sequence[str]],
        layers: Sequence[str],
        hidden: Sequence[str],
    ) -> None:
        self._work, self._tree, self._packages = work, tree, packages
        self._layers, self._hidden = layers, hidden
        prefix = os.path.realpath(sys.prefix)
        self._environment = None if _inside(work, prefix) else prefix

    def _lies_in(self, tree: str, path: str) -> bool:
        real = os.path.realpath(path)
        installed = self._environment and _inside(real, self._environment)
        return _inside(real, tree) and not installed and "site-packages" not in real[len(tree) :]

    def moved(self, path: str) -> str:
        if not self._lies_in(self._work, path):
            return path
        relative = os.path.relpath(os.path.realpath(path), self._work)
        return os.path.normpath(os.path.join(self._tree, relative))

    def install(self, search_path: Sequence[str]) -> None:
        moved = [m if os.path.exists(m := self.moved(p)) else p for p in search_path]
        sys.path[:] = [*self._layers, *moved]
        for layer in self._layers:
            site.addsitedir(layer)  # for its .pth files
        sys.meta_path.insert(0, self)
        # Programs that a test starts have no finder, so they get the folders.
        folders = [folder for folder in sys.path if self._lies_in(self._tree, folder)]
        for name in self._packages:
            spec = "." not in name and self.find_spec(name, None, missing_ok=True)
            if spec and spec.origin and self._lies_in(self._tree, spec.origin):
                folder = os.path.dirname(spec.origin)
                folders.append(os.path.dirname(folder) if spec.parent == name else folder)
        # Those that multiprocessing spawns get our own path instead.
        installed = (i for i, folder in enumerate(sys.path) if "site-packages" in folder)
        first = next(installed, len(sys.path))
        sys.path[first:first] = [f for f in dict.fromkeys(folders) if f not in sys.path[:first]]
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        folders += [*self._layers, *map(self.moved, inherited)]
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))

    def find_spec(
        self,
        name: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
        missing_ok: bool = False,
    ) -> ModuleSpec | None:
        if name in self._hidden and name not in self._packages:
            raise ModuleNotFoundError(f"the git ref does not depend on {name!r}", name=name)
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        asks = (finder.find_spec for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, (ask(name, path, target) for ask in asks)), None)
        is_ref = self._tree != self._work
        if spec is None:  # it may have been renamed since the ref
            return self._at_home(name) if is_ref else None
        if not (spec.has_location and spec.origin):
            folders = list(spec.submodule_search_locations or ())
            if is_ref and folders != (moved := [self.moved(folder) for folder in folders]):
                spec.submodule_search_locations = moved  # a namespace package
            return spec
        if is_ref and (origin := self.moved(spec.origin)) != spec.origin:
            if os.path.exists(origin):
                return spec_from_file_location(name, origin)
            # It may have moved since the ref, as into src/, or be built under another name.
            own = self._at_home(
                name, [folder for folder in path or () if folder == self.moved(folder)]
            )
        elif name in self._packages and not self._lies_in(self._tree, spec.origin):
            own = self._in_place_of(spec)
        else:
            return spec
        if own or missing_ok:
            return own
        raise ModuleNotFoundError(f"No module named {name!r} on the git ref", name=name)

    def _at_home(self, name: str, folders: Sequence[str] = ()) -> ModuleSpec | None:
        homes = [os.path.join(self._tree, home) for home in self._packages.get(name, ())]
        spec = PathFinder.find_spec(name, [*homes, *folders])
        return spec if spec and spec.origin else None

    def _in_place_of(self, copy: ModuleSpec) -> ModuleSpec | None:
        """This side's own version of a package that is installed."""
        own = self._at_home(copy.name)
        if self._tree != self._work:
            from_layer = any(_inside(copy.origin or "", layer) for layer in self._layers)
            return own or (copy if from_layer else None)
        if own and own.submodule_search_locations:  # only the copy has what was compiled
            own.submodule_search_locations += copy.submodule_search_locations or ()
        return own or copy


def main() -> None:
    # The two pipes belong to the protocol. Whatever the tests print goes to the log.
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    protocol, side, search_path = json.loads(orders.readline())
    OwnCode(**side).install(search_path)

    from pytest_energy.workers.serving import serve

    serve(protocol, orders, answers)


if __name__ == "__main__":
    main()
