"""Fetching as much history as the comparison needs. A workflow's checkout has one commit."""

from pathlib import Path

from ..refs.git import answer, git, remote_of
from ..refs.ref import is_shallow
from .event import Event

_DEPTHS = ("--depth=50", "--depth=1000", "--unshallow")


def fetch_base(event: Event, work: Path) -> str | None:
    """Gives the value for ``--energy-against``, or None if nothing came before this run."""
    remote = remote_of(work) or "origin"
    if branch := event.base_branch:
        base = f"{remote}/{branch}"
        source = f"+refs/heads/{branch}:refs/remotes/{base}"
    elif event.base_commit:
        base = source = event.base_commit
    else:
        return None
    fetch = "fetch", "--quiet", "--no-tags", "--no-recurse-submodules"
    if not is_shallow(work):
        if not answer(work, "merge-base", "--", base, "HEAD"):
            git(work, *fetch, "--", remote, source, online=True)
        return f"{base}..."
    for depth in _DEPTHS:
        git(work, *fetch, depth, "--", remote, source, event.commit, online=True)
        if _reaches(work, base):
            break
    return f"{base}..."


def _reaches(work: Path, base: str) -> bool:
    """Whether no commit since `base` is cut off: a trailer or a nearer merge base could hide."""
    if not is_shallow(work):
        return True
    cut_off = (work / git(work, "rev-parse", "--git-path", "shallow")).read_text().split()
    since = git(work, "rev-list", "--end-of-options", f"{base}..HEAD", "--").split()
    return bool(answer(work, "merge-base", "--", base, "HEAD")) and set(cut_off).isdisjoint(since)
