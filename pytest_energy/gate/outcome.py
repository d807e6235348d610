"""What a run's verdicts mean as a whole, for the exit code of pytest and of ``compare`` alike."""

from collections.abc import Sequence

from ..results.file import Results
from ..results.record import Record
from ..text.units import counted
from .baseline import NOT_SAVED

NO_GATED_TEST = "nothing was judged, since no gated test ran to its end"
FAILED = "it failed before it could be judged"


def all_unsaved(gated: Sequence[Record]) -> list[str]:
    """A problem for the run, if a baseline that has results has none of these."""
    checks = [c for r in gated for name, c in r.checks.items() if not r.is_budget(name)]
    if not checks or any(check.verdict != "new" or check.note != NOT_SAVED for check in checks):
        return []
    if all(record.rules and record.rules.accepted for record in gated):
        return []
    return [
        "nothing was judged, since none of these tests is in the baseline. If they were renamed, "
        "save it again with --energy-save"
    ]


def run_failure(results: Results) -> str | None:
    """Why the run must exit with 1, if it must."""
    failing = [record for record in results.records if record.gated and record.fails]
    regressed = sum(record.verdict == "regressed" for record in failing)
    counts = (
        (regressed, "result", "regressed"),
        (len(failing) - regressed, "result", "could not be compared"),
        (len(results.missing), "gated test", "gave no result"),
    )
    reasons = [f"{counted(count, noun)} {what}" for count, noun, what in counts if count]
    return "; ".join([*reasons, *results.problems]) or None
