"""What worker processes found of one test, before pytest ran it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..results.blame import Blame
from ..results.checks import Obstacle
from ..results.machine import Machine
from ..results.record import Record
from ..results.rules import Rules
from .samples import Samples

UNSTABLE_ID = Obstacle(
    "its id or its parameters differ from one process to the next",
    "give its cases fixed ids, in a fixed order",
)
_NEVER_MET = Obstacle(
    "the two sides never measured it together", "make the test measure the same things each time"
)


@dataclass
class Finding:
    """The samples of a test's results, and what explains them. The keys are the results' names."""

    rules: Rules | None = None
    """None for a test that no worker was asked about."""
    samples: dict[str, Samples] = field(default_factory=dict)
    obstacle: Obstacle = _NEVER_MET
    """Why a result has no samples, unless the old side is `lacking` its code."""
    lacking: str | None = None
    may_be_new: bool = True
    """Whether its absence from a baseline can be put down to new code."""
    crash: str | None = None
    """How today's code ended its process. It would end pytest's too."""
    may_have_clashed: bool = False
    """Whether it failed in a worker, which another pair that ran at once may have caused."""
    runs_only_on_the_ref: bool = False
    """Whether today's side skipped it, and the old side ran it."""
    is_whole: bool = False
    """Whether no more samples are to come."""
    machine: Machine = field(default_factory=dict)
    source_changed: bool = False
    reached: str | None = None
    """Why the change can reach it."""
    blame: dict[str, list[Blame]] = field(default_factory=dict)
    profiles: dict[str, Mapping[str, Any]] = field(default_factory=dict)

    def samples_of(self, name: str) -> Samples:
        return self.samples.get(name) or Samples(obstacles=[self.obstacle], lacking=self.lacking)

    def today(self) -> dict[str, Record]:
        """Today's results, from the very calls that are judged."""
        return {name: found for name, each in self.samples.items() if (found := each.today())}

    def explaining(self, judged: Record) -> Record:
        """The result with its blame and profiles."""
        name = judged.key[1]
        figures = judged.figures.figures(
            others={**judged.figures.others, **self.profiles.get(name, {})}
        )
        measured = self.samples_of(name).today() or judged
        rows = []
        for row in self.blame.get(name, ()):
            # Where pytest measured the figure again, the blame is scaled as the check was.
            then, now = measured.value(row.metric), judged.value(row.metric)
            is_ratio = judged.metric_of(row.metric).noise == "paired"
            scale = now / then if is_ratio and now and then else 1
            rows.append(replace(row, old=row.old and row.old * scale, new=row.new * scale))
        return replace(
            judged,
            figures=figures,
            blame=tuple(rows),
            source_changed=self.source_changed,
            reached=self.reached,
            quick_look=self.samples_of(name).is_quick_look,
        )
