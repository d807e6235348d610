"""One share of a run that a CI matrix has split."""

from collections.abc import Iterable
from dataclasses import dataclass

from .codec import Count


@dataclass(frozen=True)
class Shard:
    """The `number`-th of `count` shares, from 1, with what tells the run that it is a share of."""

    number: Count
    count: Count
    tests: Count = 0
    """How many gated tests the whole run has."""
    selection: str = ""
    """A checksum of their ids."""
    ref: str | None = None
    """The commit that it was compared with."""


def share_of(ids: Iterable[str], number: int, count: int) -> set[str]:
    """The same in whatever order they were collected. Neighbours, which cost alike, are parted."""
    return set(sorted(ids)[number - 1 :: count])
