"""Today's tests on two commits, neither of which is checked out."""

import shutil
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from ..gate.finding import Finding
from ..results.checks import Obstacle
from ..workers.side import Side
from .against_ref import begin
from .comparison import RefComparison
from .declared import declares_dependencies
from .git import entries
from .job import Job
from .loaded import Loaded, LoadedCode, is_compiled
from .overlay import lay_over
from .ref import Ref


@dataclass
class _TwoRefs:
    """Each was prepared as the old side of a comparison with the working tree."""

    earlier: LoadedCode
    later: LoadedCode

    def __post_init__(self) -> None:
        self.ref, self.old, self.new = self.earlier.ref, self.earlier.old, self.later.old

    def check_own(self, side: Side, loaded: Loaded) -> None:
        (self.earlier if side is self.old else self.later).check_own(side, loaded)

    def doubts(self, old: Loaded, new: Loaded) -> list[Obstacle]:
        then, now = self.earlier.extensions(self.old, old), self.later.extensions(self.new, new)
        return [
            Obstacle(f"only one side loaded the extension {name}", "add --energy-install")
            for name in sorted(then.keys() ^ now)
        ]


class AgainstOneRef:
    """Compares any number of commits with one ref, which is prepared once."""

    def __init__(self, job: Job, ref: Ref) -> None:
        self._job, self._ref = job, ref
        self._earlier = self._prepare(ref, "old")

    def unseen_changes(self, ref: Ref) -> list[str]:
        """The files that differ there, and have no effect unless each commit is installed."""
        options = self._job.options
        if options.install:
            return []
        changed = entries(
            ref.work, "diff-tree", "-r", "-z", "--name-only", self._ref.commit, ref.commit
        )
        return [
            name
            for name in changed
            if declares_dependencies(Path(name)) or (is_compiled(Path(name)) and not options.build)
        ]

    def _prepare(self, ref: Ref, place: str) -> LoadedCode:
        job = self._job
        shutil.rmtree(job.scratch.path / place, ignore_errors=True)
        code = job.prepare(ref, place)
        files = {Path(test.file) for test in job.tests.values()}
        lay_over(code.layout, files, job.invocation.inifile)
        return code

    def compare(self, ref: Ref, keys: Collection[str], budget_seconds: float) -> dict[str, Finding]:
        """By the tests' keys."""
        options = replace(self._job.options, time_budget=budget_seconds)
        job = replace(self._job, options=options, findings={})
        progress = begin(job, keys)
        RefComparison(job, _TwoRefs(self._earlier, self._prepare(ref, "new"))).run(progress)
        # Even a regression may be a doubt's doing, and would then be laid to the wrong commit.
        return {
            key: Finding(obstacle=each.doubts[0]) if each.doubts else each.finding
            for key, each in progress.items()
        }
