"""From the two sides' profiles to the functions and lines whose cost grew most."""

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
_LEAST_SHARE = 0.1
"""Of the largest growth. Less is as likely to be the sampling's noise."""


@dataclass
class _Account:
    source: Source
    line: int
    costs: list[float] = field(default_factory=lambda: [0.0, 0.0])
    inside: dict[Hashable, "_Account"] = field(default_factory=dict)

    @property
    def growth(self) -> float:
        return self.costs[NEW] - self.costs[OLD]

    def add(self, side: int, cost: float, source: Source, line: int) -> None:
        self.costs[side] += cost
        if side == NEW:  # the reader has today's files
            self.source, self.line = source, line

    def add_inside(self, side: int, cost: float, source: Source) -> None:
        _account(self.inside, source.key, source).add(side, cost, source, source.line)

    def row(self, metric: str) -> Blame:
        top = max(self.inside.values(), key=lambda each: each.growth, default=None)
        within = None
        if top and top.growth > self.growth / 2:
            within = Blame(metric, top.source.name, top.source.file, top.line, 0, 0).place
        old, new = self.costs
        return Blame(metric, self.source.name, self.source.file, self.line, old, new, within)


def _account(accounts: dict[Hashable, _Account], key: Hashable, source: Source) -> _Account:
    return accounts.setdefault(key, _Account(source, source.line))


def _innermost(wanted: Iterable[bool]) -> int | None:
    return max((index for index, found in enumerate(wanted) if found), default=None)


def _rows(metric: str, accounts: Iterable[_Account]) -> list[Blame]:
    ranked = sorted(accounts, key=lambda each: (-each.growth, not each.source.has_changed))
    least = max(0, _LEAST_SHARE * ranked[0].growth) if ranked else 0
    return [each.row(metric) for each in ranked[:_MOST_ROWS] if each.growth > least]


def blame_functions(
    metric: str, check: Check, profiles: Sequence[Profile], functions: Functions
) -> list[Blame]:
    """The profiles give only shares. The gate's figures, taken side by side, give their size.

    A sample goes to the innermost of the project's functions, with the libraries that it calls. It
    also goes to the innermost one that is new and the innermost that was edited, which may merely
    call the others more often.
    """
    stacks = [
        (side, [functions.at(side, f.file, f.line, f.name) for f in stack], share * (total or 0))
        for side, total in ((OLD, check.old), (NEW, check.new))
        for stack, share in profiles[side].shares.items()
    ]
    accounts: dict[Hashable, _Account] = {}
    for side, sources, joules in stacks:
        own = _innermost(each.is_own for each in sources)
        changed = _innermost(each.has_changed for each in sources)
        edited = _innermost(each.has_changed and bool(each.key[0]) for each in sources)
        # The test that calls a library's function directly is not what got slower.
        if own is None or (own == 0 and len(sources) > 1 and not sources[0].has_changed):
            own = min(0 if own is None else 1, len(sources) - 1)
        for index in {each for each in (own, changed, edited) if each is not None}:
            source = sources[index]
            account = _account(accounts, source.key, source)
            account.add(side, joules, source, source.line)
            if callee := next((s for s in sources[index:] if s.key != source.key), None):
                account.add_inside(side, joules, callee)
    return _rows(metric, accounts.values())


def blame_lines(
    metric: str, sites: Sequence[Mapping[Site, int]], functions: Functions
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
                text = functions.text_of(*places[index])
                texts[sources[index].key][side].add(text)
                found.append((side, sources[index:], places[index][1], text, size))
    accounts: dict[Hashable, _Account] = {}
    # The largest last, so that it gives the line where several are taken as one.
    for side, (source, *callees), line, text, size in sorted(found, key=lambda each: each[-1]):
        on_both = all(text in each for each in texts[source.key])
        account = _account(accounts, (source.key, on_both and text), source)
        account.add(side, size, source, line)
        if callees:
            account.add_inside(side, size, callees[0])
    return _rows(metric, accounts.values())
