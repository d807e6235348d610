"""Verdicts on peak memory."""

from ..results.checks import Check, Verdict

FLOOR_BYTES = 2 * 2**20
"""Allocators take and keep memory in pieces this large, so a smaller change means nothing."""


def judge_memory(old: float, new: float, noise: float, tolerance: float) -> Check:
    """`noise` is how far the difference may be off, in bytes, as far as repeats have shown."""
    doubt = max(FLOOR_BYTES, noise)
    verdict: Verdict = "pass"
    if new - doubt > old * (1 + tolerance):
        verdict = "regressed"
    elif new - FLOOR_BYTES > old * (1 + tolerance):
        verdict = "inconclusive"
    elif new + doubt < old / (1 + tolerance):
        verdict = "improved"
    if old < FLOOR_BYTES:  # a ratio to next to nothing would only mislead
        return Check(verdict, old, new, tolerance=tolerance)
    return Check(verdict, old, new, max(0, new - doubt) / old, (new + doubt) / old, tolerance)
