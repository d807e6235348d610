"""The rule for one short look at a test that the change cannot reach."""

from ..results.checks import Check
from ..results.metrics import Metric
from ..runtime.system import math
from .answer import BLIND_SPOT
from .paired import is_slight
from .samples import Change

_FEWEST_TURNS = 4
_BETWEEN_PROCESSES = 0.05
"""How far two processes differ on the same code. One pair cannot show that."""


def judge_quick_look(metric: Metric, change: Change, tolerance: float) -> Check:
    """It passes if it shows no change, and rules out gross growth. Otherwise it decides nothing."""
    if change.turns < _FEWEST_TURNS:
        return Check("inconclusive", change.old)
    logs = (*change.quartiles, change.total)
    low = math.exp(min(logs)) / (1 + _BETWEEN_PROCESSES)
    high = math.exp(max(logs)) * (1 + _BETWEEN_PROCESSES)
    ratio = math.exp(change.typical)
    check = Check("pass", change.old, change.old * ratio, low, high, tolerance)
    is_level = 1 / (1 + BLIND_SPOT) < ratio <= 1 + max(tolerance, _BETWEEN_PROCESSES)
    if is_level and high <= 1 + max(tolerance, BLIND_SPOT):
        return check
    if is_slight(check, metric.least_step):
        return Check("pass", check.old, check.new, tolerance=tolerance)
    return Check("inconclusive", check.old, check.new, low, high, tolerance)
