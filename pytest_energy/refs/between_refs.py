"""Today's tests on two commits, neither of which is checked out."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from ..results.checks import Check, Obstacle
from ..workers.invocation import Invocation
from ..workers.messages import GatedTest
from ..workers.scratch import Scratch
from ..workers.side import Side
from .against_ref import Request, begin
from .comparison import RefComparison
from .declared import declares_dependencies
from .git import entries
from .loaded import Loaded, LoadedCode, is_compiled
from .overlay import lay_over
from .prepare import prepare
from .progress import Finding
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
    """Compares any number of commits with the request's ref, which is prepared once."""

    def __init__(
        self,
        request: Request,
        invocation: Invocation,
        tests: Mapping[str, GatedTest],
        scratch: Scratch,
        say: Callable[[str], None],
    ) -> None:
        self._request, self._invocation, self._scratch = request, invocation, scratch
        self._files, self._say = {Path(test.file) for test in tests.values()}, say
        self._earlier = self._prepare(request.ref, "old")

    def unseen_changes(self, ref: Ref) -> list[str]:
        """The files that differ there, and have no effect unless each commit is installed."""
        request = self._request
        changed = entries(
            ref.work, "diff-tree", "-r", "-z", "--name-only", request.ref.commit, ref.commit
        )
        return [
            name
            for name in changed * (not request.install)
            if declares_dependencies(Path(name)) or (is_compiled(Path(name)) and not request.build)
        ]

    def _prepare(self, ref: Ref, place: str) -> LoadedCode:
        request, invocation = self._request, self._invocation
        shutil.rmtree(self._scratch.path / place, ignore_errors=True)
        code = prepare(
            ref, invocation.rootdir, self._scratch, request.build, request.install, self._say, place
        )
        lay_over(code.layout, self._files, invocation.inifile)
        return code

    def compare(
        self, ref: Ref, tests: Mapping[str, GatedTest], budget_seconds: float
    ) -> dict[str, Finding]:
        """By the tests' keys."""
        sides = _TwoRefs(self._earlier, self._prepare(ref, "new"))
        progress = begin(self._request, tests, tests.keys())
        RefComparison(
            self._invocation, sides, self._scratch, budget_seconds, len(tests), self._say
        ).run(progress)
        # Even a regression may then be the doubt's doing.
        return {
            key: Finding(otherwise=Check("new", note="; ".join(map(str, each.doubts))))
            if each.doubts
            else each.conclude()
            for key, each in progress.items()
        }
