"""The rule for code that has no benchmark: a changed function in ordinary tests, or an import.

Nobody asked for such code to keep its cost, so it fails only on growth that is certain, gross and
felt by the project's users.
"""

from collections.abc import Mapping
from dataclasses import replace

from ..results.checks import Check
from ..results.record import Record
from ..text.units import format_change
from .answer import Answer
from .paired import FEWEST_PAIRS, is_slight, judge_paired
from .samples import Incidental, Samples
from .side_by_side import false_alarm_chance

TOLERANCE = 0.25
FELT_GROWTH = 0.10
"""What the outermost calls around a function must show."""
_SLIGHT = "it grew, but by too little to be felt"


def only_what_is_felt(
    answers: Mapping[str, Answer], samples: Samples, new: Record
) -> dict[str, Answer]:
    """The answers, where growth that nobody would feel passes, and noise fails nothing."""
    if not (facts := samples.incidental):
        return {}
    found = {}
    for name, answer in answers.items():
        check = answer.check
        if check.verdict in ("regressed", "inconclusive") and name in facts.least_growth:
            check = check if check.remedy else _if_felt(check, facts, samples, new, name)
        is_firm = check.verdict != "inconclusive" and len(samples.pairs) >= FEWEST_PAIRS
        found[name] = Answer(check, is_firm or bool(check.remedy))
    return found


def _if_felt(check: Check, facts: Incidental, samples: Samples, new: Record, name: str) -> Check:
    metric = new.metrics[name]
    if check.old is None or check.new is None:
        return check
    growth, least = check.new - check.old, facts.least_growth[name]
    if is_slight(check, least):
        passed = replace(check, verdict="pass")
        return passed.noting(_SLIGHT) if check.verdict == "regressed" else passed
    if growth < least:
        check = replace(check, verdict="inconclusive")
    if not (changes := [each[name] for each in facts.outermost if name in each]):
        return check
    around = judge_paired(metric, changes, FELT_GROWTH, false_alarm_chance(samples))
    if around.verdict == "inconclusive":
        return replace(check, verdict="inconclusive")
    if around.verdict != "regressed":
        note = f"it grew, but the outermost calls around it by under {FELT_GROWTH:.0%}"
        passed = replace(check, verdict="pass")
        return passed.noting(note) if (check.ratio or 0) > 1 + TOLERANCE else passed
    if check.verdict == "regressed" and metric.required and around.ratio:
        return check.noting(f"the outermost calls around it: {format_change(around.ratio)}")
    return check
