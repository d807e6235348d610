"""What the yardsticks of two results say about the machine's speed on their two days."""

import math
from collections.abc import Mapping
from typing import Any

Pace = Mapping[str, Any] | None
"""A result's `pace` field."""
Weights = tuple[float, float]
"""How much code follows the speed of the interpreter, and that of compiled arithmetic."""

_MOST_CROWDING = 0.25
_MOST_DISAGREEMENT, _MOST_CHANGE = 1.6, 3
_SPINNING_TORCH = 2.5


def _ratios(old: Pace, new: Pace) -> dict[str, float]:
    if not (old and new):
        return {}
    before, now = old["seconds"], new["seconds"]
    names = [n for n in ("interpreter", "numpy", "zlib") if before.get(n) and now.get(n)]
    return {name: now[name] / before[name] for name in names}


def slowdown(old: Pace, new: Pace, weights: Weights) -> float:
    """The logarithm of how much longer such code takes now, by the yardsticks that both have."""
    ratios = _ratios(old, new)
    compiled = ratios.get("numpy") or ratios.get("zlib")
    if not compiled or "interpreter" not in ratios:
        return 0.0
    return math.log(ratios["interpreter"]) * weights[0] + math.log(compiled) * weights[1]


def disagreement(old: Pace, new: Pace) -> str | None:
    """How the yardsticks changed, if that is not as a faster or slower machine would have it."""
    ratios = _ratios(old, new)
    low, high = min(ratios.values(), default=1), max(ratios.values(), default=1)
    if high / low < _MOST_DISAGREEMENT and low > 1 / _MOST_CHANGE and high < _MOST_CHANGE:
        return None
    changes = ", ".join(f"{name} {ratio:.2g}×" for name, ratio in ratios.items())
    return f"the yardsticks take {changes} as long as in the baseline"


def is_crowded(pace: Pace) -> bool:
    if not pace:
        return False
    # Release 1 had a yardstick in torch, whose threads spin while one of them waits for a CPU.
    seconds = pace["seconds"]
    others = max((value or 0 for name, value in seconds.items() if name != "torch"), default=0)
    spun = (seconds.get("torch") or 0) > _SPINNING_TORCH * others
    return spun or (pace.get("crowding") or 0) > _MOST_CROWDING
