"""Verdicts on operation counts, which have no noise and so get no tolerance."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..results.checks import COUNTS, Check, Verdict
from ..results.record import Record

NOTHING_COUNTED = "nothing was counted: only torch's operators, in the test's own thread, are seen"


def is_empty(counts: Mapping[str, Any]) -> bool:
    return not any(counts.get(name) for name in (*COUNTS, "uncounted"))


def judge_count(old: Sequence[float], new: Sequence[float]) -> Check:
    """Each side has one count from each process. They differ only in code that is random."""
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
        check = judge_count([before], [now])
        if metric == "operations":
            check = _with_uncounted(check, old, new)
        checks[metric] = check
        if check.verdict == "regressed" and not nearness(old)[0]:
            # Shapes fix the MACs. How torch splits the rest into operators is its own affair.
            versions = f"torch {old.counts.get('torch')} then, {new.counts.get('torch')} now"
            checks[metric] = Check(
                "regressed" if metric == "macs" else "inconclusive", before, now,
                note=f"{versions}; if only torch changed, save the baseline again",
            )  # fmt: skip
    return checks


def _with_uncounted(check: Check, old: Record, new: Record) -> Check:
    """Operators without a rule are not free: more calls of them is more work, or work in hiding."""
    before, now = old.counts.get("uncounted", {}), new.counts.get("uncounted", {})
    more = [name for name, calls in now.items() if calls > before.get(name, 0)]
    if not more:
        return check
    fewer = any(calls > now.get(name, 0) for name, calls in before.items())
    traded = check.verdict == "improved" or (check.verdict == "pass" and fewer)
    note = f"more calls of operators without a rule: {', '.join(more)}"
    return replace(check, verdict="inconclusive" if traded else "regressed", note=note)
