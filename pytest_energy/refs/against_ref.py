"""Tests beside a git ref: prepare it, choose whose version of each test to run, and run pairs."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..gate.finding import UNSTABLE_ID
from ..gate.samples import Samples
from ..probes.identity import Tests
from ..results.checks import Obstacle
from ..results.metrics import LEAKED
from .additions import Additions, defined_in
from .comparison import RefComparison
from .job import Job
from .loaded import LoadedCode
from .overlay import lay_over
from .prepare import caveats
from .progress import QUICK_LOOKS, Apart, FirstSamples, Progress

_MIXED_FILE = "move the test to a file named test_*.py"
_IMPORT_LATE = "import what is new inside the tests that use it"


def begin(
    job: Job, keys: Collection[str], first_samples: FirstSamples = lambda *_: Samples()
) -> dict[str, Progress]:
    """Results that have had their pairs get no more."""
    return {
        key: Progress(
            test,
            finding := job.finding(key),
            job.options.benchmark_seconds,
            first_samples,
            {name for name, samples in finding.samples.items() if samples.pairs},
            apart=Apart(test.exclusive),
            quick_looks=QUICK_LOOKS if _needs_only_a_look(job, key) else 0,
        )
        for key, test in job.tests.items()
        if key in keys
    }


def _needs_only_a_look(job: Job, key: str) -> bool:
    """A small leak takes many calls to show, and its budget must be checked all the same."""
    is_unreached = job.follows_the_change and not job.finding(key).reached
    return is_unreached and LEAKED.budget not in job.tests[key].rules.budgets


def compare_with_ref(
    job: Job,
    code: LoadedCode,
    keys: Collection[str],
    first_samples: FirstSamples = lambda *_: Samples(),
) -> None:
    """The ref runs its own version of a test. Where it has none, today's runs on both sides."""
    comparison = RefComparison(job, code)
    on_ref = _defined_on_the_ref(code, {key: job.tests[key] for key in keys})
    present = {key for key in keys if code.old.moved(Path(job.tests[key].file)).exists()}
    own = begin(job, () if job.options.current_tests else present, first_samples)
    comparison.run(own)
    comparison.explain(own)
    # A case that the ref's test does not list is new, though its function is not.
    on_ref -= {key for key, each in own.items() if not each.problem}
    unfinished = {key for key, each in own.items() if each.only_today or not each.is_collected}
    if todays := begin(job, unfinished | (set(keys) - own.keys()), first_samples):
        _run_todays_tests(job, code, comparison, todays, on_ref)
    job.notes += filter(None, [*caveats(code), code.summary(*comparison.loaded)])
    for key in keys:
        job.finding(key).is_whole = True


def _run_todays_tests(
    job: Job,
    code: LoadedCode,
    comparison: RefComparison,
    todays: dict[str, Progress],
    on_ref: Collection[str],
) -> None:
    """`on_ref` has the tests that the ref has too, which cannot count as new."""
    files = {Path(each.test.file) for each in todays.values()}
    mixed = lay_over(code.layout, files, job.invocation.inifile)
    for each in todays.values():
        if Path(each.test.file) in mixed:
            cause = f"{code.ref} lacks it, and its file may hold more than tests"
            each.give_up(Obstacle(cause, _MIXED_FILE))
    comparison.run(todays)
    comparison.explain(todays)
    additions = Additions(code.layout)
    for key, each in todays.items():
        finding = each.finding
        for name in each.wanted if not job.options.current_tests else ():
            finding.samples[name].note = f"{code.ref} lacks it, so today's test ran on both"
        for name in each.only_today - finding.samples.keys():
            finding.samples[name] = Samples(lacking=f"it is not measured on {code.ref}")
        if key in on_ref or finding.obstacle == UNSTABLE_ID:
            continue
        if each.problem:
            needed = additions.needed_by(each.test, each.problem.missing, each.is_collected)
            finding.lacking = needed and f"{code.ref} lacks {needed}"
            if not needed and additions.needed_by(each.test, each.problem.missing, True):
                each.give_up(replace(finding.obstacle, remedy=_IMPORT_LATE))
        elif not each.is_collected:
            known = [
                test.id
                for other, test in job.tests.items()
                if test.function == each.test.function
                and (other not in todays or todays[other].is_collected)
            ]
            if additions.explain(each.test, known):
                finding.lacking = f"{code.ref} has no such case"


def _defined_on_the_ref(code: LoadedCode, tests: Tests) -> set[str]:
    names_in = cache(lambda file: defined_in(code.old.moved(Path(file))))
    return {key for key, test in tests.items() if test.names in names_in(test.file)}
