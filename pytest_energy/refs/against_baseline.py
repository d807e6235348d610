"""Tests against a stored baseline. What its figures cannot decide, its commit does, in pairs."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cache
from pathlib import Path

from ..errors import EnergyError
from ..gate.baseline import Baseline
from ..gate.finding import UNSTABLE_ID
from ..gate.judge import Judgement, judge
from ..gate.samples import Samples
from ..probes.identity import GatedTest, shuffled_functions
from ..results.checks import Obstacle
from ..results.record import Record
from ..runtime.system import time
from ..text.units import counted
from ..workers.messages import Done, RunTest
from ..workers.side import Side
from .additions import defined_in
from .against_ref import compare_with_ref
from .comparison import QUIET_SECONDS, give_up_on_today, time_left
from .history import saved_ref
from .job import Job
from .ref import Ref

_MOST_CONFIRMATIONS = 4


def compare_with_baseline(job: Job, baseline: Baseline, path: Path, machine_key: str) -> None:
    """No process of pytest's own has a fixture yet, so none can clash with a worker's."""
    keys = set(job.tests)
    if baseline.has_machine(machine_key):
        keys = _measure_alone(job, baseline, keys)
    undecided = {key for key in keys if _wants_pairs(job, key)}
    for key in job.tests.keys() - undecided:
        job.finding(key).is_whole = True
    is_renamed = _renaming(baseline, job.invocation.rootdir)
    for number, (ref, of_ref) in enumerate(_by_ref(job, baseline, path, machine_key, undecided)):
        if isinstance(ref, Ref):
            job.say(f"running {ref.name} beside {counted(len(of_ref), 'test')}")
            try:
                compare_with_ref(
                    job, job.prepare(ref, f"ref{number}"), of_ref, baseline.samples_for
                )
                for finding in map(job.finding, of_ref):
                    finding.may_be_new = bool(finding.lacking)
                continue
            except EnergyError as error:  # the stored figures may do all the same
                ref = Obstacle(f"its commit cannot be run ({error})", "use --energy-against")
        for key in of_ref:
            finding = job.finding(key)
            finding.may_be_new = finding.obstacle != UNSTABLE_ID and not is_renamed(job.tests[key])
            finding.obstacle = UNSTABLE_ID if finding.obstacle == UNSTABLE_ID else ref
            for samples in finding.samples.values():
                samples.obstacles = [ref]
    for _ in range(_MOST_CONFIRMATIONS):
        keys = {key for key in keys if any(each.wants_run for each in _judgements(job, key))}
        keys = _measure_alone(job, baseline, keys)
    for key in job.tests:
        job.finding(key).is_whole = True


def _renaming(baseline: Baseline, rootdir: Path) -> Callable[[GatedTest], bool]:
    """Tells whether a saved test has gone from a test's file, or one of its name from another."""
    names_in = cache(lambda file: defined_in(rootdir / file))
    gone = {
        (file, names)
        for function in baseline.functions
        for file, *parts in [function.split("::")]
        if (names := tuple(parts)) and names not in names_in(file)
    }
    return lambda test: any(
        file == test.id.partition("::")[0] or names == test.names for file, names in gone
    )


def _judgements(job: Job, key: str) -> list[Judgement]:
    finding, rules = job.finding(key), job.tests[key].rules
    return [judge(rules, finding.samples[name], new) for name, new in finding.today().items()]


def _wants_pairs(job: Job, key: str) -> bool:
    judgements = _judgements(job, key)
    return not judgements or any(each.wants_pairs for each in judgements)


def _by_ref(
    job: Job, baseline: Baseline, path: Path, machine_key: str, keys: Collection[str]
) -> list[tuple[Ref | Obstacle, set[str]]]:
    """The tests, by the commit that each was saved on, or by why that cannot be had."""
    refs: dict[str, Ref | Obstacle] = {}
    groups: dict[Ref | Obstacle, set[str]] = {}
    for key in sorted(keys):
        commit = baseline.commit_of(job.tests[key].id, machine_key)
        if (name := repr(commit)) not in refs:
            refs[name] = saved_ref(commit, path, job.invocation.rootdir, job.invocation.folder)
        groups.setdefault(refs[name], set()).add(key)
    return list(groups.items())


def _measure_alone(job: Job, baseline: Baseline, keys: Collection[str]) -> set[str]:
    """One more run of each test, in a fresh process. Gives those that passed."""
    waiting, passed = [key for key in job.tests if key in keys], set[str]()
    side = Side(job.invocation.rootdir, job.invocation.rootdir)
    if waiting:
        job.say(f"measuring {counted(len(waiting), 'test')} in a fresh process")
    while waiting:  # a test that crashes takes the process with it
        with job.worker(side, {key: job.tests[key] for key in waiting}) as worker:
            collected = worker.collected(job.tests)
            shuffled = shuffled_functions(job.tests, worker.keys)
            began = said = time.perf_counter()
            for count, key in enumerate(list(waiting), 1):
                waiting.remove(key)
                finding, test = job.finding(key), job.tests[key]
                if key not in worker.keys:
                    finding.obstacle = give_up_on_today(finding, collected.problem_in(test.file))
                    continue
                done = worker.ask(RunTest(key))
                assert isinstance(done, Done)
                if done.problem:
                    finding.obstacle = give_up_on_today(finding, done.problem)
                    if not worker.alive:
                        break
                    continue
                passed.add(key)
                finding.machine = done.machine
                for name, record in done.records.items():
                    run = replace(record, id=test.id)
                    if name not in finding.samples:
                        finding.samples[name] = baseline.samples_for(run, done.machine)
                    _add_run(
                        finding.samples[name], run, test.function in shuffled or test.is_from_a_set
                    )
                if (now := time.perf_counter()) - said > QUIET_SECONDS and waiting:
                    said, left = now, (now - began) / count * len(waiting)
                    job.say(f"{counted(len(waiting), 'test')} to go, {time_left(left)}")
    return passed


def _add_run(samples: Samples, run: Record, is_shuffled: bool) -> None:
    samples.runs.append(run)
    if is_shuffled:  # what was saved under its id may be another case
        samples.stored = dict.fromkeys(samples.stored or run.metrics, UNSTABLE_ID)
