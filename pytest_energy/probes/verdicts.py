"""Bringing a test's rules and samples to the judge.

A test fails in its call phase, so it is judged while its fixtures, and their fakes, are alive.
Whatever needs a file or a process has therefore been done before the first test.
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pytest

from ..errors import EnergyError, ResultsFileError
from ..gate.accept import Patterns, accepted_by
from ..gate.baseline import NOT_SAVED, Baseline
from ..gate.finding import Finding
from ..gate.judge import judge
from ..gate.samples import Samples
from ..results.changed import ChangedFunction
from ..results.checks import Obstacle
from ..results.file import read_results
from ..results.machine import Machine
from ..results.record import Record
from ..results.rules import Rules
from .marker import read_marker
from .options import Options

_NOT_COUNTED = "its counts are not in the baseline"
_UNANNOUNCED = Obstacle(
    "it was not gated when the tests were collected, or had another id then",
    "name `energy` among its arguments or mark it, and give its cases fixed ids",
)


@dataclass
class Verdicts:
    """The old side of one pytest run. xdist's workers each get a copy."""

    options: Options
    baseline: Baseline | None
    accepted: Patterns
    findings: dict[str, Finding] = field(default_factory=dict)
    """By the test's id."""
    changed: tuple[ChangedFunction, ...] | None = None
    _count_files: dict[Path, Baseline | EnergyError] = field(default_factory=dict)

    def read_count_files(self, items: Iterable[pytest.Item]) -> None:
        """Those that markers name as `counts_from`."""
        for item in items:
            with contextlib.suppress(ValueError):  # the test itself will say what is wrong
                self._counts_in(read_marker(item).counts_from)

    def _counts_in(self, path: Path | None) -> Baseline | EnergyError | None:
        if path is None or path == self.options.save:
            return None
        if path not in self._count_files:
            try:
                self._count_files[path] = Baseline(read_results(path))
            except ResultsFileError as error:
                hint = "" if path.exists() else "; --energy-save to that file makes it"
                self._count_files[path] = ResultsFileError(f"counts_from: {error}{hint}")
        return self._count_files[path]

    def finding_of(self, test: str) -> Finding:
        return self.findings.get(test) or Finding(obstacle=_UNANNOUNCED, may_be_new=False)

    def measured_already(self, test: str) -> Mapping[str, Record]:
        """By name, the results that pytest need not measure again.

        A baseline needs yardsticks beside its figures, and a slow logger one long load. Pairs
        have neither.
        """
        finding = self.finding_of(test)
        needs_a_run = self.options.save or self.options.hold
        today = finding.today().items()
        return {name: r for name, r in today if finding.samples[name].runs or not needs_a_run}

    def judged(
        self,
        rules: Rules,
        record: Record,
        machine: Machine,
        counts_from: Path | None = None,
        first_call: Record | None = None,
    ) -> Record:
        """`first_call` is that of this process, which the same tests warm as when it was saved."""
        samples = self._samples(record, machine)
        if first_call and samples.runs:
            samples = replace(samples, runs=[*samples.runs, first_call])
        if isinstance(counts := self._counts_in(counts_from), EnergyError):
            raise counts
        for baseline in filter(None, [self.baseline, counts]):
            samples = _with_portable_figures(samples, baseline, record)
        if counts and not counts.portable_figures(record):
            samples = replace(samples, unsaved=_NOT_COUNTED)
        rules = replace(rules, accepted=accepted_by(self.accepted, record.id, record.label))
        return self.finding_of(record.id).explaining(judge(rules, samples, record).record)

    def _samples(self, record: Record, machine: Machine) -> Samples:
        finding, name = self.finding_of(record.id), record.key[1]
        if self.options.against or name in finding.samples:
            samples = finding.samples_of(name)
        elif self.baseline:
            samples = self.baseline.samples_for(record, machine)
            samples.obstacles = [finding.obstacle] if self.findings else []
        else:
            return Samples()
        if samples.lacking == NOT_SAVED and samples.obstacles and not finding.may_be_new:
            first, *more = samples.obstacles
            obstacle = replace(first, cause=f"{NOT_SAVED}, and {first.cause}")
            return replace(samples, lacking=None, obstacles=[obstacle, *more])
        return samples


def _with_portable_figures(samples: Samples, baseline: Baseline, record: Record) -> Samples:
    """Stored figures that hold anywhere serve for the metrics that nothing else has."""
    more = {
        name: old
        for name, old in baseline.portable_figures(record).items()
        if all(pair.old.value(name) is None for pair in samples.pairs)
    }
    return replace(samples, stored={**more, **samples.stored})
