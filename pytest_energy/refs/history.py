"""What git's history says: the commit that is checked out, and what commits have accepted."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from ..errors import EnergyError
from ..results.checks import Obstacle
from ..results.commits import Commit
from ..results.measurement import utc_text
from .git import answer, entries, git
from .ref import Ref, how_to_fetch, is_shallow, working_tree

_LONGEST_SUBJECT, _MOST_CANDIDATES = 72, 20
_SAVE_AGAIN = "commit the code and run --energy-save again, or use --energy-against"
# Anywhere in the message: squashing commits leaves their trailers in the middle.
_TRAILER = re.compile(r"^Energy-Accept:[ \t]*(\S.*?)\s*$", re.IGNORECASE | re.MULTILINE)


def _log(work: Path, fields: str, *which: str) -> list[str]:
    return entries(work, "log", "-z", "--no-show-signature", f"--format={fields}", *which, "--")


def commit_at(work: Path, name: str) -> Commit:
    sha, seconds, subject = _log(work, "%H %ct %s", "-1", name)[0].split(" ", 2)
    return {"id": sha, "subject": subject[:_LONGEST_SUBJECT], "time": utc_text(int(seconds))}


def current_commit(rootdir: Path, current: Path, baseline: Path | None = None) -> Commit | None:
    """None outside a repository. Files that git does not track leave the tree clean.

    A dirty tree gets a checksum of its `edits`, but for those of the `baseline` that is being
    saved, so that a later commit of just these edits can be recognized.
    """
    try:
        work = working_tree(rootdir, current)
        commit = commit_at(work, "HEAD")
        depth = None if is_shallow(work) else int(git(work, "rev-list", "--count", commit["id"]))
        status = entries(
            work, "status", "--porcelain", "-z", "--untracked-files=no", "--no-renames"
        )
        edited = [line[3:] for line in status if line[0] != "A"]
        blobs = {name: _blob(work, name) for name in edited}
    except EnergyError:
        return None
    edits = {"edits": _checksum(blobs, work, baseline)} if status else {}
    return {**commit, "depth": depth, "dirty": bool(status), **edits}


def _blob(work: Path, name: str) -> str:
    return git(work, "hash-object", "--", name) if (work / name).is_file() else ""


def _checksum(blobs: Mapping[str, str], work: Path, baseline: Path | None) -> str:
    """Of files and their content, or nothing if there are none."""
    edits = sorted(item for item in blobs.items() if work / item[0] != baseline)
    return hashlib.sha256(ascii(edits).encode()).hexdigest()[:16] if edits else ""


def saved_ref(
    commit: Commit | None, baseline: Path, rootdir: Path, current: Path
) -> Ref | Obstacle:
    """The commit that has the very code that a stored result was measured on."""
    if not commit:
        return Obstacle("it was saved outside git", _SAVE_AGAIN)
    try:
        work = working_tree(rootdir, current)
    except EnergyError:
        return Obstacle("there is no git repository here", "run in a clone, or save it again")
    saved, name = commit["id"], f"the baseline's commit {commit['id'][:8]}"
    if not answer(work, "rev-parse", "--verify", "--end-of-options", f"{saved}^{{commit}}"):
        remedy = how_to_fetch(work) if is_shallow(work) else _SAVE_AGAIN
        return Obstacle(f"this repository lacks {name}", remedy)
    if not commit.get("dirty") or commit.get("edits") == "":
        return Ref(name, saved, work)
    later = git(work, "rev-list", "--ancestry-path", "--reverse", f"{saved}..HEAD", "--").split()
    for each in later[:_MOST_CANDIDATES]:
        words = entries(work, "diff-tree", "-r", "-z", "--diff-filter=a", saved, each)
        # A deleted file's content is all zeros.
        blobs = [blob if (blob := details.split()[3]).strip("0") else "" for details in words[::2]]
        if _checksum(dict(zip(words[1::2], blobs, strict=True)), work, baseline) == commit.get(
            "edits"
        ):
            return Ref(f"the baseline's commit {each[:8]}", each, work)
    return Obstacle("it was saved with edits that no commit has", _SAVE_AGAIN)


def accepted_since(ref: Ref) -> dict[str, str]:
    """The patterns of the ``Energy-Accept`` trailers, each with where it stands."""
    return {
        pattern: f"commit {commit[:8]}'s Energy-Accept:"
        for commit in _log(ref.work, "%H%n%B", f"{ref.commit}..HEAD")
        for pattern in _TRAILER.findall(commit)
    }
