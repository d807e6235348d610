"""What a run found, in the order in which a reader needs it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ..results.checks import BEST_TO_WORST, BUDGETS, METRICS, Verdict, explain
from ..results.record import Record

ESTIMATE_NOTE = (
    "estimated: CPU time × typical watts. It ranks versions of code; it is not a meter reading."
)
EXPLAINED: tuple[Verdict, ...] = ("regressed", "inconclusive")
"""The verdicts that every report spells out, notes included."""

_URGENCY = ("regressed", "inconclusive", "improved", "new", "pass", None)
_NAMED = 5


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def check_label(name: str) -> str:
    """A check's name, which may be one that only a later version knows."""
    if name in BUDGETS:
        return f"{METRICS[BUDGETS[name]].label} budget"
    return METRICS[name].label if name in METRICS else name


def urgent_first(records: Iterable[Record]) -> list[Record]:
    def rank(record: Record) -> tuple[int, float]:
        ratios = [c.ratio or 0 for c in record.checks.values() if c.verdict == "regressed"]
        return _URGENCY.index(record.verdict), -max(ratios, default=0)

    return sorted(records, key=rank)


def hungriest_first(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: -(record.figures.joules or 0))


def tally(records: Sequence[Record]) -> str:
    counts = Counter(record.verdict for record in records)
    return ", ".join(f"{counts[v]} {v}" for v in reversed(BEST_TO_WORST) if counts[v])


def headline(records: Sequence[Record]) -> tuple[Verdict | None, str]:
    """The verdict to colour the run by, and a few words. Comparing nothing is not green."""
    verdicts = Counter(record.verdict for record in records if record.checks)
    judged = any(check.judged for record in records for check in record.checks.values())
    failed = len({r.id for r in records if r.outcome == "failed"})
    if verdicts["regressed"]:
        return (
            "regressed",
            f"{verdicts['regressed']} of {counted(verdicts.total(), 'result')} regressed",
        )
    verdict: Verdict | None
    if not verdicts:
        verdict, text = None, f"{counted(len(records), 'result')}, nothing compared"
    elif not judged:
        verdict, text = "inconclusive", "nothing could be judged"
    elif verdicts["inconclusive"]:
        verdict = "inconclusive"
        text = f"no regression found, but {verdicts['inconclusive']} inconclusive"
    else:
        verdict = "improved" if verdicts["improved"] else "pass"
        text = "no regressions" + (
            f", {verdicts['improved']} improved" if verdicts["improved"] else ""
        )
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
    for record in records:
        for name, check in record.checks.items():
            if check.verdict == verdict:
                is_energy = BUDGETS.get(name, name) == "joules"
                source = f" [{record.figures.provenance}]" if is_energy else ""
                yield record, explain(name, check) + source


def check_notes(record: Record) -> list[str]:
    """The notes that no explanation of a regressed or inconclusive check carries."""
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


def estimate_note(records: Iterable[Record]) -> list[str]:
    return [ESTIMATE_NOTE] if any(r.figures.provenance != "measured" for r in records) else []
