"""The rule for code that has no benchmark: a changed function in ordinary tests, or an import.

Nobody asked for such code to keep its cost, so it fails only on growth that is certain, gross and
felt by the project's users.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from .. import stats
from ..results.checks import Check
from ..results.record import Record
from ..runtime.system import math
from ..text.units import format_change
from .answer import Answer
from .paired import FEWEST_PAIRS, is_slight, judge_paired
from .samples import Change, Incidental, Samples
from .side_by_side import false_alarm_chance

TOLERANCE = 0.25
FELT_GROWTH = 0.05
"""What the outermost calls around a function must show."""
_SLIGHT = "it grew, but by too little to be felt"
_UNFELT = "it grew, but that hardly shows in the outermost calls around it"
_UNSURE = "it grew, but noise hides whether that shows in the outermost calls around it"
_CHANCE_OF_MOVED_WORK = 0.003
_CLEAR = ("pass", "improved")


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
    if not facts.outermost:
        return check

    def shown(pairs: Sequence[Mapping[str, Change]], growth: float, chance: float) -> Check:
        changes = [each[name] for each in pairs if name in each]
        return judge_paired(metric, changes, growth, chance) if changes else Check("inconclusive")

    chance = false_alarm_chance(samples)
    around = shown(facts.outermost, FELT_GROWTH, chance)
    explained = shown(facts.explained, FELT_GROWTH, chance)
    if explained.verdict in _CLEAR or around.verdict in _CLEAR:
        passed = replace(check, verdict="pass")
        return passed.noting(_UNFELT) if check.verdict == "regressed" else passed
    if check.verdict != "regressed":
        return check
    # Noise can hide how far the calls around it grew, where its own growth tells that well.
    have_grown = _have_grown([each[name] for each in facts.outermost if name in each])
    if around.verdict != "regressed" and not (explained.verdict == "regressed" and have_grown):
        return replace(check, verdict="inconclusive").noting(_UNSURE)
    note = f"the outermost calls around it: {format_change(around.ratio or 1)}"
    return check.noting(note) if metric.required else check


def _have_grown(changes: Sequence[Change]) -> bool:
    """Whether the work is new, and has not merely moved into the function from its callers."""
    logs = [each.total for each in changes]
    is_felt = bool(logs) and math.exp(stats.mean(logs)) > 1 + FELT_GROWTH
    return is_felt and stats.mean(logs) > stats.margin(logs, _CHANCE_OF_MOVED_WORK)
