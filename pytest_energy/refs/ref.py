"""From what the user typed, such as ``main...``, to a commit."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from ..errors import EnergyError
from ..text.units import counted
from .git import answer, git, remote_of
from .layout import PROJECT_FILES


@dataclass(frozen=True)
class Ref:
    """A git ref as the user named it, with the commit that it stands for."""

    name: str
    commit: str
    work: Path
    """The top of the working tree."""

    @classmethod
    def find(cls, name: str, work: Path) -> "Ref":
        """``A...B`` is the merge base of the two, and either may be left out for HEAD."""
        left, dots, right = name.partition("...")
        if not dots:
            if ".." in name:
                base = name.partition("..")[0] or "main"
                raise EnergyError(f"{name!r} is a range; {base}... means the merge base")
            return cls(name, _commit(name, work), work)
        left, right = left or "HEAD", right or "HEAD"
        if merge_base := answer(work, "merge-base", _commit(left, work), _commit(right, work)):
            return cls(name, merge_base, work)
        advice = f": {how_to_fetch(work)}" if is_shallow(work) else ""
        raise EnergyError(f"git finds no commit that {left} and {right} have in common{advice}")

    @property
    def label(self) -> str:
        """What sentences call it."""
        return "the merge base" if "..." in self.name else self.name

    def divergence(self) -> str | None:
        """A warning, if the ref has moved on since today's branch left it."""
        if not answer(self.work, "merge-base", self.commit, "HEAD") and is_shallow(self.work):
            return None  # the history that would tell is cut off
        ahead = int(answer(self.work, "rev-list", "--count", f"HEAD..{self.commit}") or 0)
        if not ahead:
            return None
        return (
            f"{self.name} is no ancestor of HEAD: it has {counted(ahead, 'commit')} that this "
            f"branch lacks, whose effects count against the branch. --energy-against={self.name}"
            "... compares with the merge base"
        )


def working_tree(rootdir: Path, current: Path) -> Path:
    """The tests' repository or, if they lie outside any project, the current folder's."""
    tops = (answer(folder, "rev-parse", "--show-toplevel") for folder in (rootdir, current))
    of_tests, here = (Path(top).resolve() if top else None for top in tops)
    if of_tests and here:
        folders = [f for f in (rootdir, *rootdir.parents) if f.is_relative_to(of_tests)]
        is_project = any((folder / name).exists() for folder in folders for name in PROJECT_FILES)
        return of_tests if is_project or of_tests.is_relative_to(here) else here
    return of_tests or here or Path(git(current, "rev-parse", "--show-toplevel"))


def _commit(name: str, work: Path) -> str:
    # In CI a branch is often there only as origin/NAME.
    for candidate in (name, f"{remote_of(work)}/{name}"):
        asked = f"{candidate}^{{commit}}"
        if commit := answer(work, "rev-parse", "--verify", "--end-of-options", asked):
            return commit
    raise EnergyError(f"git knows no commit {name!r}: {how_to_fetch(work)}")


def is_shallow(work: Path) -> bool:
    return git(work, "rev-parse", "--is-shallow-repository") == "true"


def how_to_fetch(work: Path) -> str:
    """A shallow clone also follows one branch only, so the command names them all."""
    if not (remote := remote_of(work)):
        return "check the name; this repository has no remote to fetch it from"
    sources = shlex.join(["--tags", remote, f"+refs/heads/*:refs/remotes/{remote}/*"])
    if not is_shallow(work):
        return f"check the name, or fetch it with `git fetch {sources}`"
    return (
        f"this is a shallow clone. Run `git fetch --unshallow {sources}` or, in GitHub Actions, "
        "check out with fetch-depth: 0"
    )
