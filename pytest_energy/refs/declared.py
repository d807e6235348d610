"""Reading what a project's files ask of its dependencies.

Only names, versions and markers are understood, through `packaging`. Any other entry is kept whole,
so that a change in it is seen all the same.
"""

import ast
import builtins
import configparser
import json
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from packaging.markers import Marker, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from ..errors import EnergyError
from .layout import PROJECT_FILES, is_for_docs, read_text, read_toml

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml", "Pipfile.lock")
CONDA_FILES = ("environment*.y*ml", "*conda-lock.yml", "pixi.lock", "pixi.toml")
_OTHER_FILES = (
    "*requirements*.txt", "*requirements*.in", "requirements*.lock", "*constraints*.txt",
    "requirements/*.txt", "requirements/*.in", "requirements/*.pip", "Pipfile",
)  # fmt: skip
_SECTION = re.compile(r".*dependencies|dependency-groups|tool\.uv\.sources|(dev-)?packages")
_RUN_TIME_SECTIONS = ("project.dependencies", "tool.poetry.dependencies", "packages")
_UNDERSTOOD_KEYS = {"version", "extras", "optional", "marker", "markers", "python"}
_ORIGIN_KEYS = (
    "git",
    "hg",
    "ref",
    "revision",
    "url",
    "path",
    "file",
    "vcs",
    "directory",
    "archive",
)
_PLAIN_DATA = (ast.List, ast.Dict, ast.Constant, ast.Load)

UNNAMED = ""
"""The name of an entry that does not say which dependency it is about, as a bare URL."""


@dataclass(frozen=True)
class Need:
    """One entry of a dependency file."""

    name: str
    text: str
    """What it asks for. Unless that is versions it may hold a password, so it is never shown."""
    versions: tuple[SpecifierSet, ...] = field(default=(), compare=False)
    """Any of these will do. There are none if the entry is not understood."""
    extras: frozenset[str] = field(default=frozenset(), compare=False)
    at_run_time: bool = field(default=False, compare=False)

    def allows(self, version: str) -> bool:
        return any(each.contains(version, prereleases=True) for each in self.versions)


def declares_dependencies(path: PurePath) -> bool:
    return any(map(path.match, (*PROJECT_FILES, *LOCK_FILES, *CONDA_FILES, *_OTHER_FILES)))


def read_needs(file: Path, label: str) -> list[Need]:
    """Those that hold on this platform. `label` is what an error calls the file."""
    try:
        return list(_needs(file)) if file.is_file() else []
    except (OSError, ValueError, SyntaxError, configparser.Error) as error:
        raise EnergyError(f"{label} cannot be read: {error}") from None
    except (AttributeError, KeyError, TypeError) as error:
        raise EnergyError(f"{label} is not laid out as such files are: {error!r}") from None


def _needs(file: Path) -> Iterable[Need]:
    if any(map(file.match, LOCK_FILES)):
        return _locked(file)
    if file.suffix == ".toml" or file.name == "Pipfile":
        return _settings(read_toml(file), "", file.parent)
    if file.name == "setup.py":
        return _setup_script(ast.parse(file.read_bytes()))
    if file.name == "setup.cfg":
        return _setup_settings(read_text(file))
    return _at_run_time(_listed(file, set()), file.name == "requirements.txt")


def _at_run_time(needs: Iterable[Need], is_so: bool) -> list[Need]:
    return [replace(need, at_run_time=is_so) for need in needs]


def _applies(marker: object) -> bool:
    """Whether it can hold here. Which extras and groups are installed is not known."""
    if marker and isinstance(marker, list | dict):  # a lock file has one for each group or fork
        return any(map(_applies, marker.values() if isinstance(marker, dict) else marker))
    extras = ["", *re.findall(r"""extra *== *["'](.*?)["']""", str(marker))]
    try:
        return not marker or any(Marker(str(marker)).evaluate({"extra": e}) for e in extras)
    except (UndefinedEnvironmentName, KeyError):
        return True


def _requirements(lines: Iterable[str]) -> Iterator[Need]:
    for line in filter(None, map(str.strip, lines)):
        try:
            found = Requirement(line)
        except InvalidRequirement:
            yield Need(UNNAMED, line)
            continue
        if _applies(found.marker):
            name, versions = canonicalize_name(found.name), () if found.url else (found.specifier,)
            yield Need(name, found.url or str(found.specifier), versions, frozenset(found.extras))


def _versions(constraint: str) -> tuple[SpecifierSet, ...]:
    """Poetry also writes ``^1.2``, ``~1.2``, ``1.2``, ``*`` and alternatives with ``||``."""

    def as_range(match: re.Match[str]) -> str:
        release = Version(match[2]).release
        fixed = next((i for i, number in enumerate(release) if number), len(release) - 1)
        if match[1] == "~":
            fixed = min(1, len(release) - 1)
        return f">={match[2]},<{'.'.join(map(str, (*release[:fixed], release[fixed] + 1)))}"

    try:
        ranges = re.sub(r"([~^]) *(\d[\w.]*)", as_range, constraint).split("||")
        exact = (re.sub(r"^(?=\d)", "==", each.strip()) for each in ranges)
        return tuple(SpecifierSet(each.removeprefix("*")) for each in exact)
    except ValueError:
        return ()


def _entry(name: str, entry: Mapping[str, Any]) -> Iterator[Need]:
    """A dependency that is written as a table."""
    pythons = _versions(entry.get("python", "*"))
    if pythons and not any(each.contains(platform.python_version(), True) for each in pythons):
        return
    if _applies(entry.get("marker") or entry.get("markers")):
        versions = _versions(entry.get("version", "*")) if entry.keys() <= _UNDERSTOOD_KEYS else ()
        text = " or ".join(map(str, versions)) if versions else repr(sorted(entry.items()))
        yield Need(canonicalize_name(name), text, versions, frozenset(entry.get("extras", ())))


def _settings(table: Mapping[str, Any], prefix: str, folder: Path) -> Iterator[Need]:
    """Each tool has a section of its own, but they are named and laid out alike."""
    for key, value in table.items():
        if (path := prefix + key) == "tool.setuptools.dynamic.dependencies":
            files = [value["file"]] if isinstance(value["file"], str) else value["file"]
            yield from _at_run_time((n for f in files for n in _listed(folder / f, set())), True)
        elif _SECTION.fullmatch(path):
            yield from _at_run_time(_section(value), path in _RUN_TIME_SECTIONS)
        elif isinstance(value, dict) and not is_for_docs(key):
            yield from _settings(value, f"{path}.", folder)


def _section(section: object) -> Iterator[Need]:
    """A list of requirements, or a table: of such lists by group, or of entries by dependency."""
    if isinstance(section, list):
        yield from _requirements(each for each in section if isinstance(each, str))
    for name, value in section.items() if isinstance(section, dict) else ():
        if isinstance(value, str):
            yield from _entry(name, {"version": value})
        elif isinstance(value, dict):
            yield from _entry(name, value)
        elif isinstance(value, list) and not is_for_docs(name):
            yield from _section(value)
            for each in value:
                if isinstance(each, dict) and "include-group" not in each:
                    yield from _entry(name, each)


def _locked(file: Path) -> Iterator[Need]:
    if file.name == "Pipfile.lock":
        groups = [group for key, group in json.loads(file.read_bytes()).items() if key != "_meta"]
        packages = [entry | {"name": name} for group in groups for name, entry in group.items()]
    else:
        data = read_toml(file)
        packages = [*data.get("package", ()), *data.get("packages", ())]
    for package in packages:
        entry = {key: package[key] for key in ("version", *_ORIGIN_KEYS) if key in package}
        source = package.get("source", {})
        if source and "registry" not in source and source.get("type") != "legacy":  # no index
            entry["source"] = source
        if all(_applies(package.get(key)) for key in ("marker", "markers", "resolution-markers")):
            yield from _entry(package["name"], entry)


def _listed(file: Path, seen: set[Path]) -> Iterator[Need]:
    """pip's format, with the files that it includes, and the lists of a conda environment."""
    if file.resolve() in seen:
        return
    seen.add(file.resolve())
    for line in re.sub(r"\\\r?\n", " ", read_text(file)).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash.*", "", line).strip().removeprefix("- ")
        included = re.fullmatch(r"(?:-[rc]|--requirement|--constraint)[\s=]*(.+)", line)
        if included and (file.parent / included[1]).is_file():
            yield from _listed(file.parent / included[1], seen)
        elif named := re.search(r"#egg=([\w.-]+)|([\w.]+)-\d[^/\s]*\.whl$", line):
            yield Need(canonicalize_name(named[1] or named[2]), line)
        elif not re.fullmatch(r"(-e\s+)?\.(\[.*\])?", line):  # the project itself
            yield from _requirements([re.sub(r"^([\w.-]+)=([\d.]*\d)$", r"\1==\2.*", line)])


def _setup_settings(text: str) -> Iterator[Need]:
    settings = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=["#"])
    settings.read_string(text)
    needed = settings.get("options", "install_requires", fallback="")
    yield from _at_run_time(_requirements(needed.splitlines()), True)
    if settings.has_section("options.extras_require"):
        yield from _section(
            {k: v.split("\n") for k, v in settings["options.extras_require"].items()}
        )


def _setup_script(script: ast.Module) -> Iterator[Need]:
    """It is not run. Where it computes its requirements, the code that does so is the entry."""
    calls = (node for node in ast.walk(script) if isinstance(node, ast.Call))
    for call in (each for each in calls if ast.unparse(each.func).endswith("setup")):
        for keyword in call.keywords:
            if keyword.arg not in ("install_requires", "extras_require", None):
                continue
            value, behind = keyword.value, _statements_behind(keyword.value, call, script)
            if isinstance(value, ast.Name) and len(behind) == 1:
                value = getattr(behind[0], "value", value)
            if keyword.arg and all(isinstance(node, _PLAIN_DATA) for node in ast.walk(value)):
                data = ast.literal_eval(value)
                needs = _requirements(data.split("\n")) if isinstance(data, str) else _section(data)
                yield from _at_run_time(needs, keyword.arg == "install_requires")
            else:
                yield from (Need(UNNAMED, ast.dump(code)) for code in (value, *behind))


def _statements_behind(value: ast.expr, call: ast.Call, script: ast.Module) -> list[ast.stmt]:
    """Those that share a variable or a function with `value`, directly or through each other."""

    def names(code: ast.AST) -> set[str]:
        found = (getattr(n, "id", None) or getattr(n, "name", "") for n in ast.walk(code))
        return set(found) - {"", *vars(builtins)}

    blocks = (getattr(node, "body", ()) for node in ast.walk(script))
    around = [b for b in blocks if isinstance(b, list) and any(call in ast.walk(s) for s in b)]
    statements = [s for block in around for s in block if call not in ast.walk(s)]
    used, found = names(value), list[ast.stmt]()
    while more := [s for s in statements if s not in found and used & names(s)]:
        found += more
        used = used.union(*map(names, more))
    return found
