"""What a run found, in the order in which a reader needs it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from math import inf

from ..gate.outcome import Policy
from ..results.checks import BEST_TO_WORST, Verdict
from ..results.record import Record
from ..text.units import counted

ESTIMATE_NOTE = (
    "estimated: CPU time × typical watts. It ranks versions of code; it is not a meter reading."
)
EXPLAINED: tuple[Verdict, ...] = ("regressed", "accepted", "inconclusive")
"""The verdicts that every report spells out, notes included."""

_URGENCY = ("regressed", "accepted", "inconclusive", "improved", "new", "pass", None)
_NAMED = 5


def urgent_first(records: Iterable[Record]) -> list[Record]:
    def rank(record: Record) -> tuple[int, float]:
        grown = [c for c in record.checks.values() if c.verdict in ("regressed", "accepted")]
        # Growth from nothing has no ratio.
        return _URGENCY.index(record.verdict), -max((c.ratio or inf for c in grown), default=0)

    return sorted(records, key=rank)


def hungriest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: -(record.figures.joules or 0))


def tally(records: Sequence[Record]) -> str:
    counts = Counter(record.verdict for record in records)
    return ", ".join(f"{counts[v]:,} {v}" for v in reversed(BEST_TO_WORST) if counts[v])


def _how_far_it_looked(records: Sequence[Record]) -> list[str]:
    """What a green run has not shown."""
    if any(record.gated for record in records) and not any(record.checks for record in records):
        return ["nothing was judged: these results have no budget, baseline or ref"]
    passes = [c for r in records if (c := r.checks.get("joules")) and c.ruled_out]
    widest = max(passes, key=lambda check: check.high or 0, default=None)
    return [f"each pass rules out energy growth above {widest.ruled_out}"] if widest else []


def headline(records: Sequence[Record], answer: str = "") -> tuple[Verdict | None, str]:
    """The verdict to colour the run by, and a few words. Comparing nothing is not green.

    `answer` is what to say of a run without verdicts, such as a study's finding.
    """
    verdicts = Counter(record.verdict for record in records if record.checks)
    compares = any(not r.is_budget(name) for r in records for name in r.checks)
    failed = len({r.id for r in records if r.outcome == "failed"})
    if verdicts["regressed"]:
        return (
            "regressed",
            f"{verdicts['regressed']:,} of {counted(verdicts.total(), 'result')} regressed",
        )
    verdict: Verdict | None
    if not verdicts:
        verdict, text = None, answer or f"{counted(len(records), 'result')}, nothing compared"
    elif Policy(compares=compares).nothing_judged(records):
        verdict, text = "inconclusive", "nothing could be judged"
    elif verdicts["accepted"]:
        verdict, text = "accepted", f"{counted(verdicts['accepted'], 'regression')} accepted"
        text += f", {verdicts['inconclusive']} inconclusive" if verdicts["inconclusive"] else ""
    elif verdicts["inconclusive"]:
        verdict = "inconclusive"
        text = f"no regression found, but {verdicts['inconclusive']} inconclusive"
    else:
        verdict = "improved" if verdicts["improved"] else "pass"
        text = "no regressions" + (
            f", {verdicts['improved']} improved" if verdicts["improved"] else ""
        )
    if verdict in ("pass", "improved", "accepted") and verdicts["new"]:
        text += f", {verdicts['new']:,} not compared"
    return (
        ("inconclusive", f"{text}; {counted(failed, 'test')} failed") if failed else (verdict, text)
    )


def marks(record: Record) -> list[str]:
    """What qualifies a row, besides its verdict."""
    found = {
        "test failed": record.outcome == "failed" and record.verdict != "regressed",
        "source changed": record.source_changed,
    }
    return [mark for mark, holds in found.items() if holds]


def explanations(records: Iterable[Record], verdict: Verdict) -> Iterator[tuple[Record, str]]:
    """The checks with that verdict, by name."""
    for record in records:
        for name, check in record.checks.items():
            if check.verdict == verdict:
                yield record, name


def check_notes(record: Record) -> list[str]:
    """The notes that no explanation of a check carries."""
    notes = (c.note for c in record.checks.values() if c.note and c.verdict not in EXPLAINED)
    return list(dict.fromkeys(notes))


def remarks(records: Iterable[Record]) -> list[str]:
    """Each note and warning once, with the results that it concerns."""
    noted: dict[str, list[str]] = {}
    warned: dict[str, list[str]] = {}
    for record in records:
        for note in check_notes(record):
            noted.setdefault(note, []).append(record.label)
        for warning in record.figures.warnings:
            warned.setdefault(warning, []).append(record.label)
    return [
        f"{text} [{', '.join(found) if len(found) <= most else counted(len(found), 'result')}]"
        for labels, most in ((noted, _NAMED), (warned, 1))
        for text, found in labels.items()
    ]


def caveats(records: Sequence[Record]) -> list[str]:
    estimated = any(record.figures.provenance != "measured" for record in records)
    return [ESTIMATE_NOTE] * estimated + _how_far_it_looked(records)
