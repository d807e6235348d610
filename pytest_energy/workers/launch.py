"""The program that a worker runs. It makes the worker import its own code, then starts pytest.

It is run by path and imports only the standard library, because the project under test may be
pytest-energy itself. The Python programs that a test starts load it too. Their start is measured,
so it imports nothing at first that Python has not already loaded.
"""

import os
import site
import sys
from _frozen_importlib import ModuleSpec
from _frozen_importlib_external import PathFinder, SourceFileLoader, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from types import ModuleType
    from typing import Any

IN_A_CHILD = "child "
"""Comes before the name of a module or library that a child process loaded."""


def _inside(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


class OwnCode:
    """An import finder that sends the project's modules to this side's tree.

    It goes by where a module turns out to lie, so it covers every kind of editable install. The
    arguments are those of a `Side`.
    """

    journal = ""
    """In a child process, the file in which it notes what it loads."""
    bytecode = ""
    """The folder for compiled modules, where the user wants none beside their sources."""

    def __init__(
        self,
        work: str,
        tree: str,
        packages: dict[str, list[str]],
        layers: list[str],
        hidden: list[str],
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

    def install(self, search_path: list[str]) -> None:
        moved = [m if os.path.exists(m := self.moved(p)) else p for p in search_path]
        sys.path[:] = [*self._layers, *moved]
        for layer in self._layers:
            site.addsitedir(layer)  # for its .pth files
        sys.meta_path.insert(0, self)

    def pass_on(self, python: str | None) -> None:
        """To the programs that a test starts. Only those that use `python` have this finder."""
        folders = [folder for folder in sys.path if self._lies_in(self._tree, folder)]
        for name in self._packages:
            spec = "." not in name and self._find(name, None, missing_ok=True)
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
        if python:
            usual = [os.path.dirname(sys.executable), *script_folders(self._layers)]
            usual, path = list(map(os.path.realpath, usual)), os.get_exec_path()
            if places := [i for i, folder in enumerate(path) if os.path.realpath(folder) in usual]:
                path.insert(places[0], os.path.dirname(python))
            os.environ["PATH"], sys.executable = os.pathsep.join(path), python
            self.bytecode = _bytecode_beside(journal_of(python))
            if sys.platform != "win32":
                journal = journal_of(python)
                os.register_at_fork(after_in_child=lambda: setattr(self, "journal", journal))

    def find_spec(
        self, name: str, path: "Sequence[str] | None", target: "ModuleType | None" = None
    ) -> ModuleSpec | None:
        spec = self._find(name, path, target)
        if spec and sys.dont_write_bytecode and type(spec.loader) is SourceFileLoader:
            self._keep_bytecode(spec, spec.loader)
        if spec and self.journal:  # at once, since a server may never end, or be killed
            file = spec.origin or ""
            if "." not in name or name in self._packages or not file.endswith(".py"):
                self._note(name, file)
        return spec

    def _keep_bytecode(self, spec: ModuleSpec, loader: "Any") -> None:
        """In a folder of ours. Otherwise one side may compile what the other has cached."""
        if not self.bytecode:
            return
        if not self._lies_in(self._tree, loader.path) and os.path.exists(spec.cached or ""):
            return

        def get_code(name: str) -> object:
            del loader.get_code
            before = sys.pycache_prefix, sys.dont_write_bytecode
            sys.pycache_prefix, sys.dont_write_bytecode = self.bytecode, False
            try:
                return loader.get_code(name)
            finally:
                sys.pycache_prefix, sys.dont_write_bytecode = before

        loader.get_code = get_code

    def _note(self, name: str, file: str) -> None:
        try:
            with open(self.journal, "ab") as journal:
                journal.write(os.fsencode(f"{IN_A_CHILD}{name}\t{file}\n"))
        except OSError:  # the program has outlived the comparison, or given up its rights
            pass

    def _find(
        self,
        name: str,
        path: "Sequence[str] | None",
        target: "ModuleType | None" = None,
        missing_ok: bool = False,
    ) -> ModuleSpec | None:
        if name.partition(".")[0] in sys.stdlib_module_names:
            return None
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
        origin = self.moved(spec.origin)  # on both sides, so that an import costs them the same
        if is_ref and origin != spec.origin:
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

    def _at_home(self, name: str, folders: "Sequence[str]" = ()) -> ModuleSpec | None:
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


class _InAChild(OwnCode):
    """The finder of a program that a test started."""

    def _in_place_of(self, copy: ModuleSpec) -> ModuleSpec | None:
        """A script elsewhere may have a module of its own by that name."""
        origin = copy.origin or ""
        installed = "-packages" in origin or any(_inside(origin, each) for each in self._layers)
        return super()._in_place_of(copy) if installed else copy

    def note_libraries(self) -> None:
        if sys.platform == "linux" and sys.modules.keys() & {"_ctypes", "_cffi_backend"}:
            with open("/proc/self/maps", "rb") as maps:
                for file in shared_libraries(maps.read()):
                    self._note(file, file)


def adopt(side: "dict[str, Any]", journal: str, prefixes: list[str], sites: list[str]) -> None:
    """Make a starting program see the user's environment, with its side's code in it."""
    import atexit

    sys.prefix, sys.exec_prefix = prefixes
    for folder in sites:
        site.addsitedir(folder)
    # Or `site` would go on to add those again, with today's folders from their .pth files.
    vars(site)["addsitepackages"] = lambda known_paths, prefixes=None: known_paths
    finder = _InAChild(**side)
    finder.journal, finder.bytecode = journal, _bytecode_beside(journal)
    finder.install(sys.path)
    atexit.register(finder.note_libraries)


def journal_of(program: object) -> str:
    """The journal that belongs to a side's Python, or to one of its scripts."""
    return os.path.join(os.path.dirname(os.path.dirname(str(program))), "pytest-energy-journal")


def _bytecode_beside(journal: str) -> str:
    """All the Pythons that were made in one folder share it."""
    return os.path.join(os.path.dirname(os.path.dirname(journal)), "bytecode")


def script_folders(layers: "Iterable[object]") -> list[str]:
    """Where a side's console scripts are installed, the preferred first."""
    import sysconfig

    return [*(os.path.join(str(layer), "bin") for layer in layers), sysconfig.get_path("scripts")]


def shared_libraries(maps: bytes) -> set[str]:
    """From Linux's list of a process's memory. Those that ctypes or cffi opened are no modules."""
    code = (line for line in maps.splitlines() if b" r-xp " in line and b".so" in line)
    return {os.fsdecode(line.split(maxsplit=5)[-1]) for line in code}


def main() -> None:
    import json
    from pkgutil import resolve_name

    # The two pipes belong to the protocol. Whatever the tests print goes to the log.
    orders, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    program, protocol, side, search_path = json.loads(orders.readline())
    python, first = side.pop("python"), side.pop("first")
    (finder := OwnCode(**side)).install(search_path)
    finder.pass_on(python)
    if first:
        sys.path.insert(0, os.path.dirname(first))
        __import__(os.path.basename(first).removesuffix(".py"))
        del sys.path[0]
    resolve_name(program)(protocol, orders, answers)


if __name__ == "__main__":
    main()
