"""The rule for figures that have no noise, and so get no tolerance."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import and_, or_

from ..results.checks import Check, Obstacle, Verdict
from ..results.metrics import Metric
from ..results.record import Record
from .unseen import unless_unseen

_VARIES = Obstacle("the count varies from run to run", "seed the test")


def judge_exact(metric: Metric, old: Sequence[Record], new: Sequence[Record]) -> Check:
    """Each side has the results of one process or more. They differ only in code that is random."""
    before, now = ({record.value(metric.name) or 0 for record in side} for side in (old, new))
    a, b = max(before), max(now)
    verdict: Verdict = "pass" if b == a else "regressed" if b > a else "improved"
    check = Check(verdict, a, b)
    if len(before) > 1 or len(now) > 1:
        return check.hindered_by(_VARIES)
    if metric.remainder and any(record.figures.figure(metric.remainder) for record in new):
        check = _with_remainder(check, metric.remainder, old, new)
    else:
        check = unless_unseen(check, metric, new)
    if check.verdict == "regressed" and (library := metric.depends_on):
        then, today = old[0].figures.figure(library), new[0].figures.figure(library)
        if then != today:
            cause = f"the baseline was counted with {library} {then}, and this is {today}"
            return check.hindered_by(Obstacle(cause, "save it again with --energy-save"))
    return check


def _with_remainder(
    check: Check, field: str, old: Sequence[Record], new: Sequence[Record]
) -> Check:
    """Calls that could not be counted are not free: more of them is more work, or hidden work."""
    olds, news = ([Counter[str](r.figures.figure(field)) for r in side] for side in (old, new))
    before, now = reduce(or_, olds), reduce(and_, news)
    if not (more := now - before):
        return check
    cause = f"more calls of operators without a rule: {', '.join(more)}"
    if check.verdict == "improved" or (check.verdict == "pass" and before - now):
        return check.hindered_by(Obstacle(cause, "set ops=False on the marker"))
    return replace(check, verdict="regressed", note=cause)
