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
    code: str | None = None
    """A checksum of the commit that it ran, and of any edits to that."""
    left_out: Count = 0
    """How many gated tests of its share it did not run, as under ``--lf``."""
    failed: bool = False
    """Whether any of its tests did, gated or not."""


def share_of(ids: Iterable[str], number: int, count: int) -> set[str]:
    """The same in whatever order they were collected. Neighbours, which cost alike, are parted."""
    return set(sorted(ids)[number - 1 :: count])
