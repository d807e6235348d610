"""Benchmarks beside a reference: turn after turn, until their ratio budgets are settled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from ..gate.judge import judge
from ..gate.samples import Samples
from ..instruments.protocol import Setting
from ..instruments.registry import declared_metrics
from ..measuring.compare import as_reference
from ..measuring.driver import Driver, Schedule
from ..measuring.schedules import Plan, interleaved
from ..results.measurement import Benchmark
from ..results.record import Record
from ..results.reference import Reference
from ..results.rules import Rules
from .marker import Marker

REFERENCE = "the reference"
"""The name of one that is no result itself."""
_DOUBLINGS, _LARGE_PEAK = 5, 4 * 2**20
_TO_CONFIRM = 2
"""A busy spell can outlast the first turns, and one false alarm turns a whole run red."""
_LEAST_SECONDS, _ENOUGH_SECONDS = 0.05, 15.0


def for_a_reference(setting: Setting, candidate: Driver) -> Setting:
    """Only what a ratio needs. A large peak needs no passes that tell it to the byte."""
    first = candidate.windows[0].peak_memory if candidate.windows else None
    if first and first > _LARGE_PEAK:
        setting = replace(setting, allocations=False, ops=False)
    return replace(setting, paced=False, profile=0.0, first_call=False, leaks=False)


def references(results: Sequence[Benchmark[Any]]) -> dict[str | None, Reference]:
    """For each result but the first, by its name."""
    first, *others = results
    return {each.name: as_reference(first.name or "", first, each) for each in others}


def is_unsettled(marker: Marker, results: Sequence[Benchmark[Any]], doublings: int) -> bool:
    """Whether the judge asks for more turns, or has found a break that too few turns show."""
    found = references(results)
    judgements = [
        judge(
            Rules(budgets=marker.ratios_of(each.name)),
            Samples(),
            Record("", "", each, metrics=declared_metrics(), reference=found[each.name]),
        )
        for each in results[1:]
    ]
    checks = [check for each in judgements for check in each.record.checks.values()]
    is_broken = any(check.verdict == "regressed" and check.low for check in checks)
    return any(j.wants_turns for j in judgements) or (is_broken and doublings < _TO_CONFIRM)


def more_turns(drivers: Sequence[Driver], plan: Plan) -> Iterator[Schedule]:
    """Each schedule is as long as all before it. A test that sets its `rounds` gets no more."""
    if plan.rounds or plan.hold:
        return
    for doubling in range(_DOUBLINGS):
        spent = sum(done.seconds for d in drivers for _, turn in d.turns for done in turn)
        if spent > _ENOUGH_SECONDS:
            return
        seconds = max(plan.seconds, _LEAST_SECONDS) * 2**doubling
        yield interleaved(drivers, replace(plan, min_time=seconds))
