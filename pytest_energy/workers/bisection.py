"""The search for the first commit that regressed. It reads git, and leaves measuring to others."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .trees.git import git

State = Literal["good", "bad", "skipped"]


@dataclass(frozen=True)
class Culprit:
    commit: str
    """The earliest that is known to have regressed."""
    unjudged: list[str]
    """Those before it that may be to blame instead, newest first."""


def search(work: Path, good: str, bad: str, state_of: Callable[[str, int], State]) -> Culprit:
    """`state_of` is given a commit, and the number of those that are still in question."""
    goods, skipped, skipped_in_a_row = [good], set[str](), 0
    while True:
        span = bad, "--not", *goods, "--"
        # git lists first the commits that halve the rest best, through merges too.
        listed = [
            row.split()[0] for row in git(work, "rev-list", "--bisect-all", *span).splitlines()
        ]
        untried = [commit for commit in listed if commit != bad and commit not in skipped]
        if not untried:
            return Culprit(bad, [c for c in git(work, "rev-list", *span).split() if c != bad])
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
