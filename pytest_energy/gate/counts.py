"""Verdicts on operation counts, which have no noise and so get no tolerance."""

from collections.abc import Sequence

from ..results.checks import COUNTS, Check, Verdict
from ..results.record import Record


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
        checks[metric] = check = judge_count([before], [now])
        if check.verdict == "regressed" and not nearness(old)[0]:
            # Shapes fix the MACs. How torch splits the rest into operators is its own affair.
            versions = f"torch {old.counts.get('torch')} then, {new.counts.get('torch')} now"
            checks[metric] = Check(
                "regressed" if metric == "macs" else "inconclusive", before, now,
                note=f"{versions}; if only torch changed, save the baseline again",
            )  # fmt: skip
    return checks
