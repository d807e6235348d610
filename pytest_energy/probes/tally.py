"""From the tests of a run to its `Results`: what was judged, and what is missing."""

from collections.abc import Iterable
from dataclasses import replace

from ..gate.accept import accepted_by, unmatched
from ..gate.drift import was_crowded
from ..gate.outcome import FAILED, NO_GATED_TEST, all_unsaved
from ..results.commits import Commit
from ..results.file import Results
from ..results.inputs import digest
from ..results.machine import Machine
from ..results.record import Key, Record
from ..results.shard import Shard, share_of
from ..text.units import counted
from .measured import Measured
from .verdicts import Verdicts

_CUT_SHORT = "the run was cut short"
_NO_RESULT = "it passed, but nothing of it was measured"


class Tally:
    """The account of a run's gated tests: each has results, was skipped, or is missing."""

    def __init__(self, verdicts: Verdicts, commit: Commit | None, ref: str | None = None) -> None:
        self._verdicts, self._commit, self._ref = verdicts, commit, ref
        self._records: dict[Key, Record] = {}
        self._machines: dict[str, Machine] = {}
        self._missing: dict[str, str] = {}
        self._ended: set[str] = set()
        self._skipped: set[str] = set()
        self.expected: dict[str, None] = {}
        """The ids of the gated tests that were collected, in their order."""
        self.of_all_shards: list[str] = []
        """Where this run is one shard, the ids of the whole run's gated tests."""
        self.selected: set[str] | None = None
        """Under xdist, the ids of all the tests that were to run."""
        self.has_failures = False
        self.skipped_files: list[str] = []
        self.other_benchmarks = 0
        """How many tests are for another plugin, and so are not gated."""

    def add(self, gated_id: str | None, outcome: str | None, measured: Measured) -> list[Record]:
        """A test has ended. Gives its records as they are kept."""
        kept = [
            replace(record, outcome=outcome, commit=self._commit)
            for record in measured.records
            if outcome != "skipped" or record.checks
        ]
        self._records |= {record.key: record for record in kept}
        self._machines |= {record.machine: measured.machine for record in kept}
        if gated_id is None:
            return kept
        self._ended.add(gated_id)
        self._missing.pop(gated_id, None)  # it may have been tried before
        if measured.problem:
            self.miss(gated_id, measured.problem)
        elif outcome == "skipped":
            self._skipped.add(gated_id)
        elif outcome == "failed" and not any(record.fails for record in kept):
            self.miss(gated_id, FAILED)
        elif not kept and not accepted_by(self._verdicts.accepted, gated_id):
            self.miss(gated_id, _NO_RESULT)
        return kept

    def add_incidental(self, records: Iterable[Record], machine: Machine) -> None:
        """Results that belong to no test."""
        self.add(None, None, Measured(list(records), machine))

    def miss(self, name: str, why: str) -> None:
        self._missing[name] = why

    def _add_those_that_did_not_run(self) -> None:
        """What workers had settled before the run was cut short is kept."""
        verdicts = self._verdicts
        found = [t for t in verdicts.findings if self.selected is None or t in self.selected]
        for test in [t for t in dict.fromkeys([*self.expected, *found]) if t not in self._ended]:
            finding = verdicts.finding_of(test)
            today = finding.today().values() if finding.is_whole else ()
            if finding.rules and today and not finding.crash:
                judged = [verdicts.judged(finding.rules, r, finding.machine) for r in today]
                self.add(test, None, Measured(judged, finding.machine))
            else:
                self.miss(test, finding.crash or _CUT_SHORT)

    def results(self, notes: Iterable[str], was_cut_short: bool) -> Results:
        self._add_those_that_did_not_run()
        options, baseline = self._verdicts.options, self._verdicts.baseline
        records, notes = tuple(self._records.values()), list(notes)
        gated = [record for record in records if record.gated]
        problems = []
        if was_cut_short and _CUT_SHORT not in self._missing.values():
            problems.append(f"{_CUT_SHORT}: run it again")
        if not (
            gated or self._missing or self.of_all_shards or (options.against and options.changed)
        ):
            (problems if options.compared_with else notes).extend(self._why_nothing_is_gated())
        if baseline and baseline.results.records and not (options.against or options.shard):
            problems += all_unsaved(gated)
        if self._skipped and options.compared_with:
            notes.append(f"{counted(len(self._skipped), 'gated test')} skipped, so not compared")
        if self.skipped_files and options.compared_with:
            notes.append(f"skipped whole, so not compared: {', '.join(self.skipped_files[:5])}")
        labels = [*self.expected, *self._ended, *(record.label for record in gated)]
        notes += unmatched(self._verdicts.accepted, [*labels, *self.of_all_shards])
        if options.save and (crowded := sum(map(was_crowded, gated))):
            notes.append(
                f"other programs crowded the machine during {counted(crowded, 'saved result')}, so "
                "those figures will decide little: save again on a quiet machine"
            )
        return Results(
            self._machines,
            records,
            tuple(dict.fromkeys(notes)),
            compared_with=options.compared_with,
            missing=self._missing,
            problems=tuple(problems),
            changed=self._verdicts.changed,
            shard=self._shard(),
        )

    def _shard(self) -> Shard | None:
        if not (share := self._verdicts.options.shard):
            return None
        tests, commit = sorted(self.of_all_shards), self._commit
        code = digest([commit["id"], commit.get("edits")]) if commit else None
        left_out = share_of(tests, *share) - self._ended - self._missing.keys()
        return Shard(
            *share, len(tests), digest(tests), self._ref, code, len(left_out), self.has_failures
        )

    def _why_nothing_is_gated(self) -> list[str]:
        if self.other_benchmarks:
            return [
                f"found {counted(self.other_benchmarks, 'test')} for pytest-benchmark or CodSpeed, "
                "and no gated test: --energy-benchmarks measures and gates those"
            ]
        remedy = "Give a test the `energy` fixture, or mark it with @pytest.mark.energy"
        remedy += ", or add --energy-changed" if self._verdicts.options.against else ""
        remedy += ". An asv suite needs --energy-asv"
        return [f"{NO_GATED_TEST}. {remedy}"] if self._verdicts.options.compared_with else []
