"""Installing the ref through uv: its own dependencies, and the project as it builds.

The result is a layer over today's environment, and holds only what differs from it. So whatever
the ref leaves open has today's version on both sides, and nothing large is downloaded twice.
"""

import contextlib
import csv
import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..errors import EnergyError
from ..workers.scratch import Scratch
from .build import build_environment
from .dependencies import Dependencies, runs_the_tests, top_names, with_what_they_require
from .layout import Layout, installed_in, read_toml
from .ref import Ref

_KEPT_SECONDS = 30 * 24 * 3600
_STAND_IN, _CHECKSUMS = "stand-in", "checksums.json"
_LOCAL_PATH = re.compile(rb"^\s*(-e\s|\.)|file:|\b(path|directory|editable)\s*=", re.MULTILINE)
_VARIABLES_THAT_MATTER = re.compile(r"UV_|(C|CXX|CPP|LD|RUST)FLAGS$|CC$|CXX$")


def cache_folder() -> Path:
    usual = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    chosen = os.environ.get("PYTEST_ENERGY_CACHE") or os.path.join(usual, "pytest-energy")
    return Path(chosen).expanduser().resolve() / "installs"


def _uv() -> str:
    with contextlib.suppress(ImportError, FileNotFoundError):
        from uv import find_uv_bin

        return find_uv_bin()
    if program := shutil.which("uv"):
        return program
    raise EnergyError("--energy-install needs uv: pip install uv")


@dataclass
class Installer:
    """Makes the ref's layers, or takes them from the cache."""

    ref: Ref
    layout: Layout
    dependencies: Dependencies
    scratch: Scratch
    say: Callable[[str], None]
    _trusts_uvs_cache: bool = True

    def install(self) -> tuple[list[Path], set[str]]:
        """Gives the folders to import from first, and the modules that the ref must not see."""
        layout, installed = self.layout, self.layout.installed
        runner = with_what_they_require(filter(runs_the_tests, installed), installed)
        unwanted = self.dependencies.added() & installed.keys() - runner
        layer = self._dependencies(unwanted)
        built = [self._project(p) for p in layout.projects if _can_be_built(layout.tree / p)]
        unwanted -= installed_in([str(layer)]).keys()
        return [*built, layer], {name for each in unwanted for name in top_names(installed[each])}

    def _run_uv(self, *arguments: object, project: PurePosixPath, building: bool = False) -> None:
        environment = build_environment(self.ref) if building else dict(os.environ)
        environment |= {"UV_PYTHON_DOWNLOADS": "never", "UV_PYTHON": sys.executable}
        if not self._trusts_uvs_cache:
            environment["UV_NO_CACHE"] = "1"
        folder = self.layout.tree / project
        self.scratch.run(
            [_uv(), *map(str, arguments)],
            folder if folder.is_dir() else self.layout.tree,
            environment,
            f"uv could not install {self.ref.label}",
        )

    def _cached(self, what: str, key: Iterable[object], make: Callable[[Path], None]) -> Path:
        variables = sorted(
            item for item in os.environ.items() if _VARIABLES_THAT_MATTER.match(item[0])
        )
        python = sys.version, sys.base_prefix
        digest = hashlib.sha256(ascii([what, python, variables, *key]).encode()).hexdigest()
        cache = cache_folder()
        folder = cache / digest[:20]
        if _is_intact(folder):
            self.say(f"reusing {what} from {folder}")
            os.utime(folder)
            return folder
        if folder.is_dir():
            self.say(f"files in {folder} were lost or changed")
            shutil.rmtree(folder)
            self._trusts_uvs_cache = False  # they were links to its files
        self.say(f"installing {what}")
        cache.mkdir(parents=True, exist_ok=True)
        for entry in cache.iterdir():
            with contextlib.suppress(OSError):
                if entry.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    shutil.rmtree(entry)
        with tempfile.TemporaryDirectory(dir=cache, prefix="unfinished-") as parent:
            (fresh := Path(parent, "target")).mkdir()
            make(fresh)
            if _lacks_files(fresh):  # uv installs what is left of a package in its cache
                self._trusts_uvs_cache = False
                (fresh := Path(parent, "again")).mkdir()
                make(fresh)
            names = [file.relative_to(fresh) for file in fresh.rglob("*") if file.is_file()]
            kept = [str(name) for name in names if "__pycache__" not in name.parts]
            (fresh / _CHECKSUMS).write_text(json.dumps(_checksums(fresh, kept)))
            try:
                fresh.rename(folder)
            except OSError:
                if not folder.is_dir():  # otherwise another run was quicker
                    raise
        return folder

    def _dependencies(self, unwanted: set[str]) -> Path:
        layout = self.layout
        own = {*layout.own_names, *layout.own_distributions}
        # Today's copy may have the version that the ref asks for, and come from another place.
        unsure = {each.name for each in self.dependencies.declarations if not each.is_understood}
        present = {n: d for n, d in layout.installed.items() if n not in own | unwanted | unsure}
        files = [f for f in self.dependencies.files if (layout.tree / f).is_file()]
        texts = [(layout.tree / file).read_bytes() for file in files]
        pins = self._pins()
        key: list[object] = [files, texts, pins, sorted((n, d.version) for n, d in present.items())]
        if any(_LOCAL_PATH.search(re.sub(rb'editable = "\."', b"", text)) for text in texts):
            key.append(self.ref.commit)

        def make(target: Path) -> None:
            # uv leaves alone what it takes to be installed and good enough.
            for name, distribution in present.items():
                details = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO")
                _stand_in(target, f"{name.replace('-', '_')}-{distribution.version}", details or "")
            lists = {name: self.scratch.path / f"{name}.txt" for name in ("pins", "excluded")}
            lists["pins"].write_text("\n".join(pins))
            runner = filter(runs_the_tests, {*layout.installed, "pytest-energy"})
            lists["excluded"].write_text("\n".join([*own, *runner]))
            wanted = [w for file in (*self._sources(files), lists["pins"]) for w in ("-r", file)]
            options = "--target", target, "--excludes", lists["excluded"], "--compile-bytecode"
            self._run_uv(
                "pip", "install", "--no-editable", *options, *wanted, project=layout.project
            )
            for left in target.glob(f"*.dist-info/{_STAND_IN}"):
                shutil.rmtree(left.parent)

        return self._cached("its dependencies", key, make)

    def _sources(self, files: list[PurePosixPath]) -> list[Path]:
        """The ref's files that say what it needs to run, in formats that uv installs from."""
        layout, found = self.layout, []
        for index, project in enumerate(layout.projects):
            folder = layout.tree / project
            if any(f.name == "uv.lock" and project.is_relative_to(f.parent) for f in files):
                found.append(exported := self.scratch.path / f"locked-{index}.txt")
                options = "--frozen", "--no-default-groups", "--no-emit-workspace", "--no-hashes"
                self._run_uv("export", *options, "--output-file", exported, project=project)
                continue
            described = _settings(folder).keys() & {"project", "build-system"}
            names = ["requirements.txt", "pyproject.toml" if described else "setup.py"]
            found += [folder / name for name in names if (folder / name).is_file()]
        return found

    def _pins(self) -> list[str]:
        """The ref's versions from the other files, extras and groups that are in use today."""
        pins = set()
        for each in self.dependencies.declarations:
            if not (present := self.layout.installed.get(each.name)):
                continue
            unmet = each.unmet_then(present.version)
            followed = not each.unmet_today(present.version)
            # Several that today's file does not replace are for different extras or groups.
            if (followed and each.new - each.old) or (
                len(unmet) == 1 and (followed or each.is_locked)
            ):
                pins |= {each.name + need.text for need in unmet if len(need.versions) == 1}
        return sorted(pins)

    def _project(self, project: PurePosixPath) -> Path:
        def make(target: Path) -> None:
            options = "--no-deps", "--target", target
            self._run_uv("pip", "install", *options, ".", project=project, building=True)

        what = f"the project in {project}" if project.parts else "the project"
        built = self._cached(what, [self.ref.commit], make)
        # Tests may import from the tree, so what the build added to a package goes there too.
        for name, homes in self.layout.packages.items():
            source = built.joinpath(*name.split("."))
            targets = [self.layout.tree / home / source.name for home in homes]
            if source.is_dir() and (target := next(filter(Path.is_dir, targets), None)):
                shutil.copytree(source, target, dirs_exist_ok=True, copy_function=_add)
            for module in source.parent.glob(f"{source.name}.*"):  # a module that was compiled
                for target in targets:
                    if target.with_suffix(".py").exists():
                        _add(str(module), str(target.with_name(module.name)))
        return built


def _checksums(folder: Path, names: Iterable[str]) -> dict[str, int]:
    return {name: zlib.crc32((folder / name).read_bytes()) for name in names}


def _is_intact(folder: Path) -> bool:
    """With a package's files gone, Python would import today's in its place."""
    try:
        expected = json.loads((folder / _CHECKSUMS).read_bytes())
        return bool(_checksums(folder, expected) == expected)
    except (OSError, ValueError):
        return False


def _lacks_files(folder: Path) -> bool:
    records = (file.read_text("utf-8") for file in folder.glob("*.dist-info/RECORD"))
    names = (row[0] for text in records for row in csv.reader(text.splitlines()) if row)
    return not all((folder / name).exists() for name in names if not name.endswith(".pyc"))


def _add(source: str, target: str) -> None:
    if not os.path.lexists(target) and os.path.isfile(source):
        shutil.copy(source, target)


def _settings(folder: Path) -> dict[str, dict[str, dict[str, object]]]:
    return read_toml(file) if (file := folder / "pyproject.toml").is_file() else {}


def _can_be_built(folder: Path) -> bool:
    """An application may only list its dependencies, and is imported from its folder."""
    settings = _settings(folder)
    tools = settings.get("tool", {})
    if (
        tools.get("uv", {}).get("package") is False
        or tools.get("poetry", {}).get("package-mode") is False
    ):
        return False
    return "build-system" in settings or "setuptools" in tools or (folder / "setup.py").is_file()


def _stand_in(target: Path, name_and_version: str, details: str) -> None:
    """A distribution's record without its files."""
    (folder := target / f"{name_and_version}.dist-info").mkdir()
    files = {"METADATA": details, _STAND_IN: ""}
    files["RECORD"] = "".join(f"{folder.name}/{name},,\n" for name in (*files, "RECORD"))
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
