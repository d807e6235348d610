"""Fixed limits on a result."""

from collections.abc import Mapping

from ..results.checks import BUDGETS, Check
from ..results.record import Record
from .counts import NOTHING_COUNTED, is_empty


def check_budgets(record: Record, budgets: Mapping[str, float]) -> dict[str, Check]:
    checks = {}
    for name, limit in budgets.items():
        metric = BUDGETS[name]
        value = record.value(metric)
        if value is None:
            if metric != "peak_gpu_memory":  # no figure there means that no GPU is in use
                checks[name] = Check("inconclusive", limit, note="there is no figure to check")
            continue
        doubt = (record.figures.uncertainty or 0) if metric == "joules" else 0
        if metric == "macs" and is_empty(record.counts):
            checks[name] = Check("inconclusive", limit, note=NOTHING_COUNTED)
        elif value <= limit:
            checks[name] = Check("pass", limit, value)
        elif value - doubt <= limit:
            checks[name] = Check(
                "inconclusive", limit, value, note="that is within the uncertainty"
            )
        else:
            checks[name] = Check("regressed", limit, value)
    return checks
