"""The commit that a result was measured on, and the order of runs that follows from it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

Commit = Mapping[str, Any]
"""Its `id`, `subject` and `time`, its `depth` in commits, and whether the tree was `dirty`."""


def describe_commit(commit: Commit) -> str:
    name = commit["id"][:8] + (" with edits" if commit.get("dirty") else "")
    return f"{name}: {commit['subject']}" if commit.get("subject") else name


def oldest_first(runs: Sequence[T], entry_of: Callable[[T], Mapping[str, Any]]) -> list[T]:
    """By commit, since an old one may be measured late. Where there is none, by when they ran.

    A commit's depth is greater than its parents', whatever their clocks said. A shallow clone
    cannot tell it.
    """
    entries = list(map(entry_of, runs))
    commits = [entry.get("commit") or {} for entry in entries]
    by_depth = all(commit.get("depth") for commit in commits)

    def place(index: int) -> tuple[float, str, bool, str]:
        commit, ran = commits[index], entries[index].get("time") or ""
        depth = commit["depth"] if by_depth else 0
        return depth, commit.get("time") or ran, bool(commit.get("dirty")), ran

    return [runs[index] for index in sorted(range(len(runs)), key=place)]
