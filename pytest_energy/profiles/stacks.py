"""Joules, split by call stack and by function."""

import os
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..text.console import for_console
from ..text.tables import align
from ..text.units import counted, format_joules

_SHOWN_FUNCTIONS = 20


class Frame(NamedTuple):
    """A function, and where it is defined. What is no function has brackets, and no file."""

    name: str
    file: str = ""
    line: int = 0

    @property
    def place(self) -> str:
        return f"{short_path(self.file)}:{self.line}" if self.file else ""


Stack = tuple[Frame, ...]
"""The outermost call first."""


def short_path(file: str) -> str:
    """Without the folder of installed packages, the current one or the standard library's."""
    inner = file.rpartition(f"site-packages{os.sep}")[2]
    for folder in (os.getcwd(), os.path.dirname(os.__file__), sys.prefix):
        inner = inner.removeprefix(folder.rstrip(os.sep) + os.sep)
    return inner


@dataclass(frozen=True)
class Function:
    """One function's part of a profile.

    `joules` are its own, with the native code that it calls. `total_joules` add its callees.
    """

    name: str
    file: str
    line: int
    joules: float | None
    total_joules: float | None
    share: float
    """Its own, from 0 to 1. This is known even where the joules are not."""


@dataclass(frozen=True)
class Stacks:
    """Call stacks, each with its share of the `joules`."""

    shares: Mapping[Stack, float]
    """They add up to 1."""
    samples: int
    joules: float | None = None
    name: str | None = None
    provenance: str = ""

    @cached_property
    def functions(self) -> list[Function]:
        """The hungriest first."""
        own: dict[Frame, float] = {}
        total: dict[Frame, float] = {}
        for stack, share in self.shares.items():
            own[stack[-1]] = own.get(stack[-1], 0) + share
            for frame in set(stack):  # once, however deep it recurses
                total[frame] = total.get(frame, 0) + share
        ranked = sorted(total, key=lambda frame: (-own.get(frame, 0), -total[frame], frame))
        return [
            Function(*f, self.joules_of(own.get(f, 0)), self.joules_of(total[f]), own.get(f, 0))
            for f in ranked
        ]

    def joules_of(self, share: float) -> float | None:
        return None if self.joules is None else share * self.joules

    def table(self) -> list[list[str]]:
        rows = [
            [
                f"{each.share:.1%}", format_joules(each.joules), format_joules(each.total_joules),
                each.name, Frame(each.name, each.file, each.line).place,
            ]
            for each in self.functions[:_SHOWN_FUNCTIONS]
        ]  # fmt: skip
        return [["share", "own", "with callees", "function", "defined at"], *rows]

    @property
    def caption(self) -> str:
        return (
            f"{format_joules(self.joules)} ({self.provenance}), {counted(self.samples, 'sample')}"
        )

    def __str__(self) -> str:
        return for_console("\n".join([self.caption, *align(self.table())]))

    __repr__ = __str__

    def to_dict(self, most_stacks: int | None = None) -> dict[str, Any]:
        """To keep to `most_stacks`, the smallest are charged to their callers."""
        shares: Mapping[Stack, float] = self.shares
        least = 1e-4
        while most_stacks and len(shares) > most_stacks and least < 1:
            shares, least = _without_calls_below(least, shares), 2 * least
        frames = {frame: None for stack in shares for frame in stack}
        index = {frame: number for number, frame in enumerate(frames)}
        stacks = [[share, *map(index.get, stack)] for stack, share in shares.items()]
        return {"frames": list(map(list, frames)), "stacks": stacks, "samples": self.samples}


def _without_calls_below(least: float, shares: Mapping[Stack, float]) -> dict[Stack, float]:
    inclusive: Any = Counter()
    for stack, share in shares.items():
        for depth in range(len(stack)):
            inclusive[stack[: depth + 1]] += share
    kept: dict[Stack, float] = {}
    for stack, share in shares.items():
        while len(stack) > 1 and inclusive[stack] < least:
            stack = stack[:-1]
        kept[stack] = kept.get(stack, 0) + share
    return kept
