"""One changed function: from what it cost in each test on each side, to samples for the judge."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from .. import stats
from ..gate.incidental import TOLERANCE
from ..gate.paired import NEW, OLD, pair_sample
from ..gate.samples import Change, Incidental, Samples
from ..results.checks import Obstacle
from ..results.metrics import JOULES, SECONDS
from ..results.record import Record
from ..runtime.system import math
from ..workers.messages import Cost, Inside, Timed
from .counterparts import Place

_BRIEF_SECONDS = 250e-6
"""In all its tests together. Less than that is mostly the first touch of its code and data."""
_FELT_SECONDS = 1e-6
"""Growth in each outermost call. A check or two that is added takes less."""

Runs = Mapping[str, tuple[Sequence[Timed], Sequence[Timed]]]
"""By the test's key, its runs that passed on the ref and on today's side."""
MakeRecord = Callable[[str, float, float], Record]
"""From an id, CPU seconds and seconds."""


@dataclass
class FunctionCosts:
    """All that is known of a changed function's cost."""

    place: Place
    line: int
    number: int
    """That of its stopwatch."""
    is_new: bool
    is_cached: bool
    """Whether a decorator may answer for it on one side, and so keep calls from reaching it."""
    seconds_in: dict[str, float] = field(default_factory=dict)
    """By the key of each test that runs it, and that may yet be compared."""
    callers: dict[str, set[int]] = field(default_factory=dict)
    """For each of those tests, the stopwatches of the outermost calls around it."""
    alone: Cost = field(default_factory=Cost)
    """What it cost in all the tests, on today's side."""
    samples: Samples = field(default_factory=lambda: Samples(incidental=Incidental()))
    why_not: str | None = "no test runs it"
    """Why it was not judged, if it was not."""
    obstacle: Obstacle | None = None
    """Where that should fail the run."""
    growth_in: dict[str, float] = field(default_factory=dict)
    """In seconds, by the key of each test that was compared."""

    @property
    def seems_gross(self) -> bool:
        """Whether it seems to have doubled, or the outermost calls to be over the tolerance."""
        around = self.samples.incidental.outermost if self.samples.incidental else ()
        own = [pair.changes for pair in self.samples.pairs]
        return _typical_ratio(own) > 2 or _typical_ratio(around) > 1 + TOLERANCE

    def meet(self, key: str, inside: Inside, callers: set[int], passed: bool) -> None:
        """One of today's tests has run it, inside these outermost `callers`."""
        if not passed:
            self.why_not = self.why_not if self.alone.entries else "no test that passes runs it"
            return
        self.alone = Cost.total([self.alone, inside.whole])
        self.why_not = "too many of its tests could not be compared"
        # Inside another changed function, a new one is judged as a part of that.
        if not self.is_new or (callers and inside.outermost.entries):
            self.seconds_in[key] = inside.whole.seconds
            self.callers[key] = callers if self.is_new else {self.number, *callers}

    def give_up_if_brief(self, seconds: float) -> None:
        if self.seconds_in and seconds < _BRIEF_SECONDS:
            self.seconds_in, self.obstacle = {}, None
            self.why_not = "its tests run it too briefly to judge"

    def tests_by_worth(self, price: Callable[[str], float]) -> list[str]:
        """First those that spend most in it for what they cost."""
        return sorted(self.seconds_in, key=lambda key: -self.seconds_in[key] / price(key))

    def drop(self, key: str, why: str, obstacle: Obstacle | None = None) -> None:
        """A test cannot be compared. That matters only if no other can."""
        if self.seconds_in.pop(key, None) is not None and not self.samples.pairs:
            self.why_not, self.obstacle = why, obstacle or self.obstacle

    def learn(self, runs: Runs, make_record: MakeRecord) -> None:
        """From one pair of processes."""
        own: list[tuple[Cost, Cost]] = []
        around: list[tuple[Cost, Cost]] = []
        for key in [key for key in self.seconds_in if key in runs]:
            old, new = (self._least(side, self.callers[key]) for side in runs[key])
            if not (new[0].entries and (old[0].entries or self.is_new)):
                self.drop(key, "its tests do not run it on both sides")
            elif not old[1].entries or (old[1].calls != new[1].calls and not self.is_cached):
                self.drop(key, "its tests do not make the same calls on both sides")
            else:
                entry_seconds = runs[key][NEW][0].entry_seconds
                around.append(_evened(old[1], new[1], entry_seconds))
                own.append(self._own(old[0], new[0], around[-1], entry_seconds))
                growth = own[-1][NEW].seconds - own[-1][OLD].seconds
                self.growth_in[key] = self.growth_in.get(key, 0) + growth
        if own:
            self._add_pair(own, around, make_record)

    def _least(self, runs: Sequence[Timed], callers: Collection[int]) -> tuple[Cost, Cost]:
        """Its own cost in a test, and that of the outermost calls, in the least disturbed run.

        A later run may meet a cache that the first has filled. It counts only if it made the same
        calls as the first.
        """
        own, around = [], []
        for run in runs:
            own.append(run.inside.get(self.number, Inside()).whole)
            around.append(Cost.total(run.inside.get(n, Inside()).outermost for n in callers))
            if around[-1].seconds < own[-1].seconds and not self.is_new:  # it has not returned yet
                around[-1] = own[-1]
        same = [i for i in range(len(runs)) if own[i].calls == own[0].calls]
        same = [i for i in same if around[i].calls == around[0].calls]
        return Cost.least([own[i] for i in same]), Cost.least([around[i] for i in same])

    def _own(
        self, old: Cost, new: Cost, around: tuple[Cost, Cost], entry_seconds: Sequence[float]
    ) -> tuple[Cost, Cost]:
        """A new function stands for the calls around it, as far as it can explain their growth."""
        if not self.is_new:
            return _evened(old, new, entry_seconds)
        return around[OLD], Cost.least([around[NEW], Cost.total([around[OLD], new])])

    def _add_pair(
        self, own: list[tuple[Cost, Cost]], around: list[tuple[Cost, Cost]], make: MakeRecord
    ) -> None:
        totals = [[Cost.total(side) for side in zip(*each, strict=True)] for each in (own, around)]
        if not self.samples.pairs:
            self.give_up_if_brief(max(each.seconds for each in totals[0]))
        if not self.seconds_in:
            return
        (old, new), before = totals[0], totals[1][OLD]
        cpu_seconds, seconds = (before[i] + new[i] - old[i] for i in (2, 3))
        totals.append([before, Cost(0, 0, max(cpu_seconds, new[2]), max(seconds, new[3]))])
        records = [[make(str(self.place), c.cpu_seconds, c.seconds) for c in s] for s in totals]
        inner, outer, explained = (pair_sample(then, now, []) for then, now in records)
        least = max(_BRIEF_SECONDS / 2, _FELT_SECONDS * totals[1][NEW].calls)
        felt = make("", least, least)
        assert self.samples.incidental
        self.samples.pairs.append(inner)
        self.samples.incidental = replace(
            self.samples.incidental,
            least_growth={each.name: felt.value(each.name) or 0 for each in (JOULES, SECONDS)},
            outermost=[*self.samples.incidental.outermost, outer.changes],
            explained=[*self.samples.incidental.explained, explained.changes],
        )
        self.why_not = self.obstacle = None


def _typical_ratio(pairs: Sequence[Mapping[str, Change]]) -> float:
    logs = [max(change.total for change in each.values()) for each in pairs if each]
    return math.exp(stats.median(logs)) if logs else 1.0


def _evened(old: Cost, new: Cost, entry_seconds: Sequence[float]) -> tuple[Cost, Cost]:
    """Without what the stopwatches cost one side more than the other.

    That is known only roughly, and the machine's speed varies, so today's side has the benefit of
    the doubt.
    """
    extra, (least, most) = new.entries - old.entries, entry_seconds
    if extra > 0:
        return old, new.less(2 * extra * most, floor=old)
    return old.less(-extra * least, floor=Cost(0, 0, old.cpu_seconds / 4, old.seconds / 4)), new
