"""What a run says of the change itself: the tests that it reaches, and what nobody measured."""

from collections import Counter

from ..results.file import Results
from ..text.units import counted

_NAMED_FUNCTIONS, _NAMED_REASONS = 10, 3


def describe_reach(results: Results) -> list[str]:
    """Nothing, unless the run was against a git ref."""
    if results.changed is None:
        return []
    return [*_of_tests(results), *_of_functions(results)]


def _of_tests(results: Results) -> list[str]:
    tests = {record.id: record for record in results.records if record.is_of_a_gated_test}.values()
    reasons = Counter(record.reached for record in tests if record.reached)
    line = f"the change reaches {reasons.total():,} of {counted(len(tests), 'test')}"
    if quick := sum(record.quick_look for record in tests):
        line += f"; {quick:,} had only a quick look"
    lines = [f"{counted(n, 'test')}: {why}" for why, n in reasons.most_common(_NAMED_REASONS)]
    return [line, *lines] if tests else []


def _of_functions(results: Results) -> list[str]:
    if not (changed := results.changed):
        return ["no function of the project changed"]
    left: dict[str | None, list[str]] = {}
    for row in changed:
        if not row.measured:
            left.setdefault(row.why_not, []).append(f"{row.function} ({row.file}:{row.line})")
    line = f"{counted(len(changed), 'function')} changed, "
    line += f"{sum(row.measured for row in changed):,} measured"
    line += " in this shard" if results.shard else ""
    line += f"; not measured: {_some(left.pop(None))}" if None in left else ""
    return [line, *(f"not measured, since {why}: {_some(names)}" for why, names in left.items())]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMED_FUNCTIONS:,} more" if names[_NAMED_FUNCTIONS:] else ""
    return ", ".join(names[:_NAMED_FUNCTIONS]) + more
