"""A copy of a git ref's files. Nothing is written to the repository, not even a worktree."""

import fnmatch
import hashlib
import posixpath
import re
import shlex
import shutil
import sys
from pathlib import Path, PurePosixPath

from ..errors import EnergyError
from ..workers.side import Side
from .git import GitError, answer, entries, git, remote_of
from .ref import Ref

_LFS_POINTER = re.compile(rb"version https://git-lfs\.\S+\s.*?^oid sha256:(\w{64})$", re.S | re.M)
_LARGEST_POINTER = 1024


def export(ref: Ref, target: Path) -> None:
    own_store = Path(git(ref.work, "rev-parse", "--absolute-git-dir"))
    _Repository(own_store, ref.work, target.with_name("index")).export(ref.commit, target)
    # Build tools generate these, and without one the package would not import.
    for name in entries(ref.work, "ls-files", "-z", "-oi", "--exclude-standard", "--directory"):
        wanted = fnmatch.fnmatch(PurePosixPath(name).name, "*version*.py")
        if wanted and (target / name).parent.is_dir() and not (target / name).exists():
            shutil.copy(ref.work / name, target / name)
    # xdist puts a copy of pytest into a remote worker's folder.
    for package in filter(None, map(sys.modules.get, ("pytest", "_pytest"))):
        folder = Path(str(package.__file__)).resolve().parent
        if not (copy := Side(ref.work, target).moved(folder)).exists():
            shutil.copytree(folder, copy)


class _Repository:
    """The project, or a submodule: git's folder, and where today's files are, if anywhere."""

    def __init__(self, store: Path, work: Path, index: Path) -> None:
        self._store, self._work, self._index = store, work, index

    def export(self, commit: str, target: Path) -> None:
        target.mkdir(parents=True, exist_ok=True)
        self._index.unlink(missing_ok=True)
        place = f"--git-dir={self._store}", f"--work-tree={target}"
        try:
            git(target, *place, "read-tree", commit, index=self._index)
            git(target, *place, "checkout-index", "--all", index=self._index)
        except GitError as error:
            if not answer(target, *place, "config", "--get-regexp", r"remote\..*\.promisor"):
                raise
            nothing = git(target, *place, "hash-object", "-t", "tree", "--stdin")
            command = self._command("diff", "--shortstat", nothing, commit)
            raise EnergyError(
                f"this partial clone lacks the ref's files: `{command}` downloads them"
            ) from error
        listed = [e.split("\t", 1) for e in entries(target, *place, "ls-tree", "-rz", commit)]
        names = "".join(f"{name}\0" for details, name in listed if details.startswith("100"))
        question = ("check-attr", "--cached", "-z", "--stdin", "filter")
        words = entries(target, *place, *question, index=self._index, text=names)
        for name, kind in zip(words[::3], words[2::3], strict=True):
            if kind == "lfs":
                self._fill_in_large_file(name, commit, target)
        for details, name in listed:
            if details.startswith("160000"):
                self._export_submodule(name, details.split()[2], target)

    def _command(self, *arguments: str) -> str:
        """For the user to run. A submodule that is gone has no folder to run it in."""
        place = ["-C", str(self._work)]
        if not (self._work / ".git").exists():
            place = [f"--git-dir={self._store}", "--work-tree=."]
        return shlex.join(["git", *place, *arguments])

    def _ask(self, *arguments: str) -> str | None:
        return answer(self._store, "--git-dir=.", "--work-tree=.", *arguments)

    def _fill_in_large_file(self, name: str, commit: str, target: Path) -> None:
        """Git LFS would download it into the repository, so take it from what is there."""
        file, today = target / name, self._work / name
        small = file.stat().st_size < _LARGEST_POINTER
        if not small or not (pointer := _LFS_POINTER.match(file.read_bytes())):
            return
        digest = pointer[1].decode()
        if today.is_file():
            with today.open("rb") as stream:
                if _LFS_POINTER.match(stream.read(_LARGEST_POINTER)):
                    return  # today's side does without it too
        common = self._store / (self._ask("rev-parse", "--git-common-dir") or "")
        objects = common / (self._ask("config", "lfs.storage") or "lfs") / "objects"
        if (stored := objects / digest[:2] / digest[2:4] / digest).is_file():
            shutil.copyfile(stored, file)
        elif today.is_file() and hashlib.sha256(today.read_bytes()).hexdigest() == digest:
            shutil.copyfile(today, file)
        else:
            command = self._command("lfs", "fetch", remote_of(self._store) or "origin", commit)
            raise EnergyError(f"Git LFS has not downloaded the ref's {name}: run `{command}`")

    def _export_submodule(self, path: str, commit: str, target: Path) -> None:
        name, url = _submodules(target).get(path, (path, ""))
        # It keeps its name, or at least its address, when it moves.
        today = [p for p, its in _submodules(self._work).items() if name == its[0] or url == its[1]]
        places = [self._work / each for each in sorted({path, *today}, key=lambda p: p != path)]
        work = next((place for place in places if (place / ".git").exists()), None)
        if work is None and (today or not url):
            return  # today's side does without it too
        store = self._store / "modules" / name
        if work:
            store = Path(git(work, "rev-parse", "--absolute-git-dir"))
        module = _Repository(store, work or places[0], self._index)
        if not store.is_dir():
            if url.startswith(("./", "../")):
                base = self._ask("remote", "get-url", remote_of(self._store) or "origin")
                url = _joined(base or str(self._work), url)
            command = shlex.join(["git", "clone", "--bare", "--", url, str(store)])
            raise EnergyError(f"the ref has a submodule {path} that is gone: run `{command}`")
        if module._ask("cat-file", "-e", f"{commit}^{{commit}}") is None:
            command = module._command("fetch", remote_of(work or store) or "origin", commit)
            raise EnergyError(f"the submodule {path} lacks the ref's commit: run `{command}`")
        module.export(commit, target / path)


def _submodules(tree: Path) -> dict[str, tuple[str, str]]:
    """By path: the name and the address."""
    if not (tree / ".gitmodules").is_file():
        return {}
    listed = entries(tree, "config", "-z", "--file=.gitmodules", "--list")
    values = dict(entry.partition("\n")[::2] for entry in listed)
    names = [key[len("submodule.") : -len(".path")] for key in values if key.endswith(".path")]
    return {
        values[f"submodule.{name}.path"]: (name, values.get(f"submodule.{name}.url", ""))
        for name in names
    }


def _joined(base: str, relative: str) -> str:
    start, separator, path = base.rpartition("://" if "://" in base else ":")
    return start + separator + posixpath.normpath(posixpath.join(path, relative))
