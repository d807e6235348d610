"""The program that a worker runs. It makes the worker import its own code, then starts pytest.

It is run by path and imports only the standard library, because the project under test may be
pytest-energy itself.
"""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from types import ModuleType


def _inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


class OwnCode:
    """An import finder that sends the working tree's modules to this side's tree.

    It goes by where a module turns out to lie, so it covers every kind of editable install.
    """

    def __init__(self, work: str, tree: str, packages: Mapping[str, Sequence[str]]) -> None:
        self._work, self._tree, self._packages = work, tree, packages
        prefix = os.path.realpath(sys.prefix)
        self._environment = None if _inside(work, prefix) else prefix

    def _in_working_tree(self, path: str) -> bool:
        installed = self._environment and _inside(path, self._environment)
        return _inside(path, self._work) and not installed and "site-packages" not in path

    def moved(self, path: str) -> str:
        real = os.path.realpath(path)
        if not self._in_working_tree(real):
            return path
        return os.path.normpath(os.path.join(self._tree, os.path.relpath(real, self._work)))

    def install(self, search_path: Sequence[str]) -> None:
        sys.path[:] = [m if os.path.exists(m := self.moved(p)) else p for p in search_path]
        if self._tree == self._work:
            return
        sys.meta_path.insert(0, self)
        # Programs that a test starts have no finder, so they get the folders.
        folders = [folder for folder in sys.path if _inside(folder, self._tree)]
        for name in self._packages:
            spec = self.find_spec(name, None, missing_ok=True)
            if spec and spec.origin and _inside(spec.origin, self._tree):
                folder = os.path.dirname(spec.origin)
                folders.append(os.path.dirname(folder) if spec.parent == name else folder)
        inherited = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        folders += map(self.moved, inherited)
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(folders))

    def find_spec(
        self,
        name: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
        missing_ok: bool = False,
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        asks = (finder.find_spec for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, (ask(name, path, target) for ask in asks)), None)
        if spec is None:
            return None
        if not (spec.has_location and spec.origin):
            folders = list(spec.submodule_search_locations or ())
            if folders != (moved := [self.moved(folder) for folder in folders]):
                spec.submodule_search_locations = moved  # a namespace package
            return spec
        origin = self.moved(spec.origin)
        if origin == spec.origin:
            return spec
        if os.path.exists(origin):
            return spec_from_file_location(name, origin)
        # It may have moved since the ref, as into src/.
        homes = [os.path.join(self._tree, home) for home in self._packages.get(name, ())]
        if (spec := PathFinder.find_spec(name, homes)) or missing_ok:
            return spec
        raise ModuleNotFoundError(f"No module named {name!r} on the git ref", name=name)

    def foreign(self) -> list[str]:
        """The project's modules that were loaded from anywhere but this side's tree."""
        found = []
        for name, module in list(sys.modules.items()):
            # Not getattr, which would wake a lazy module.
            file = vars(module).get("__file__") if type(module) is ModuleType else None
            if not isinstance(file, str) or name == "__main__" or not os.path.isabs(file):
                continue
            if name in self._packages and name not in sys.stdlib_module_names:
                real = os.path.realpath(file)
                if not _inside(real, self._tree) or "site-packages" in real[len(self._tree) :]:
                    found.append(f"{name} from {file}")
            elif self._tree != self._work and self._in_working_tree(file):
                found.append(f"{name} from {file}")
        return found


def main() -> None:
    # The two pipes belong to the protocol. Whatever the tests print goes to the log.
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    protocol, work, tree, packages, search_path = json.loads(orders.readline())
    own_code = OwnCode(work, tree, packages)
    own_code.install(search_path)

    from pytest_energy.plugin.serving import serve

    serve(protocol, orders, answers, own_code.foreign)


if __name__ == "__main__":
    main()
