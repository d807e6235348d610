"""Operation counts: figures that no machine and no noise can change. They need torch."""

from ..errors import needs_extra

with needs_extra("tensor"):
    from ..instruments.ops.counter import count_ops
    from ..instruments.ops.tally import PAPER_WEIGHTS, Cost, Counts, Tally
    from .growth import Growth, fit_growth
    from .weights import Weights, measure_weights

__all__ = [
    "PAPER_WEIGHTS",
    "Cost",
    "Counts",
    "Growth",
    "Tally",
    "Weights",
    "count_ops",
    "fit_growth",
    "measure_weights",
]
