"""From the two sides' profiles to the functions and lines whose cost grew most.

A failure's first sentence names the first row. So there are no rows unless one explains it.
"""

import math
import subprocess
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ..gate.paired import NEW, OLD
from ..instruments.allocations.sites import Site
from ..instruments.profile.stacks import is_ours
from ..results.blame import Blame
from ..results.checks import Check
from ..results.profile import Profile
from .functions import Functions, Source

_MOST_ROWS = 5
_LEAST_SHARE, _FIRST_IF_CHANGED, _FIRST_IF_UNCHANGED = 0.1, 0.2, 0.5
"""How much of the regression any row must explain, and how much the first."""
_STANDARD_ERRORS, _FEWEST_SAMPLES = 2.5, 3


@dataclass
class _Account:
    """What one function or line cost on each side."""

    source: Source
    line: int
    costs: list[float] = field(default_factory=lambda: [0.0, 0.0])
    inside: dict[Hashable, "_Account"] = field(default_factory=dict)
    noise: float = 0.0
    """The growth that chance could give."""
    old_is_known: bool = True

    @property
    def growth(self) -> float:
        return self.costs[NEW] - self.costs[OLD]

    def add(self, side: int, cost: float, source: Source, line: int) -> None:
        self.costs[side] += cost
        if side == NEW:  # the reader has today's files
            self.source, self.line = source, line

    def add_inside(self, side: int, cost: float, source: Source) -> None:
        _account(self.inside, source.key, source).add(side, cost, source, source.line)

    def allow_for_sampling(self, totals: Sequence[float], samples: Sequence[int]) -> None:
        """A function without a call or a loop is never sampled, however much it costs."""
        sides = zip(self.costs, totals, samples, strict=True)
        variance = sum(cost * max(0, total - cost) / max(1, n) for cost, total, n in sides)
        self.noise = _STANDARD_ERRORS * math.sqrt(variance)
        self.old_is_known = self.costs[OLD] * samples[OLD] > _FEWEST_SAMPLES * totals[OLD]

    def row(self, metric: str) -> Blame:
        top = max(self.inside.values(), key=lambda each: each.growth, default=None)
        within = None
        if top and top.growth > self.growth / 2:
            within = Blame(metric, top.source.name, top.source.file, top.line, None, 0).place
        old, new = self.costs[OLD] if self.old_is_known else None, self.costs[NEW]
        return Blame(metric, self.source.name, self.source.file, self.line, old, new, within)


def _account(accounts: dict[Hashable, _Account], key: Hashable, source: Source) -> _Account:
    return accounts.setdefault(key, _Account(source, source.line))


def _innermost(wanted: Iterable[bool]) -> int | None:
    return max((index for index, found in enumerate(wanted) if found), default=None)


def _rows(metric: str, check: Check, accounts: Iterable[_Account]) -> list[Blame]:
    growth = (check.new or 0) - (check.old or 0)
    grown = [each for each in accounts if each.growth > max(each.noise, _LEAST_SHARE * growth)]
    grown.sort(key=lambda each: (not each.source.has_changed, -each.growth))
    suspects = [
        each
        for each in grown
        if each.growth
        >= growth * (_FIRST_IF_CHANGED if each.source.has_changed else _FIRST_IF_UNCHANGED)
    ]
    if not suspects:
        return []

    def rank(each: _Account) -> tuple[bool, bool, float]:
        # Work that only moved, as into a new function, can look like far more than the regression.
        return not each.source.has_changed, not each.source.was_edited, abs(each.growth - growth)

    first = min(suspects, key=rank)
    ranked = [first, *(each for each in grown if each is not first)]
    return [each.row(metric) for each in ranked[:_MOST_ROWS]]


def blame_functions(
    metric: str, check: Check, profiles: Sequence[Profile], functions: Functions
) -> list[Blame]:
    """The profiles give only shares. The gate's figures, taken side by side, give their size.

    A sample goes to the innermost function that is new and the innermost that was edited, which
    may merely call the others more often. Work also goes to the innermost of the project's
    functions, with the libraries that it calls. Waiting does not: where unchanged code waits
    longer, the cause is whatever it waits for.
    """
    totals = check.old or 0, check.new or 0
    accounts: dict[Hashable, _Account] = {}
    for side in (OLD, NEW):
        for stack, share in profiles[side].shares.items():
            sources = [functions.at(side, f.file, f.line, f.name) for f in stack if f.file]
            charged = {
                _innermost(each.has_changed for each in sources),
                _innermost(each.was_edited for each in sources),
            }
            if metric != "seconds" and stack[-1].file:
                charged.add(_worker_among(sources))
            for index in (each for each in charged if each is not None):
                source, cost = sources[index], share * totals[side]
                account = _account(accounts, source.key, source)
                account.add(side, cost, source, source.line)
                if callee := next((s for s in sources[index:] if s.key != source.key), None):
                    account.add_inside(side, cost, callee)
    for account in accounts.values():
        account.allow_for_sampling(totals, [each.samples for each in profiles])
    return _rows(metric, check, accounts.values())


def _worker_among(sources: Sequence[Source]) -> int:
    own = _innermost(each.is_own for each in sources)
    if own is None:
        return 0
    # The test that calls a library's function directly is not what got slower.
    return 1 if own == 0 and len(sources) > 1 and not sources[0].has_changed else own


def blame_lines(
    metric: str, check: Check, sites: Sequence[Mapping[Site, int]], functions: Functions
) -> list[Blame]:
    """A line is known by its function and its text. One that was edited, by its function alone."""
    found = []
    texts: dict[Hashable, tuple[set[bytes], set[bytes]]] = defaultdict(lambda: (set(), set()))
    for side in (OLD, NEW):
        for site, size in sites[side].items():
            places = [place for place in site if not is_ours(place[0])]
            if sources := [functions.at(side, *place) for place in places]:
                own = _innermost(each.is_own for each in sources)
                index = len(sources) - 1 if own is None else own
                if places[-1][0] == subprocess.__file__ and not sources[index].has_changed:
                    continue  # what is held while it waits for a child is not its doing
                text = functions.text_of(*places[index])
                texts[sources[index].key][side].add(text)
                found.append((side, sources[index:], places[index][1], text, size))
    accounts: dict[Hashable, _Account] = {}
    # The largest last, so that it gives the line where several are taken as one.
    for side, (source, *callees), line, text, size in sorted(found, key=lambda each: each[-1]):
        on_both = all(text in each for each in texts[source.key])
        account = _account(accounts, (source.key, on_both and text), source)
        account.add(side, size, source, line)
        # A peak that is too low to be looked at leaves no sites.
        account.old_is_known = bool(sites[OLD]) or not check.old
        if callees:
            account.add_inside(side, size, callees[0])
    return _rows(metric, check, accounts.values())
