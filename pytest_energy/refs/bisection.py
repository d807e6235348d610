"""The search for the first commit that regressed. It reads git, and leaves measuring to others."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .git import answer, git

State = Literal["good", "bad", "skipped"]


@dataclass(frozen=True)
class Culprit:
    """Where a bisection ended."""

    commit: str
    """The earliest that is known to have regressed."""
    unjudged: list[str]
    """Those before it that may be to blame instead, newest first."""


def forks(work: Path, good: str, merge: str) -> list[tuple[str, str]]:
    """The first and last commit of each branch that `merge` brought in from before `good`."""
    parents = git(work, "rev-parse", f"{merge}^@").split()
    bases = {parent: answer(work, "merge-base", good, parent) for parent in parents}
    return [(base, parent) for parent, base in bases.items() if base and base not in (good, parent)]


def search(work: Path, good: str, bad: str, state_of: Callable[[str, int], State]) -> Culprit:
    """`state_of` is given a commit, and the number of those that are still in question.

    Only descendants of `good` are tried: a branch that forked earlier lacks its improvements, and
    would look bad beside it. `forks` leads into such a branch.
    """
    goods, skipped, skipped_in_a_row = [good], set[str](), 0
    later = set(git(work, "rev-list", "--ancestry-path", f"{good}..{bad}", "--").split())
    while True:
        span = bad, "--not", *goods, "--"
        # git lists first the commits that halve the rest best, through merges too.
        listed = [
            row.split()[0] for row in git(work, "rev-list", "--bisect-all", *span).splitlines()
        ]
        candidates = later - skipped - {bad}
        untried = [commit for commit in listed if commit in candidates]
        if not untried:
            return Culprit(bad, [c for c in git(work, "rev-list", *span).split() if c in skipped])
        # A broken commit's neighbours are often broken too, so move away ever faster.
        commit = untried[min(2**skipped_in_a_row - 1, len(untried) // 2)]
        state = state_of(commit, len(untried))
        skipped_in_a_row = skipped_in_a_row + 1 if state == "skipped" else 0
        if state == "good":
            goods.append(commit)
        elif state == "bad":
            bad = commit
        else:
            skipped.add(commit)
