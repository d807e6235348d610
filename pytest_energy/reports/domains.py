"""Which of a result's domains add up to its total, and which only overlap with those."""

import math

from ..results.measurement import Measurement
from ..sources.kinds import kind_of, outermost


def parts_of_total(figures: Measurement) -> dict[str, float]:
    """Empty where no split is known to add up.

    A results file does not say which domains were counted, so each rule that a total can follow
    is tried against the total itself.
    """
    known = {name: r.joules for name, r in figures.domains.items() if r.joules is not None}
    shown_only = ("core", "uncore", "platform")
    # A sensor's processor has a number, and the estimate's has none.
    measured = [n for n in known if n != "cpu" or figures.provenance == "mixed"]
    choices = (
        outermost(name for name in measured if kind_of(name) not in shown_only),
        outermost(name for name in measured if kind_of(name) not in ("core", "uncore", "dram")),
        list(known),
    )
    for names in choices:
        parts = {name: known[name] for name in names}
        if figures.joules and math.isclose(sum(parts.values()), figures.joules, rel_tol=1e-6):
            return parts
    return {}
