"""What all the comparisons of one pytest run share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..gate.finding import Finding
from ..probes.identity import Tests
from ..probes.options import Options
from ..workers.invocation import Invocation
from ..workers.messages import Watch
from ..workers.process import Worker
from ..workers.scratch import Scratch
from ..workers.side import Side
from .loaded import LoadedCode
from .prepare import prepare
from .ref import Ref


@dataclass
class Job:
    """Gated tests to measure in worker processes, and what has come of that so far."""

    options: Options
    invocation: Invocation
    scratch: Scratch
    say: Callable[[str], None]
    """Shows a line of progress."""
    tests: Tests = field(default_factory=dict)
    findings: dict[str, Finding] = field(default_factory=dict)
    """By the test's id. They are filled in on the way, so an interruption keeps what is whole."""
    notes: list[str] = field(default_factory=list)
    parts: int = 1
    """How many jobs the whole run is split into. They share its chance of a false alarm."""
    core: int | None = None
    """The one that its pairs keep to, where other jobs have the others."""
    follows_the_change: bool = False
    """Whether a test that the change cannot reach begins with a quick look."""
    _further_results: dict[str, int] = field(default_factory=dict)
    """For each test that has several, how many more than one."""

    def count_results(self, test: str, of_that_test: int) -> int:
        """Those of the whole run, as far as is known with this test's."""
        if of_that_test > 1:
            self._further_results[test] = of_that_test - 1
        return (len(self.findings) + sum(self._further_results.values())) * self.parts

    def finding(self, key: str) -> Finding:
        test = self.tests[key]
        return self.findings.setdefault(test.id, Finding(test.rules))

    def prepare(self, ref: Ref, place: str = "ref") -> LoadedCode:
        options, rootdir = self.options, self.invocation.rootdir
        return prepare(ref, rootdir, self.scratch, options.build, options.install, self.say, place)

    def worker(
        self, side: Side, tests: Tests, hash_seed: int | None = None, watch: Watch | None = None
    ) -> Worker:
        """A fresh process that collects only the files of these tests."""
        files = sorted({test.file for test in tests.values()})
        return Worker(self.invocation, side, self.scratch, files, hash_seed, watch)
