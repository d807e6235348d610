"""What is where in a project: its files, its packages, and their installed copies."""

import contextlib
import filecmp
import json
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlparse
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from .git import entries

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_TEST_FOLDER = re.compile(r"_*(\w+_)?(tests?|testing|bench|benches|benchmarks?|perf)_*")
_DOCS = re.compile(r"(?<![a-z])(docs?|documentation|readthedocs|examples?)(?![a-z])")
_PROJECT_NAME = re.compile(rb"""\bname\s*=\s*["']?([\w.-]+)""")


def is_test_folder(name: str) -> bool:
    return bool(_TEST_FOLDER.fullmatch(name.lower()))


def is_for_docs(name: str) -> bool:
    """Whether a folder, file or group of that name serves the docs, and not the tests."""
    return bool(_DOCS.search(name.lower()))


def read_text(file: Path) -> str:
    """Windows PowerShell writes ``pip freeze > FILE`` as UTF-16, which pip reads."""
    content = file.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def read_toml(file: Path) -> dict[str, Any]:
    return tomllib.loads(read_text(file))


def _project_name(file: Path) -> str | None:
    if file.suffix != ".toml":
        return match[1].decode() if (match := _PROJECT_NAME.search(file.read_bytes())) else None
    with contextlib.suppress(ValueError, KeyError, TypeError):  # it may be a template
        settings = read_toml(file)
        return str((settings.get("project") or settings["tool"]["poetry"])["name"])
    return None


def name_of(distribution: metadata.Distribution) -> str:
    return canonicalize_name(distribution.metadata["Name"] or "")


def installed_in(folders: list[str]) -> dict[str, metadata.Distribution]:
    """By name. Of two with one name, the first is the one that gets imported."""
    return {name_of(d): d for d in list(metadata.distributions(path=folders))[::-1] if d.version}


def origin_of(distribution: metadata.Distribution) -> str:
    """The commit or address that it came from, if that was not an index."""
    details = json.loads(distribution.read_text("direct_url.json") or "{}")
    return str(details.get("vcs_info", {}).get("commit_id") or details.get("url", ""))


def installed_from(distribution: metadata.Distribution) -> Path | None:
    """The folder or wheel on this machine that it came from."""
    url = urlparse(origin_of(distribution))
    return Path(url2pathname(url.path)).resolve() if url.scheme == "file" else None


class Layout:
    """The files, projects and packages of a repository, today and on the ref.

    Paths in it are relative, and hold for the working tree `work` and the ref's `tree` alike.
    """

    def __init__(self, work: Path, tree: Path, commit: str, rootdir: Path) -> None:
        self.work, self.tree, self._rootdir = work, tree, rootdir
        now = entries(work, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        then = entries(work, "ls-tree", "-r", "-z", "--name-only", commit)
        paths = [PurePosixPath(name) for name in sorted({*now, *then})]
        # git lists a submodule as one entry.
        inner = [file for path in paths if not path.suffix for file in self._files_under(path)]
        self.files = [
            path for path in sorted({*paths, *inner}) if "site-packages" not in path.parts
        ]
        self.installed = installed_in(sys.path)
        """The distributions of today's environment."""

    def _files_under(self, folder: PurePosixPath) -> Iterator[PurePosixPath]:
        if (self.work / folder / ".git").exists():
            names = entries(self.work / folder, "ls-files", "-z", "--recurse-submodules")
            yield from (folder / name for name in names)

    def differs(self, path: PurePosixPath) -> bool:
        old, new = self.tree / path, self.work / path
        if not (old.is_file() and new.is_file()):
            return old.is_file() != new.is_file()
        return old.read_bytes() != new.read_bytes()

    @cached_property
    def _project_files(self) -> list[PurePosixPath]:
        """Those in a test folder are sample data."""
        found = [path for path in self.files if path.name in PROJECT_FILES]
        return [path for path in found if not any(map(is_test_folder, path.parts[:-1]))]

    @cached_property
    def project(self) -> PurePosixPath:
        """The folder of the project that pytest runs in."""
        folders = {self.work / file.parent: file.parent for file in self._project_files}
        above = (self._rootdir, *self._rootdir.parents)
        return next((folders[each] for each in above if each in folders), PurePosixPath())

    @cached_property
    def projects(self) -> list[PurePosixPath]:
        """That one, and the repository's other projects that are installed."""
        sources = {installed_from(each) for each in self.own_distributions.values()}
        others = [f.parent for f in self._project_files if self.work / f.parent in sources]
        return list(dict.fromkeys([self.project, *others]))

    @cached_property
    def own_names(self) -> set[str]:
        """What the repository's projects may be called."""
        files = [top / file for top in (self.work, self.tree) for file in self._project_files]
        names = (_project_name(file) for file in files if file.is_file())
        return {canonicalize_name(name) for name in names if name}

    def serves_the_docs(self, file: PurePosixPath) -> bool:
        """Whether it lies among docs or examples, and the tests don't."""
        folders = (each for each in file.parents if is_for_docs(each.name))
        here = [self._rootdir, *(self.work / project for project in self.projects)]
        return any(not any(p.is_relative_to(self.work / each) for p in here) for each in folders)

    @cached_property
    def own_distributions(self) -> dict[str, metadata.Distribution]:
        folders = {self.work / file.parent for file in self._project_files}
        return {
            name: each
            for name, each in self.installed.items()
            if name in self.own_names or installed_from(each) in folders
        }

    @cached_property
    def _own_installed(self) -> dict[str, Path]:
        """The outermost packages and modules that those put into the environment."""
        found = {}
        for distribution in self.own_distributions.values():
            files = [f for f in distribution.files or () if f.suffix == ".py"]
            packages = {file.parent for file in files if file.name == "__init__.py"}
            for module in {*packages, *files}:
                name = ".".join(module.with_suffix("").parts)
                importable = all(map(str.isidentifier, name.split("."))) and name[0] != "_"
                if importable and packages.isdisjoint(module.parents):
                    found[name] = Path(str(distribution.locate_file(module)))
        return found

    @cached_property
    def packages(self) -> dict[str, list[str]]:
        """The project's importable names, each with the folders that hold it on either side."""
        projects = {PurePosixPath(), *(file.parent for file in self._project_files)}
        usual = {project / layout for project in projects for layout in ("", "src", "lib")}
        sources = [path for path in self.files if path.suffix == ".py"]
        modules = [p.parent if p.name == "__init__.py" else p.with_suffix("") for p in sources]
        found: dict[str, list[str]] = {}
        for module in modules:
            if module.parent in usual and module.name.isidentifier():
                found.setdefault(module.name, []).append(str(module.parent))
        # A namespace package, or one in an unusual folder, shows only by what was installed.
        for name in self._own_installed.keys() - found.keys():
            homes = [m.parent for m in modules if m.match(name.replace(".", "/"))]
            found[name] = [str(home) for home in sorted(homes, key=lambda h: len(h.parts))]
        return {name: homes for name, homes in found.items() if name not in sys.stdlib_module_names}

    @cached_property
    def _found_elsewhere(self) -> dict[str, Path]:
        """Where Python finds the project's names outside the working tree."""
        found = dict(self._own_installed)
        for name in self.packages.keys() - found.keys():
            if (spec := PathFinder.find_spec(name)) and spec.origin:
                file = Path(spec.origin).resolve()
                if "site-packages" in file.parts or not file.is_relative_to(self.work):
                    found[name] = file.parent if spec.submodule_search_locations else file
        return found

    @cached_property
    def namesakes(self) -> set[str]:
        """The project's names that an unrelated distribution has too."""
        unsure = self._found_elsewhere.keys() - self._own_installed.keys()
        return unsure & metadata.packages_distributions().keys() if unsure else set()

    @cached_property
    def copies(self) -> dict[str, bool]:
        """The packages that a plain ``pip install .`` copied, and whether each is up to date."""
        return {
            name: self._is_up_to_date(copy, self.packages.get(name, []))
            for name, copy in self._found_elsewhere.items()
            if name not in self.namesakes
        }

    def _is_up_to_date(self, copy: Path, homes: list[str]) -> bool:
        sources = (self.work / home / copy.name for home in homes)
        source = next((each for each in sources if each.exists()), None)
        if source is None:
            return True  # there is nothing else to import
        tracked = (self.work / file for file in self.files)
        pairs = [(f, copy / f.relative_to(source)) for f in tracked if f.is_relative_to(source)]
        return all(filecmp.cmp(a, b, False) for a, b in pairs if a.is_file() and b.is_file())
