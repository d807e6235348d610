"""``--energy-against`` from start to end: prepare the ref, choose whose tests to run, compare."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..results.checks import Check
from ..workers.invocation import Invocation
from ..workers.messages import GatedTest
from ..workers.process import Worker
from ..workers.scratch import Scratch
from .comparison import RefComparison
from .overlay import lay_over
from .prepare import caveats, prepare
from .progress import Apart, Finding, Progress
from .ref import Ref


@dataclass(frozen=True)
class Request:
    ref: Ref
    tolerance: float
    min_time: float
    budget_seconds: float
    current_tests: bool
    """Whether today's test files run on the ref even where it has its own."""
    build: str | None
    install: bool
    profile: bool
    """Whether to profile today's side of the tests that did not regress too."""


@dataclass
class Outcome:
    """The keys are the tests' ids."""

    findings: dict[str, Finding] = field(default_factory=dict)
    efforts: dict[str, tuple[int, float]] = field(default_factory=dict)
    """Pairs of processes, and seconds."""
    notes: list[str] = field(default_factory=list)


def compare_with_ref(
    request: Request,
    invocation: Invocation,
    tests: Mapping[str, GatedTest] | None,
    say: Callable[[str], None],
) -> Outcome:
    """Without `tests`, as under xdist, a worker collects them."""
    with Scratch() as scratch:
        code = prepare(
            request.ref, invocation.rootdir, scratch, request.build, request.install, say
        )
        if tests is None:
            with Worker(invocation, code.new, scratch) as worker:
                tests = worker.collected().tests
        comparison = RefComparison(
            invocation, code, scratch, request.budget_seconds, len(tests), say
        )
        on_ref = [key for key, test in tests.items() if code.old.moved(Path(test.file)).exists()]
        own = begin(request, tests, [] if request.current_tests else on_ref)
        lacking = comparison.run(own) | (tests.keys() - own.keys())
        comparison.explain(own, request.profile)
        lacking |= {key for key, each in own.items() if each.only_today}
        todays = begin(request, tests, lacking)
        if todays:
            files = {Path(each.test.file) for each in todays.values()}
            mixed = lay_over(code.layout, files, invocation.inifile)
            for key, each in todays.items():
                each.settled = set(own[key].evidence) if key in own else set()
                if Path(each.test.file) in mixed:
                    note = (
                        f"not on {code.ref}, and its file is not named as one that holds only tests"
                    )
                    each.give_up(Check("new", note=note))
            comparison.run(todays)
            comparison.explain(todays, request.profile)
        summary = code.summary(*comparison.loaded)
        outcome = Outcome(notes=[*caveats(code), *filter(None, [summary])])
    for key, test in tests.items():
        stages = [stage[key] for stage in (own, todays) if key in stage]
        outcome.findings[test.id] = _finding(request, own.get(key), todays.get(key))
        outcome.efforts[test.id] = sum(s.pairs for s in stages), sum(s.seconds for s in stages)
    return outcome


def begin(
    request: Request, tests: Mapping[str, GatedTest], keys: Collection[str]
) -> dict[str, Progress]:
    return {
        key: Progress(test, request.tolerance, request.min_time, apart=Apart(test.exclusive))
        for key, test in tests.items()
        if key in keys
    }


def _finding(request: Request, own: Progress | None, todays: Progress | None) -> Finding:
    """From the ref's own version of a test, and from today's for what that lacks."""
    first, ref = own.conclude() if own else Finding(), request.ref.label
    if todays is None:
        return first
    second = todays.conclude()
    for checks in second.checks.values():
        if not request.current_tests:
            checks["joules"] = checks["joules"].noting(
                f"{ref} lacks it, so today's test ran on both"
            )
    for name in todays.only_today:
        second.checks[name] = {"joules": Check("new", note=f"not on {ref}")}
    both = second.checks | first.checks, second.figures | first.figures
    return Finding(*both, second.otherwise, first.source_changed, second.blame | first.blame)
