"""Checks in words. A test's failure and every report use the same ones."""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from ..results.blame import Blame
from ..results.checks import Check
from ..results.metrics import JOULES, Metric
from ..results.record import Record
from ..text.console import for_console
from ..text.tables import printable
from ..text.units import format_changes, three_digits

_GROWN = ("regressed", "accepted")
_ALIKE = 1.5
"""Two metrics grew alike if neither's logarithm grew by this many times the other's."""
_ACCEPT_HINT = "Or let a test through by naming it in --energy-accept."
_STRICT_HINT = "This fails under --energy-strict."
_WARM_UP_HINT = (
    "Later calls are no worse. If the first is mere warm-up, say so with first_call=False on the "
    "marker."
)


@dataclass(frozen=True)
class Statement:
    """One thing that happened to a result: a plain `sentence`, and the `details` behind it."""

    sentence: str
    details: Sequence[str] = ()
    blame: Sequence[tuple[str, str]] = ()
    """Each place in the code, and how its cost grew."""

    @property
    def lines(self) -> list[str]:
        return [self.sentence, *self.details, *(f"  {at}: {growth}" for at, growth in self.blame)]


@dataclass(frozen=True)
class Cause:
    """One reason why results could not be compared, with all the `records` that it concerns."""

    sentence: str
    details: Sequence[str]
    records: Sequence[Record]
    """Those that it fails come first."""
    fails: bool


def was_compared(check: Check) -> bool:
    return not (check.remedy or check.verdict == "new") and (
        check.judged or check.verdict not in ("inconclusive", "accepted")
    )


def change_and_interval(check: Check) -> tuple[str, str]:
    """Such as ``+10.0%`` and ``+8.1% to +12.3%``, in one notation. Empty where there is none."""
    if check.ratio is None:
        return "", ""
    if check.low is None or check.high is None:
        return format_changes([check.ratio])[0], ""
    change, low, high = format_changes([check.ratio, check.low, check.high])
    return change, f"{low} to {high}"


def change_of(check: Check, metric: Metric) -> str:
    """A count can grow by less than the digits shown, and then only the difference tells."""
    if check.old is not None and check.new is not None and metric.noise == "exact":
        difference = check.new - check.old
        if difference and metric.format(check.old) == metric.format(check.new):
            return ("+" if difference > 0 else "-") + metric.format(abs(difference))
    return change_and_interval(check)[0]


def _from_to(check: Check, metric: Metric) -> str:
    text = f"from {metric.format(check.old)} to {metric.format(check.new)}"
    return f"{text} ({change})" if (change := change_of(check, metric)) else text


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _listed(words: Sequence[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def _not_compared(check: Check) -> str:
    return f"Not compared: {(check.note or 'there is no figure to compare with').rstrip('.')}."


def describe(check: Check, metric: Metric) -> str:
    """What a metric did, without a full stop: ``Energy grew from 1.00 J to 1.10 J (+10.0%)``."""
    label = _capital(metric.label)
    if check.old is None or check.new is None:
        return f"{label} is {check.verdict}" if check.verdict != "regressed" else f"{label} grew"
    if check.verdict in _GROWN and not check.remedy:
        if check.new > check.old:
            return f"{label} grew {_from_to(check, metric)}"
        return f"{label} regressed, {_from_to(check, metric)}"
    if check.is_noise(metric):
        old, new = metric.format(check.old), metric.format(check.new)
        return f"{label} of {new} is within the noise of {old}"
    return f"{label} {'fell' if check.verdict == 'improved' else 'went'} {_from_to(check, metric)}"


def _share(record: Record, name: str) -> str:
    """Such as ``Energy is 0.81× that of stdlib, over its budget of 0.6× (max_ratio)``."""
    check, metric = record.checks[name], record.metric_of(name)
    assert record.reference
    assert record.rules
    ratio, is_over = record.ratio_in(name), (check.new or 0) > (check.old or 0)
    amount = f"{metric.format(check.new)}, beside none for"
    if ratio is not None:
        amount = f"{three_digits(ratio)}× that of"
    side = "within" if not is_over else "within the noise of" if check.verdict == "pass" else "over"
    return (
        f"{_capital(metric.label)} is {amount} {record.reference.name}, {side} its budget of "
        f"{record.rules.budgets[name]:g}× ({name})"
    )


def _figures(record: Record, name: str) -> str:
    check, metric = record.checks[name], record.metric_of(name)
    if not record.is_budget(name) or check.old is None or check.new is None:
        return describe(check, metric)
    if record.is_ratio_budget(name):
        return _share(record, name)
    at_least = "at least " if metric.name in record.figures.unseen else ""
    return (
        f"{_capital(metric.label)} of {at_least}{metric.format(check.new)} is "
        f"{'over' if check.new > check.old else 'within'} its budget of "
        f"{metric.format(check.old)} ({name})"
    )


def _evidence(record: Record, name: str) -> list[str]:
    """The interval, the tolerance and the provenance on one line, if there is any of them."""
    check, metric = record.checks[name], record.metric_of(name)
    parts = []
    if record.is_ratio_budget(name) and record.rules and check.old is not None:
        limit = record.rules.budgets[name]
        parts.append(f"{metric.format(check.new)} beside {metric.format(check.old / limit)}")
        if check.low is not None and check.high is not None:
            low, high = (three_digits(limit * end) for end in (check.low, check.high))
            parts.append(f"interval {low}× to {high}×")
    if not record.is_budget(name) and not check.is_noise(metric):
        if interval := change_and_interval(check)[1]:
            parts.append(f"interval {interval}")
        if check.tolerance is not None:
            parts.append(f"tolerance {check.tolerance * 100:g}%")
    if metric.unit == JOULES.unit:
        parts.append(record.figures.provenance)
    return [f"{_capital('; '.join(parts))}."] if parts else []


def _growth(row: Blame, metric: Metric) -> str:
    new = metric.format(row.new)
    text = f"{new}, from too little to tell"
    if row.old is not None:
        text = f"{metric.format(row.old)} -> {new}"
    return f"{text}, mostly in {row.inside}" if row.inside else text


def _accepted_by(records: Iterable[Record]) -> list[str]:
    found = dict.fromkeys(r.rules.accepted for r in records if r.rules and r.rules.accepted)
    return [f"Accepted by {_listed(list(found))}."] if found else []


def of_change(record: Record, names: Sequence[str]) -> Statement:
    """The figures of the first check, and of the others, which only moved along with it."""
    name, *others = names
    check, sentence = record.checks[name], _figures(record, name)
    blamed = next((n for n in names if any(row.metric == n for row in record.blame)), None)
    blame = [
        (row.place, _growth(row, record.metric_of(row.metric)))
        for row in record.blame
        if row.metric == blamed
    ]
    details = _evidence(record, name)
    for other in others:
        told = describe(record.checks[other], record.metric_of(other))
        if check.verdict in _GROWN:
            metric = record.metric_of(other)
            told = (
                f"{_capital(metric.label)} grew with it, {_from_to(record.checks[other], metric)}"
            )
        details.append(f"{told}.")
    notes = dict.fromkeys(c.note for n in names if was_compared(c := record.checks[n]))
    details += [f"Note: {note}" for note in notes if note]
    if check.verdict == "accepted":
        details += _accepted_by([record])
    if check.blocks and check.verdict != "regressed" and was_compared(check):
        details.append(f"That is inconclusive. {_STRICT_HINT}")
    return Statement(f"{sentence}, in {blame[0][0]}." if blame else f"{sentence}.", details, blame)


def _ways_out(checks: Sequence[Check]) -> list[str]:
    """For checks that share a cause and a remedy."""
    remedy = checks[0].remedy
    lines = [f"Remedy: {remedy}"] if remedy else []
    if any(check.fails for check in checks):
        lines.append(_ACCEPT_HINT if remedy else _STRICT_HINT)
    return lines


def _of_cause(record: Record, names: Sequence[str]) -> Statement:
    checks = [record.checks[name] for name in names]
    details = _ways_out(checks)
    if any(check.verdict == "accepted" for check in checks):
        details += _accepted_by([record])
    for name, check in zip(names, checks, strict=True):
        # Where a cause hits every check, the energy and the time say enough.
        if check.judged and (len(names) < 3 or record.metric_of(name).noise == "paired"):
            details.append(" ".join([f"{_figures(record, name)}.", *_evidence(record, name)]))
    if len(names) < len(record.checks) and not any(check.judged for check in checks):
        labels = [
            name if record.is_budget(name) else record.metric_of(name).label for name in names
        ]
        details.append(f"This concerns {_listed(labels)}.")
    return Statement(_not_compared(checks[0]), details)


def _goes_with(record: Record, name: str, lead: str) -> bool:
    """Whether it is the same problem again, as when more work takes more energy and more time."""
    check, other = record.checks[name], record.checks[lead]
    metric, leading = record.metric_of(name), record.metric_of(lead)
    if (check.verdict, check.fails) != (other.verdict, other.fails):
        return False
    if record.is_budget(name) or record.is_budget(lead):
        return False
    is_paired = metric.noise == leading.noise == "paired"
    if check.verdict not in _GROWN:
        return is_paired
    less, more = sorted([check.ratio or 0, other.ratio or 0])
    if metric.of_first_call:
        return less > 1 and name.partition(".")[2] == lead
    return is_paired and less > 1 and math.log(more) < _ALIKE * math.log(less)


def problems_of(record: Record, names: Iterable[str]) -> list[list[str]]:
    """The checks, with those of one problem together, and the gravest problem first."""
    groups: list[list[str]] = []
    for name in sorted(names, key=lambda n: (n != JOULES.name, record.metric_of(n).of_first_call)):
        if group := next((each for each in groups if _goes_with(record, name, each[0])), None):
            group.append(name)
        else:
            groups.append([name])

    def rank(group: list[str]) -> tuple[bool, bool, bool, bool, float]:
        check, metric = record.checks[group[0]], record.metric_of(group[0])
        # Memory can grow a hundredfold from next to nothing, so its ratio is no rival to energy's.
        return (
            check.verdict != "regressed",
            record.is_budget(group[0]),
            metric.of_first_call,
            metric.noise != "paired",
            -(check.ratio or math.inf) if metric.noise == "paired" else 0,
        )

    return sorted(groups, key=rank)


def changes(record: Record, wanted: Callable[[Check], bool]) -> list[Statement]:
    """What the wanted checks found, as far as they were compared. The gravest comes first."""
    names = [n for n, check in record.checks.items() if wanted(check) and was_compared(check)]
    return [of_change(record, group) for group in problems_of(record, names)]


def explain(record: Record, check_name: str) -> str:
    """One check on one line: its sentence and its details."""
    compared = was_compared(record.checks[check_name])
    found = (of_change if compared else _of_cause)(record, [check_name])
    return " ".join([found.sentence, *found.details])


def _failures(record: Record) -> list[Statement]:
    """Why a result fails its test, the gravest reason first."""
    causes: dict[tuple[str | None, str | None], list[str]] = {}
    for name, check in record.checks.items():
        if check.fails and not was_compared(check):
            causes.setdefault((check.note, check.remedy), []).append(name)
    told = {f"Note: {cause}: {remedy}" for cause, remedy in causes}
    found = [
        replace(each, details=[line for line in each.details if line not in told])
        for each in changes(record, lambda check: check.fails)
    ]
    return found + [_of_cause(record, names) for names in causes.values()]


def hints(record: Record) -> list[str]:
    """What else helps to understand a failure."""
    failing = [name for name, check in record.checks.items() if check.fails]
    lines = ["The test's own source changed too."] if record.source_changed else []
    if failing and all(
        record.metric_of(name).of_first_call and was_compared(record.checks[name])
        for name in failing
    ):
        lines.append(_WARM_UP_HINT)
    return lines


def failure_lines(record: Record) -> list[str]:
    """Why a result fails its test, ready for the console. Empty if it does not."""
    if not record.fails:
        return []
    lines = [line for found in _failures(record) for line in found.lines] + hints(record)
    lines += [f"Warning: {warning}" for warning in record.figures.warnings]
    if record.figures.name:
        lines[0] = f"{record.figures.name}: {lines[0]}"
    # During a test, pytest has taken over standard output.
    return [for_console(printable(line), sys.__stdout__) for line in lines]


def shared_causes(records: Iterable[Record]) -> list[Cause]:
    """Each reason for not comparing, once. Those that fail most results come first."""
    found: dict[tuple[str | None, str | None], list[tuple[Record, str]]] = {}
    for record in records:
        for name, check in record.checks.items():
            if not was_compared(check):
                found.setdefault((check.note, check.remedy), []).append((record, name))
    causes = []
    for hits in found.values():
        hits.sort(key=lambda hit: not hit[0].checks[hit[1]].fails)
        checks = [record.checks[name] for record, name in hits]
        concerned = list({id(record): record for record, _ in hits}.values())
        accepted = _accepted_by(r for r, name in hits if r.checks[name].verdict == "accepted")
        said = Statement(_not_compared(checks[0]), _ways_out(checks) + accepted)
        if len(concerned) == 1:
            said = _of_cause(concerned[0], [name for _, name in hits])
        causes.append(Cause(said.sentence, said.details, concerned, checks[0].fails))
    return sorted(causes, key=lambda cause: (not cause.fails, -len(cause.records)))
