"""Starting a run that the user began. Whatever can be refused is refused here, before any test."""

import sys
from functools import cache

import pytest

from ..errors import EnergyError
from ..gate.baseline import Baseline
from ..probes.names import ASV, BENCHMARKS, BISECT, MEASURER
from ..probes.options import Options
from ..probes.tally import Tally
from ..probes.verdicts import Verdicts
from ..refs.history import current_commit
from ..reports.formats import check_report_path
from ..results.file import Results, read_results
from ..results.machine import describe, is_traced, key_of
from ..runtime.outputs import check_writable
from ..sources.sensors import Sensors
from ..sources.shared_state import this_process
from ..sources.sharing import Ticket, borrow, share
from ..workers.invocation import Invocation
from . import distributed
from .accounts import Accounts
from .collector import Collector
from .exclusive import Exclusive
from .measurer import Measurer
from .resume import Resume
from .sharding import Sharding
from .termination import Termination


def start(config: pytest.Config, options: Options) -> None:
    if search := config.pluginmanager.get_plugin(BISECT):
        search.attach(config, options, _invocation(config, _open(config, options), None))
    elif distributed.is_worker(config):
        _start_xdist_worker(config, options)
    else:
        _start_main(config, options)


def _start_main(config: pytest.Config, options: Options) -> None:
    _check_outputs(options)
    if config.getoption("forked", False):
        raise EnergyError(
            "--forked ends each test's process before its figures can be taken, and the sensors' "
            "threads do not survive a fork: leave it out of runs that measure energy"
        )
    if config.getoption("energy_changed") and not options.against:
        raise EnergyError("--energy-changed needs a git ref: add --energy-against=main...")
    if options.against and options.changed and options.require_measured:
        raise EnergyError(
            "--energy-require-measured rules --energy-changed out: no sensor is quick enough for "
            "the inside of a function, so those figures are always estimated"
        )
    accepted = dict.fromkeys(options.accept, "--energy-accept")
    verdicts = Verdicts(options, _read_baseline(options), accepted)
    controller = distributed.is_controller(config)
    measures_here = not controller or options.against or distributed.has_local_workers(config)
    # The sensors that the user named may exist only on the remote workers.
    sensors = _open(config, options) if measures_here else this_process().pool.sensors("estimate")
    invocation = _invocation(config, sensors, None)
    register = config.pluginmanager.register
    notes: list[str] = []
    register(accounts := Accounts(config, sensors))
    if options.save or options.reports or options.compared_with:
        register(Termination())
    ref = None
    if options.against or (measures_here and _needs_workers(verdicts.baseline, sensors)):
        from . import comparing, lanes  # only these need the readers of project files

        ref = comparing.find_ref(verdicts, invocation, notes)
        key = key_of(describe(sensors, traced=False))
        gatherer = comparing.Gatherer(verdicts, invocation, ref, key)
        gatherer.notes = notes
        hooks = lanes.Conducting if ref and controller else comparing.Comparing
        register(hooks(config, gatherer, accounts.ledger))
    commit = None
    if options.save or options.reports:
        commit = current_commit(invocation.rootdir, invocation.folder, options.save)
    tally = Tally(verdicts, commit, ref.commit if ref else None)
    if ref and options.changed and (options.shard or (1, 1))[0] == 1:
        from .changed import ChangeGate

        register(ChangeGate(verdicts, tally, invocation, ref, sensors, accounts.ledger, notes))
    if options.shard:  # before any test is left out for having been resumed
        register(Sharding(*options.shard, tally.of_all_shards))
    resume = _resume(config, options, sensors)
    notes += resume.notes if resume else []
    if resume and resume.done:
        notes.append(f"{len(resume.done)} tests are taken from {options.resume}, and not run again")
    session_cost = accounts.conclude if measures_here else lambda: None
    register(collector := Collector(options, tally, notes, resume, session_cost))
    register(collector.summary)
    if not controller:
        register(Measurer(sensors, options, collector.add, verdicts, invocation), MEASURER)
        return
    register(distributed.InputSender(verdicts, invocation.sensors))
    if sys.platform == "win32":
        notes.append("on Windows, measured tests run beside other workers' tests")
    elif measures_here and sensors.provenance != "estimated":
        notes.append("tests that are not gated ran in parallel, and share the sensors' energy")


def _needs_workers(baseline: Baseline | None, sensors: Sensors) -> bool:
    """Workers run without coverage, so figures that were saved with it are matched here."""
    if not (baseline and baseline.results.records):
        return False
    return not (is_traced() and baseline.has_machine(key_of(describe(sensors, traced=True))))


def _start_xdist_worker(config: pytest.Config, options: Options) -> None:
    given, register = distributed.worker_input(config), config.pluginmanager.register
    sensors = (
        borrow(given.sensors, this_process().clock) if given.sensors else _open(config, options)
    )
    if options.shard:
        register(Sharding(*options.shard, []))
    _resume(config, options, sensors)
    invocation = _invocation(config, sensors, given.sensors)
    if options.against:
        from .lanes import Lane, is_lane

        if is_lane(config):
            register(Lane(config, given.verdicts, invocation, sensors))
    register(Accounts(config, sensors))
    measurer = Measurer(sensors, options, distributed.send_with, given.verdicts, invocation)
    register(measurer, MEASURER)
    if sys.platform != "win32":
        register(Exclusive(config))


def _invocation(config: pytest.Config, sensors: Sensors, borrowed: Ticket | None) -> Invocation:
    @cache
    def shared() -> Ticket:
        ticket, stop = share(sensors)
        config.add_cleanup(stop)
        return ticket

    # pytest-cov starts tracing before any hook of ours could stop it.
    no_coverage = ["--no-cov"] if "no_cov" in config.option else []
    # It may come from an ini file, which the ref has in another version.
    benchmarks = ["--energy-benchmarks"] if config.pluginmanager.has_plugin(BENCHMARKS) else []
    asv = getattr(config.pluginmanager.get_plugin(ASV), "arguments", [])
    return Invocation(
        arguments=[*no_coverage, *benchmarks, *asv, *map(str, config.invocation_params.args)],
        folder=config.invocation_params.dir.resolve(),
        rootdir=config.rootpath.resolve(),
        inifile=config.inipath and config.inipath.resolve(),
        sensors=lambda: borrowed or shared(),
    )


def _resume(config: pytest.Config, options: Options, sensors: Sensors) -> Resume | None:
    if not options.resume:
        return None
    config.pluginmanager.register(resume := Resume(options.resume, describe(sensors, is_traced())))
    return resume


def _check_outputs(options: Options) -> None:
    if options.resume:
        check_writable(options.resume)
        if options.resume in (*options.reports, options.save, options.baseline):
            raise EnergyError("--energy-resume needs a file of its own")
    for path in options.reports:
        check_report_path(path)
        if path in (options.baseline, options.save):
            raise EnergyError(f"--energy-report would overwrite the baseline {path}")
    if options.save:
        check_writable(options.save)
        if options.save.exists():
            read_results(options.save)


def _read_baseline(options: Options) -> Baseline | None:
    path = options.baseline
    if path is None:
        return None
    if path.exists():
        return Baseline(read_results(path))
    if path == options.save:
        return Baseline(Results())
    raise EnergyError(f"the baseline {path} does not exist; make it with --energy-save")


def _open(config: pytest.Config, options: Options) -> Sensors:
    sensors = this_process().pool.sensors(options.sources)
    if options.require_measured and sensors.provenance != "measured":
        raise EnergyError(
            "--energy-require-measured: the CPU's energy would be estimated here; "
            "`pytest-energy doctor` says why, and how to fix it"
        )
    for channel in sensors.channels:  # so that a test's close_sources() leaves them open
        channel.hold()
        config.add_cleanup(channel.release)
    return sensors
