"""What git's history says: the commit that is checked out, and what commits have accepted."""

import re
from pathlib import Path

from ..errors import EnergyError
from ..results.commits import Commit
from ..results.measurement import utc_text
from .git import entries, git
from .ref import Ref, is_shallow, working_tree

_LONGEST_SUBJECT = 72
# Anywhere in the message: squashing commits leaves their trailers in the middle.
_TRAILER = re.compile(r"^Energy-Accept:[ \t]*(\S.*?)\s*$", re.IGNORECASE | re.MULTILINE)


def _log(work: Path, fields: str, *which: str) -> list[str]:
    return entries(work, "log", "-z", "--no-show-signature", f"--format={fields}", *which, "--")


def commit_at(work: Path, name: str) -> Commit:
    sha, seconds, subject = _log(work, "%H %ct %s", "-1", name)[0].split(" ", 2)
    return {"id": sha, "subject": subject[:_LONGEST_SUBJECT], "time": utc_text(int(seconds))}


def current_commit(rootdir: Path, current: Path) -> Commit | None:
    """None outside a repository. Files that git does not track leave the tree clean."""
    try:
        work = working_tree(rootdir, current)
        commit = commit_at(work, "HEAD")
        depth = None if is_shallow(work) else int(git(work, "rev-list", "--count", commit["id"]))
        dirty = bool(git(work, "status", "--porcelain", "--untracked-files=no"))
    except EnergyError:
        return None
    return {**commit, "depth": depth, "dirty": dirty}


def accepted_since(ref: Ref) -> dict[str, str]:
    """The patterns of the ``Energy-Accept`` trailers, each with where it stands."""
    return {
        pattern: f"commit {commit[:8]}'s Energy-Accept:"
        for commit in _log(ref.work, "%H%n%B", f"{ref.commit}..HEAD")
        for pattern in _TRAILER.findall(commit)
    }
