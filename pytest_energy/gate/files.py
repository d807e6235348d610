"""Two saved runs, one judged against the other."""

from dataclasses import replace

from ..results.file import Results
from ..results.rules import Rules
from .accept import Patterns, accepted_by, unmatched
from .baseline import Baseline, whole_results
from .judge import judge
from .outcome import FAILED, NO_GATED_TEST, all_unsaved


def judge_run(
    old: Results, new: Results, tolerance: float | None, accepted: Patterns, strict: bool
) -> Results:
    """Each result is held to the rules that it was saved with, and then to these."""
    baseline, records = Baseline(old), []
    for record in whole_results(new):
        rules = record.rules or Rules()
        rules = replace(
            rules,
            tolerance=rules.tolerance if rules.tolerance_is_own or tolerance is None else tolerance,
            accepted=accepted_by(accepted, record.id, record.label) or rules.accepted,
            strict=strict or rules.strict,
        )
        samples = baseline.samples_for(record, new.machines.get(record.machine, {}))
        # These were about a git ref, not about `old`.
        record = replace(record, source_changed=False, blame=(), reached=None, quick_look=False)
        records.append(judge(rules, samples, record).record)
    judged = {record.key for record in records}
    missing = {
        r.id: FAILED for r in new.records if r.is_of_a_gated_test and r.key not in judged
    } | {**new.missing}
    problems = [*new.problems, *all_unsaved(records)] if records or missing else [NO_GATED_TEST]
    return Results(
        new.machines,
        (*records, *(replace(record, checks={}) for record in new.records if not record.gated)),
        tuple(unmatched(accepted, [name for r in records for name in (r.id, r.label)])),
        session=new.session,
        missing=missing,
        problems=tuple(dict.fromkeys(problems)),
    )
