"""The rule for figures that have no noise, and so get no tolerance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_

from ..results.checks import Check, Verdict
from ..results.metrics import COUNTS, Metric
from ..results.record import Record
from .unseen import unless_unseen


def judge_exact(metric: Metric, old: Sequence[Record], new: Sequence[Record]) -> Check:
    """Each side has the results of one process or more. They differ only in code that is random."""
    before, now = ({record.value(metric.name) or 0 for record in side} for side in (old, new))
    a, b = max(before), max(now)
    if len(before) > 1 or len(now) > 1:
        return Check("inconclusive", a, b, note="the count varies from run to run: seed the test")
    verdict: Verdict = "pass" if b == a else "regressed" if b > a else "improved"
    if metric in COUNTS:
        return _for_torch(Check(verdict, a, b), metric, old, new)
    return unless_unseen(Check(verdict, a, b), metric, new)


def _for_torch(check: Check, metric: Metric, old: Sequence[Record], new: Sequence[Record]) -> Check:
    names = [*(count.name for count in COUNTS), "uncounted"]
    if not any(record.counts.get(name) for record in new for name in names):
        return Check("inconclusive", note="nothing was counted")
    if metric.name == "operations":
        # Operators without a rule are not free: more calls of them is more work, or work in hiding.
        olds, news = ([Counter[str](r.counts.get("uncounted", {})) for r in s] for s in (old, new))
        before, now = reduce(or_, olds), reduce(and_, news)
        if more := now - before:
            traded = check.verdict == "improved" or (check.verdict == "pass" and before - now)
            note = f"more calls of operators without a rule: {', '.join(more)}"
            check = replace(check, verdict="inconclusive" if traded else "regressed", note=note)
    then, today = old[0].counts.get("torch"), new[0].counts.get("torch")
    if check.verdict == "regressed" and then != today:
        # Shapes fix the MACs. How torch splits the rest into operators is its own affair.
        note = f"torch {then} then, {today} now; if only torch changed, save the baseline again"
        verdict: Verdict = "regressed" if metric.name == "macs" else "inconclusive"
        return replace(check, verdict=verdict, note=note)
    return check
