"""Reading which versions of its dependencies a project asks for."""

import ast
import configparser
import contextlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from packaging.markers import UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from .layout import PROJECT_FILES

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock*.toml", "Pipfile.lock")
_LISTS = (
    "*requirements*.txt", "*requirements*.in", "requirements*.lock", "constraints*.txt",
    "requirements/*", "environment*.y*ml",
)  # fmt: skip

Lines = Iterator[tuple[str, bool]]
"""Requirements as text, each with whether the project itself needs it to run."""


@dataclass(frozen=True)
class Need:
    """What one file asks of one dependency: any of several specifiers, or ``@ URL``."""

    choices: frozenset[str]
    at_run_time: bool

    def allows(self, version: str) -> bool:
        specifiers = [SpecifierSet(c) for c in self.choices if not c.startswith("@")]
        return any(each.contains(version, prereleases=True) for each in specifiers)

    @property
    def has_url(self) -> bool:
        return any(choice.startswith("@") for choice in self.choices)

    def __str__(self) -> str:
        return " or ".join(sorted(self.choices))


def declares_dependencies(path: PurePath) -> bool:
    return any(map(path.match, (*PROJECT_FILES, *LOCK_FILES, *_LISTS)))


def read_needs(file: Path) -> dict[str, Need]:
    """By the dependency's name. A file that is missing or cannot be parsed asks for nothing."""
    found: dict[str, Need] = {}
    with contextlib.suppress(OSError, ValueError, SyntaxError, configparser.Error):
        for line, at_run_time in _lines(file):
            if (requirement := parse_requirement(line)) is None:
                continue
            name = canonicalize_name(requirement.name)
            choice = f"@ {requirement.url}" if requirement.url else str(requirement.specifier)
            before = found.get(name, Need(frozenset(), False))
            # An extra that names it without a version takes nothing from a pin.
            choices = (before.choices | {choice}) - {""} or frozenset({""})
            found[name] = Need(choices, before.at_run_time or at_run_time)
    return found


def parse_requirement(line: str) -> Requirement | None:
    """None for other text, and for a requirement of other platforms or of an extra."""
    try:
        requirement = Requirement(line.strip())
        return requirement if not requirement.marker or requirement.marker.evaluate() else None
    except (InvalidRequirement, UndefinedEnvironmentName):
        return None


def read_toml(file: Path) -> dict[str, Any]:
    return tomllib.loads(_text(file))


def _text(file: Path) -> str:
    """Windows PowerShell writes ``pip freeze > FILE`` as UTF-16, which pip reads."""
    content = file.read_bytes()
    return content.decode(json.detect_encoding(content), errors="replace")


def _lines(file: Path) -> Lines:
    if file.name == "pyproject.toml":
        return _pyproject(read_toml(file))
    if file.name == "setup.py":
        return _setup_script(ast.parse(file.read_bytes()))
    if file.name == "setup.cfg":
        return _setup_settings(_text(file))
    if any(map(file.match, LOCK_FILES)):
        return ((line, False) for line in _locked(file))
    return ((line, file.name == "requirements.txt") for line in _listed(file, set()))


def _strings(groups: Iterable[Iterable[object]]) -> Lines:
    return ((item, False) for group in groups for item in group if isinstance(item, str))


def _pyproject(data: dict[str, Any]) -> Lines:
    project, tools = data.get("project", {}), data.get("tool", {})
    yield from ((line, True) for line in project.get("dependencies", ()))
    yield from _strings(project.get("optional-dependencies", {}).values())
    yield from _strings(data.get("dependency-groups", {}).values())
    uv = tools.get("uv", {})
    yield from _strings(value for key, value in uv.items() if key.endswith("-dependencies"))
    for name, source in uv.get("sources", {}).items():
        if isinstance(source, dict) and (address := _address(source)):
            yield f"{name} @ {address}", False
    for name, wanted in tools.get("poetry", {}).get("dependencies", {}).items():
        version = wanted.get("version", "") if isinstance(wanted, dict) else str(wanted)
        version = re.sub(r"^(\^|~(?!=))", ">=", re.sub(r"^(?=\d)", "==", version))
        yield name + version.removeprefix("*"), True


def _setup_script(script: ast.Module) -> Lines:
    """It is not run, so any text in it that reads as a name with a version counts."""
    for node in ast.walk(script):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from ((x, False) for x in node.value.splitlines() if re.search("[<>=@]", x))
        elif isinstance(node, ast.keyword) and node.arg == "install_requires":
            items = getattr(node.value, "elts", ())
            yield from ((str(each.value), True) for each in items if isinstance(each, ast.Constant))


def _setup_settings(text: str) -> Lines:
    settings = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=["#"])
    settings.read_string(text)
    needed = settings.get("options", "install_requires", fallback="")
    yield from ((line, True) for line in needed.splitlines())
    if settings.has_section("options.extras_require"):
        yield from _strings(x.splitlines() for x in settings["options.extras_require"].values())


def _address(source: dict[str, Any]) -> str | None:
    """Where a dependency comes from, if that is neither an index nor the project's own folder."""
    if not source.keys() & {"git", "url"} or source.get("type") == "legacy":
        return None
    keys = ("git", "url", "rev", "tag", "branch", "resolved_reference", "commit-id")
    return "#".join(str(source[key]) for key in keys if key in source)


def _locked(file: Path) -> Iterator[str]:
    if file.name == "Pipfile.lock":
        data = json.loads(file.read_bytes())
        packages = {**data.get("develop", {}), **data.get("default", {})}
        yield from (name + entry.get("version", "") for name, entry in packages.items())
        return
    data = read_toml(file)
    for package in (*data.get("package", ()), *data.get("packages", ())):
        if address := _address(package.get("source") or package.get("vcs") or {}):
            yield f"{package['name']} @ {address}"
        elif "version" in package:
            yield f"{package['name']}=={package['version']}"


def _listed(file: Path, seen: set[Path]) -> Iterator[str]:
    """pip's format, with the files that it includes, and the lists of a conda environment."""
    if file.resolve() in seen or not file.is_file():
        return
    seen.add(file.resolve())
    for line in re.sub(r"\\\r?\n", " ", _text(file)).splitlines():
        line = re.sub(r"(^|\s)#.*|\s--hash.*", "", line).strip().removeprefix("- ")
        if included := re.fullmatch(r"(?:-[rc]|--requirement|--constraint)[\s=]*(.+)", line):
            yield from _listed(file.parent / included[1], seen)
        elif egg := re.search(r"(\S+)#egg=([\w.-]+)", line):
            yield f"{egg[2]} @ {egg[1]}"
        elif wheel := re.fullmatch(r"(?:\S*/)?([\w.]+)-(\d[^-]*)-\S+\.whl", line):
            yield f"{wheel[1]}=={wheel[2]}"
        else:
            yield re.sub(r"^([\w.-]+)=([\d.]*\d)(=.*)?$", r"\1==\2.*", line)
