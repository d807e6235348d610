"""What a run found, in the order in which a reader needs it."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Literal

from ..results.checks import BEST_TO_WORST, Check, Verdict
from ..results.file import Results
from ..results.metrics import JOULES
from ..results.record import Record
from ..text.units import counted, format_change
from .reach import describe_reach
from .sentences import Statement, changes, explain, hints, shared_causes, was_compared

ESTIMATE_NOTE = "estimated: CPU time × typical watts. It ranks code; it is not a meter reading."
URGENCY = ("regressed", "accepted", "inconclusive", "improved", "new", "pass", None)
_NAMED = 3

Kind = Literal["failed", "accepted", "not compared", "missing", "problem"]


@dataclass(frozen=True)
class Finding:
    """Something that every report spells out, with the results that it concerns."""

    kind: Kind
    labels: Sequence[str]
    statements: Sequence[Statement]
    fails: bool = True
    ids: frozenset[str] = frozenset()
    """The tests behind the `labels`."""


def some_of(labels: Sequence[str], quote: Callable[[str], str] = str) -> str:
    """``a, b``, or ``200 results: a, b, c and 197 more``."""
    named = ", ".join(map(quote, labels[:_NAMED]))
    if len(labels) <= _NAMED:
        return named
    return f"{len(labels):,} results: {named} and {len(labels) - _NAMED:,} more"


def urgent_first(records: Iterable[Record]) -> list[Record]:
    def rank(record: Record) -> tuple[bool, int, float]:
        grown = [c for c in record.checks.values() if c.verdict in ("regressed", "accepted")]
        # Growth from nothing has no ratio.
        growth = max((check.ratio or inf for check in grown), default=0)
        return not record.fails, URGENCY.index(record.verdict), -growth

    return sorted(records, key=rank)


def hungriest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: -(record.figures.joules or 0))


def _is_accepted(check: Check) -> bool:
    return check.verdict == "accepted"


def findings_of(results: Results) -> list[Finding]:
    """All that fails the run, the worst first, and then what was let through."""
    gated = urgent_first(record for record in results.records if record.gated)
    several_machines = len({record.machine for record in gated}) > 1

    def about(kind: Kind, records: Sequence[Record], said: list[Statement], fails: bool) -> Finding:
        labels = [f"{r.label} on {r.machine}" if several_machines else r.label for r in records]
        return Finding(kind, labels, said, fails, frozenset(record.id for record in records))

    found = []
    for record in gated:
        if failed := changes(record, lambda check: check.fails):
            found.append(
                about("failed", [record], failed + list(map(Statement, hints(record))), True)
            )
        if accepted := changes(record, _is_accepted):
            found.append(about("accepted", [record], accepted, False))
    for cause in shared_causes(gated):
        said = [Statement(cause.sentence, cause.details)]
        found.append(about("not compared", cause.records, said, cause.fails))
    missing: dict[str, list[str]] = {}
    for test, why in results.missing.items():
        missing.setdefault(why, []).append(test)
    for why, tests in missing.items():
        found.append(Finding("missing", tests, [Statement(f"No result: {why.rstrip('.')}.")]))
    for problem in results.problems:
        found.append(Finding("problem", [], [Statement(f"The run fails: {problem}")]))
    return sorted(found, key=lambda finding: not finding.fails)


def has_verdicts(results: Results) -> bool:
    """Whether the run was a gate. Otherwise it only measured, and its totals are its news."""
    return results.fails or any(record.checks for record in results.records)


def tally(results: Results) -> str:
    counts = Counter(r.verdict for r in results.records if r.id not in results.missing)
    parts = [f"{len(results.missing):,} without a result"] if results.missing else []
    parts += [f"{counts[v]:,} {v}" for v in reversed(BEST_TO_WORST) if counts[v]]
    return ", ".join(parts)


def _why_it_fails(results: Results) -> tuple[Verdict, str]:
    judged = [record for record in results.records if record.gated and record.checks]
    regressed = sum(record.verdict == "regressed" for record in judged)
    parts = [f"{regressed:,} of {counted(len(judged), 'result')} regressed"] if regressed else []
    if unsure := sum(record.fails for record in judged) - regressed:
        parts.append(f"{counted(unsure, 'result')} could not be compared")
    if results.missing:
        parts.append(f"{counted(len(results.missing), 'test')} gave no result")
    if results.problems:
        parts.append(f"the run has {counted(len(results.problems), 'problem')}")
    return "regressed" if regressed else "inconclusive", "; ".join(parts)


def _what_passed(records: Sequence[Record], answer: str) -> tuple[Verdict | None, str]:
    verdicts = Counter(record.verdict for record in records if record.checks)
    if not verdicts:
        return None, answer or f"{counted(len(records), 'result')}, nothing compared"
    checks = [(r.is_budget(name), check) for r in records for name, check in r.checks.items()]
    # Budgets are no substitute for a comparison that was asked for.
    asked = [check for is_budget, check in checks if not is_budget] or [c for _, c in checks]
    verdict: Verdict
    if verdicts["accepted"]:
        verdict, text = "accepted", f"{counted(verdicts['accepted'], 'result')} accepted"
        text += f", {verdicts['inconclusive']:,} inconclusive" if verdicts["inconclusive"] else ""
    elif not any(check.judged for check in asked):
        return "inconclusive", "nothing could be judged"
    elif verdicts["inconclusive"]:
        verdict = "inconclusive"
        text = f"no regression found, but {verdicts['inconclusive']:,} inconclusive"
    elif verdicts["improved"]:
        verdict, text = "improved", f"no regressions, {verdicts['improved']:,} improved"
    else:
        verdict, text = "pass", "no regressions"
    return verdict, f"{text}, {verdicts['new']:,} not compared" if verdicts["new"] else text


def headline(results: Results, answer: str = "") -> tuple[Verdict | None, str]:
    """The run's verdict, and a few words. Comparing nothing is not green.

    `answer` is what to say of a run without verdicts, such as a study's finding.
    """
    if results.fails:
        return _why_it_fails(results)
    verdict, text = _what_passed(results.records, answer)
    if failed := len({record.id for record in results.records if record.outcome == "failed"}):
        return "inconclusive", f"{text}; {counted(failed, 'test')} failed"
    return verdict, text


def closing(results: Results) -> list[str]:
    """What the change reaches, the verdicts in numbers, and why the run fails, if it does."""
    lines = describe_reach(results)
    if shard := results.shard:
        lines.append(
            f"shard {shard.number} of {shard.count}; `pytest-energy merge` gives the whole"
        )
    lines += [f"verdicts: {counts}"] if (counts := tally(results)) else []
    return [*lines, f"the gate fails: {headline(results)[1]}"] if results.fails else lines


def overview(results: Results) -> list[str]:
    """What a page says below its heading."""
    against = [f"compared with {results.compared_with}"] if results.compared_with else []
    return against + closing(results)


def marks(record: Record) -> list[str]:
    """What qualifies a row, besides its verdict."""
    found = {
        "test failed": record.outcome == "failed" and not record.fails,
        "source changed": record.source_changed,
    }
    return [mark for mark, holds in found.items() if holds]


def _check_notes(record: Record) -> list[str]:
    """The notes that no finding carries. A budget's makes no sense without its figures."""
    notes = (
        explain(record, name) if record.is_budget(name) else check.note
        for name, check in record.checks.items()
        if check.note and was_compared(check) and not (check.fails or _is_accepted(check))
    )
    return list(dict.fromkeys(notes))


def remarks(records: Iterable[Record]) -> list[str]:
    """Each note and warning once, with the results that it concerns."""
    noted: dict[str, list[str]] = {}
    warned: dict[str, list[str]] = {}
    for record in records:
        for note in _check_notes(record):
            noted.setdefault(note, []).append(record.label)
        for warning in record.figures.warnings:
            warned.setdefault(warning, []).append(record.label)
    return [
        *(f"{note} [{some_of(labels)}]" for note, labels in noted.items()),
        *(
            f"{warning} [{labels[0] if len(labels) == 1 else counted(len(labels), 'result')}]"
            for warning, labels in warned.items()
        ),
    ]


def caveats(results: Results) -> list[str]:
    """What the figures are not, and what the passes have not shown."""
    records = results.records
    lines = [ESTIMATE_NOTE] if any(r.figures.provenance != "measured" for r in records) else []
    if any(record.gated for record in records) and not has_verdicts(results):
        lines.append("nothing was judged: these results have no budget, baseline or ref")
    highs = [
        check.high
        for record in records
        if (check := record.checks.get(JOULES.name)) and check.high and not record.fails
        if check.verdict in ("pass", "inconclusive") and not record.incidental
    ]
    if highs:
        widest = format_change(max(1, *highs))
        lines.append(f"each result that passed rules out energy growth above {widest}")
    return lines
