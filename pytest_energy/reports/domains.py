"""Which of a result's domains add up to its total, and which only overlap with those."""

import math

from ..results.measurement import Measurement


def parts_of_total(figures: Measurement) -> dict[str, float]:
    """Empty where no split is known to add up.

    A results file does not say which domains were counted, so each rule that a total can follow
    is tried against the total itself.
    """
    known = {name: r.joules for name, r in figures.domains.items() if r.joules is not None}
    rules = (("wall",), ("cpu:", "dram:", "gpu"), ("platform", "gpu"), ("cpu", "gpu"), ("",))
    for prefixes in rules:
        parts = {name: joules for name, joules in known.items() if name.startswith(prefixes)}
        if figures.joules and math.isclose(sum(parts.values()), figures.joules, rel_tol=1e-6):
            return parts
    return {}
