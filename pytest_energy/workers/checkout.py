"""A copy of a git ref's files. Nothing is written to the repository, not even a worktree."""

import fnmatch
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ..errors import EnergyError

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_DEPENDENCY_FILES = (
    *_PROJECT_FILES, "requirements*.txt", "requirements*.in", "constraints*.txt", "Pipfile",
    "*.lock", "pylock*.toml", "environment*.y*ml",
)  # fmt: skip


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    environment = {**os.environ, "GIT_OPTIONAL_LOCKS": "0"}
    # A commit hook sets these for one repository, and a submodule is another.
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        environment.pop(name, None)
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    settings = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"]
    try:
        done = subprocess.run(
            ["git", *settings, *arguments], cwd=folder, env=environment, capture_output=True
        )
    except OSError as error:
        raise EnergyError(f"--energy-against needs git: {error}") from error
    if done.returncode:
        raise EnergyError(f"--energy-against: git says: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)


def _paths(folder: Path, *arguments: str) -> list[str]:
    return _git(folder, *arguments).split("\0")[:-1]


@dataclass(frozen=True)
class Ref:
    name: str
    commit: str
    root: Path
    """The top of the working tree."""

    @classmethod
    def find(cls, name: str, folder: Path) -> "Ref":
        root = Path(_git(folder, "rev-parse", "--show-toplevel").rstrip("\r\n")).resolve()
        try:
            commit = _git(root, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
        except EnergyError:
            hint = "fetch it first; in CI a branch is often only there as origin/NAME"
            if _git(root, "rev-parse", "--is-shallow-repository").strip() == "true":
                hint = (
                    "this is a shallow clone, so fetch it with `git fetch --unshallow` or, in "
                    "GitHub Actions, with `fetch-depth: 0`"
                )
            raise EnergyError(f"--energy-against: git knows no commit {name!r}: {hint}") from None
        return cls(name, commit.strip(), root)

    def export(self, target: Path) -> None:
        _export(self.root, self.commit, target, target.with_name("index"))
        # Build tools generate these, and without one the package would not import.
        for name in _paths(self.root, "ls-files", "-z", "-oi", "--exclude-standard", "--directory"):
            wanted = fnmatch.fnmatch(PurePosixPath(name).name, "*version*.py")
            if wanted and (target / name).parent.is_dir() and not (target / name).exists():
                shutil.copy(self.root / name, target / name)

    def _files(self) -> list[PurePosixPath]:
        now = _paths(self.root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        then = _paths(self.root, "ls-tree", "-r", "-z", "--name-only", self.commit)
        paths = map(PurePosixPath, sorted({*now, *then}))
        return [path for path in paths if "site-packages" not in path.parts]

    def changed_dependency_files(self, exported: Path) -> list[str]:
        def content(path: Path) -> bytes | None:
            return path.read_bytes() if path.is_file() else None

        return [
            str(path)
            for path in self._files()
            if (any(map(path.match, _DEPENDENCY_FILES)) or path.parent.name == "requirements")
            and content(self.root / path) != content(exported / path)
        ]

    def own_packages(self) -> dict[str, list[str]]:
        """The project's importable names, each with the folders that hold it on either side."""
        files = self._files()
        projects = {PurePosixPath(), *(p.parent for p in files if p.name in _PROJECT_FILES)}
        homes = {project / layout for project in projects for layout in ("", "src", "lib")}
        found: dict[str, list[str]] = {}
        for path in files:
            module = path.parent if path.name == "__init__.py" else path
            if path.suffix == ".py" and module.parent in homes and module.stem.isidentifier():
                found.setdefault(module.stem, []).append(str(module.parent))
        return found


def _export(repository: Path, commit: str, target: Path, index: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    index.unlink(missing_ok=True)
    _git(repository, "read-tree", commit, index=index)
    _git(repository, "checkout-index", "--all", f"--prefix={target.as_posix()}/", index=index)
    for entry in _paths(repository, "ls-tree", "-r", "-z", commit):
        details, _, name = entry.partition("\t")
        _, kind, pinned = details.split()
        if kind == "commit" and (repository / name / ".git").exists():
            _export(repository / name, pinned, target / name, index)
