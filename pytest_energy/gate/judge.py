"""The one way from samples to verdicts. pytest, `compare`, `bisect` and the action all take it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..results.checks import Check, Obstacle
from ..results.metrics import Metric
from ..results.record import Record
from ..results.rules import Rules
from .answer import Answer, rules_out_gross_growth
from .budgets import judge_budget
from .incidental import only_what_is_felt
from .ratios import judge_share
from .samples import Samples
from .side_by_side import from_pairs
from .stored import from_stored
from .wall_time import cross_check

_RUNS_TO_OUTRANK_PAIRS = 3
_OUTSIDE = (
    "the baseline's commit is as slow today, so the cause lies outside the repository; if that is "
    "meant, save again"
)
_UNCERTAIN = Obstacle(
    "it is over its budget, but by less than its uncertainty", "raise --energy-min-time"
)


@dataclass(frozen=True)
class Judgement:
    """A result with its checks, and which further samples could change them."""

    record: Record
    wants_pairs: frozenset[str]
    """The metrics that pairs of processes have yet to settle."""
    wants_run: bool
    """Whether another run of today's code could clear or confirm a stored figure's suspicion."""
    wants_turns: bool
    """Whether more turns beside its reference could settle a ratio budget."""

    @property
    def is_suspect(self) -> bool:
        """Whether a metric that is not settled has grown by more than is allowed, if not surely."""
        checks = (self.record.checks[name] for name in self.wants_pairs)
        return any((check.ratio or 0) > 1 + (check.tolerance or 0) for check in checks)


def judge(rules: Rules, samples: Samples, new: Record) -> Judgement:
    """Hold today's result to its rules. The checks stand as they are if no more samples come."""
    answers: dict[str, Answer] = {}
    wants_run = False
    for name, metric in new.metrics.items():
        taken = metric.required or new.value(name) is not None or name in new.figures.unseen
        if not taken or (metric.of_first_call and not rules.first_call):
            continue
        paired, stored = from_pairs(metric, samples, rules.tolerance), None
        if name in samples.stored:
            runs = samples.runs or [new]
            stored = from_stored(metric, samples.stored[name], runs, rules.tolerance)
        if answer := _best(metric, samples, paired, stored):
            answers[name] = answer
        wants_run |= _is_suspect(stored, None if samples.obstacles else paired)
    answers |= cross_check(answers, new)
    answers |= only_what_is_felt(answers, samples, new)
    record = _with_judged_figures(new, {name: each.check for name, each in answers.items()})
    for name, limit in rules.budgets.items():
        metric = record.metric_of(name)
        if record.is_ratio_budget(name):
            answers[name] = judge_share(metric, limit, record)
        else:
            answers[name] = Answer(judge_budget(metric, limit, record), True, _UNCERTAIN)
    has_regressed = any(each.check.verdict == "regressed" for each in answers.values())
    # Where the test fails anyway, noise in its other figures is no further reason.
    forgives_noise = has_regressed or bool(samples.incidental)
    checks = {
        name: _concluded(record, name, answer, rules, forgives_noise)
        for name, answer in answers.items()
    }
    record = replace(record, checks=checks, rules=rules)
    wants_turns = any(not answers[name].is_firm for name in rules.budgets)
    return Judgement(record, _unsettled(record, answers), wants_run, wants_turns)


def _best(
    metric: Metric, samples: Samples, paired: Answer | None, stored: Answer | None
) -> Answer | None:
    """Pairs outrank a stored figure, unless that is firm or gross: they share one environment."""
    if stored and stored.is_firm:
        return stored
    if paired and not samples.obstacles:
        if stored and stored.gross_in_runs >= _RUNS_TO_OUTRANK_PAIRS and _is_clear(paired):
            return stored._replace(check=stored.check.noting(_OUTSIDE), is_firm=True)
        note = samples.note if metric.required and not paired.check.note else paired.check.note
        return paired._replace(check=replace(paired.check, note=note))
    if stored:
        return _without_pairs(stored, samples.stored[metric.name], samples.obstacles)
    if paired and paired.check.verdict == "regressed":
        return paired._replace(check=paired.check.noting(str(samples.obstacles[0])))
    if samples.unsaved and metric.comparable == "anywhere":
        return Answer(Check("new", note=samples.unsaved), True)
    if samples.lacking:
        return Answer(Check("new", note=samples.lacking), False) if metric.required else None
    if samples.obstacles and (paired or metric.required):
        answer = paired or Answer(Check("inconclusive"), True)
        return Answer(answer.check.hindered_by(samples.obstacles[0]), answer.is_firm)
    return None


def _without_pairs(stored: Answer, old: Record | Obstacle, obstacles: list[Obstacle]) -> Answer:
    """Pairs would have made up for an unlike or noisy figure, so their remedy is the one."""

    def combined(own: Obstacle) -> Obstacle:
        why = obstacles[0] if obstacles else own
        return own if why == own else Obstacle(f"{own.cause}, and {why.cause}", why.remedy)

    if isinstance(old, Obstacle):
        return stored._replace(check=stored.check.hindered_by(combined(old)))
    return stored._replace(if_too_wide=stored.if_too_wide and combined(stored.if_too_wide))


def _is_suspect(stored: Answer | None, paired: Answer | None) -> bool:
    if stored is None or stored.is_firm or not stored.check.judged:
        return False
    if paired is None:
        return stored.check.verdict in ("regressed", "inconclusive")
    return 0 < stored.gross_in_runs < _RUNS_TO_OUTRANK_PAIRS and _is_clear(paired)


def _is_clear(paired: Answer) -> bool:
    return paired.is_firm and paired.check.verdict in ("pass", "improved")


def _with_judged_figures(new: Record, checks: Mapping[str, Check]) -> Record:
    """One figure for each metric, though several processes had one."""
    figures = new.figures
    for name, check in checks.items():
        if new.metrics[name].noise != "paired" and check.new not in (None, new.value(name)):
            figures = figures.with_figure(name, check.new)
    return replace(new, figures=figures)


def _concluded(
    record: Record, name: str, answer: Answer, rules: Rules, forgives_noise: bool
) -> Check:
    """The check as it is shown, and whether it fails the test."""
    check, is_budget = answer.check, record.is_budget(name)
    # A ratio is what was judged of a noisy figure, so the old one is derived from it.
    is_ratio = not is_budget and record.metric_of(name).noise == "paired"
    if is_ratio and check.ratio and (now := record.value(name)):
        check = replace(check, old=now / check.ratio, new=now)
    is_open = check.verdict == "inconclusive" and not check.remedy
    if is_open and not rules_out_gross_growth(check) and not forgives_noise:
        assert answer.if_too_wide
        check = check.hindered_by(answer.if_too_wide)
    blocks = bool(check.remedy) or (rules.strict and check.verdict in ("new", "inconclusive"))
    # A budget is a limit and no comparison, so a broken one cannot be accepted.
    if rules.accepted and (blocks or (check.verdict == "regressed" and not is_budget)):
        return replace(check, verdict="accepted")
    return replace(check, blocks=blocks)


def _unsettled(record: Record, answers: Mapping[str, Answer]) -> frozenset[str]:
    """Once the main figure has regressed, a close call in another noisy one is not worth time."""
    metrics = {name: record.metrics[name] for name in answers if name in record.metrics}
    is_lost = any(
        metric.required and answers[name].is_firm and answers[name].check.verdict == "regressed"
        for name, metric in metrics.items()
    )
    return frozenset(
        name
        for name, metric in metrics.items()
        if not answers[name].is_firm and not (is_lost and metric.noise == "paired")
    )
