"""Verdicts on operation counts, which have no noise and so get no tolerance."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_
from typing import Any

from ..results.checks import COUNTS, Check, Verdict
from ..results.record import Record

NOTHING_COUNTED = "nothing was counted: only torch's operators, in the test's own thread, are seen"


Counts = Mapping[str, Any]


def is_empty(counts: Counts) -> bool:
    return not any(counts.get(name) for name in (*COUNTS, "uncounted"))


def judge_count(metric: str, old: Sequence[Counts], new: Sequence[Counts]) -> Check:
    """Each side has the counts of one process or more. They differ only in code that is random."""
    if all(map(is_empty, new)):
        return Check("inconclusive", note=NOTHING_COUNTED)
    check = _compare([counts[metric] for counts in old], [counts[metric] for counts in new])
    if metric != "operations" or check.verdict == "inconclusive":
        return check
    olds, news = ([Counter[str](c.get("uncounted", {})) for c in side] for side in (old, new))
    return _with_uncounted(check, reduce(or_, olds), reduce(and_, news))


def _compare(old: Sequence[float], new: Sequence[float]) -> Check:
    if len(set(old)) > 1 or len(set(new)) > 1:
        note = "the count varies from run to run: seed the test"
        return Check("inconclusive", max(old), max(new), note=note)
    verdict: Verdict = (
        "pass" if new[0] == old[0] else "regressed" if new[0] > old[0] else "improved"
    )
    return Check(verdict, old[0], new[0])


def judge_counts(candidates: Sequence[Record], new: Record) -> dict[str, Check]:
    """Against the test's saved results, from any machine."""
    if not new.counts:
        return {}
    if is_empty(new.counts):
        return dict.fromkeys(COUNTS, Check("inconclusive", note=NOTHING_COUNTED))

    def nearness(old: Record) -> tuple[bool, bool, float]:
        saved = max((window.start for window in old.figures.windows), default=0)
        return old.counts.get("torch") == new.counts.get("torch"), old.machine == new.machine, saved

    old = max((c for c in candidates if c.counts), key=nearness, default=None)
    checks = {}
    for metric in COUNTS:
        before, now = old.value(metric) if old else None, new.value(metric)
        if old is None or before is None or now is None:
            checks[metric] = Check("new", note="its counts are not in the baseline")
            continue
        check = checks[metric] = judge_count(metric, [old.counts], [new.counts])
        if check.verdict == "regressed" and not nearness(old)[0]:
            # Shapes fix the MACs. How torch splits the rest into operators is its own affair.
            versions = f"torch {old.counts.get('torch')} then, {new.counts.get('torch')} now"
            checks[metric] = Check(
                "regressed" if metric == "macs" else "inconclusive", before, now,
                note=f"{versions}; if only torch changed, save the baseline again",
            )  # fmt: skip
    return checks


def _with_uncounted(check: Check, before: Counter[str], now: Counter[str]) -> Check:
    """Operators without a rule are not free: more calls of them is more work, or work in hiding."""
    more, fewer = now - before, before - now
    if not more:
        return check
    traded = check.verdict == "improved" or (check.verdict == "pass" and fewer)
    note = f"more calls of operators without a rule: {', '.join(more)}"
    return replace(check, verdict="inconclusive" if traded else "regressed", note=note)
