"""The report of one saved run against another."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial

from ..gate.baseline import whole_results
from ..gate.files import judge_run
from ..gate.outcome import run_failure
from ..results.file import Results
from ..results.record import Record
from .history import with_history


@dataclass(frozen=True)
class JudgedRun:
    """A run with its verdicts, as `compare_results` gives it."""

    results: Results
    """Its notes name the results that disappeared."""
    disappeared: tuple[Record, ...]
    _judged_strictly: Callable[[], Results] = field(repr=False)

    def failure(self, strict: bool = False) -> str | None:
        """Why a gate should fail, if it should. `strict` also fails `new` and `inconclusive`."""
        return run_failure(self._judged_strictly() if strict else self.results)


def compare_results(
    old: Results,
    new: Results,
    tolerance: float | None = None,
    accepted: Iterable[str] = (),
    strict: bool = False,
) -> JudgedRun:
    """Judge the gated results of `new` as ``--energy-baseline`` would, with `old` as baseline.

    Each keeps its own tolerance and budgets. `tolerance` replaces any that no marker has set.
    """
    judging = partial(judge_run, old, new, tolerance, dict.fromkeys(accepted, "--accept"))
    judged, before = judging(strict), {record.key: record for record in whole_results(old)}
    records = [with_history(r, [before[r.key]]) if r.key in before else r for r in judged.records]
    tests = {record.key[:2] for record in new.records if record.gated}
    gone = {key[:2]: r for key, r in before.items() if key[:2] not in tests}
    notes = [
        *judged.notes,
        *(f"from the new run: {note}" for note in new.notes),
        *(f"disappeared: {r.label}" for r in gone.values() if r.id not in judged.missing),
    ]
    results = replace(judged, records=tuple(records), notes=tuple(notes))
    return JudgedRun(results, tuple(gone.values()), partial(judging, True))
