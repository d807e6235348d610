"""Turning the plugin on: everything that can be refused is refused here, before any test."""

import sys
from functools import partial

import pytest

from ..errors import EnergyError
from ..gate.stored import Baseline
from ..measuring.meter import Meter, sensors
from ..reports.formats import check_report_path
from ..results.file import Results, check_writable, read_results
from ..results.machine import describe, is_traced
from . import RECORDER, SIDE, distributed
from .collector import Collector
from .confirm import measure_again
from .exclusive import Exclusive
from .invocation import invocation_of
from .judge import Judge
from .options import Options, parse_options
from .recorder import Recorder
from .resume import Resume


def start(config: pytest.Config) -> None:
    try:
        if side := config.pluginmanager.get_plugin(SIDE):
            side.attach(config)
        elif distributed.is_worker(config):
            _start_worker(config, parse_options(config))
        else:
            _start_main(config, parse_options(config))
    except EnergyError as error:
        raise pytest.UsageError(str(error)) from None


def _start_main(config: pytest.Config, options: Options) -> None:
    _check_outputs(options)
    baseline = _read_baseline(options)
    controller = distributed.is_controller(config)
    measures_here = not controller or options.against or distributed.has_local_workers(config)
    # The sensors that the user named may exist only on the remote workers.
    meter = _open_meter(options) if measures_here else sensors.meter("estimate")
    invocation = invocation_of(config, meter)
    register = config.pluginmanager.register
    notes: list[str] = []
    findings = None
    if options.against:
        from .against import Against

        register(against := Against(config, options, invocation(), notes), "energy-against")
        findings = against.findings
    judge = Judge(options, baseline, findings, partial(measure_again, invocation))
    if measures_here and (notice := judge.notice(describe(meter, is_traced()))):
        notes.append(notice)
    resume = _resume(config, options, meter)
    if resume and resume.done:
        notes.append(f"{len(resume.done)} tests are taken from {options.resume}, and not run again")
    register(collector := Collector(options, judge, notes, resume), "energy-collector")
    if not controller:
        register(Recorder(meter, options, judge, collector.add), RECORDER)
        return
    register(distributed.Briefer(baseline, findings, invocation), "energy-briefer")
    if sys.platform == "win32":
        notes.append("on Windows, measured tests run beside other workers' tests")
    elif measures_here and meter.provenance != "estimated":
        notes.append("tests that are not gated ran in parallel, and share the sensors' energy")


def _start_worker(config: pytest.Config, options: Options) -> None:
    from ..measuring.sharing import borrow

    told = distributed.briefing(config)
    meter = borrow(told.sensors) if told.sensors else _open_meter(options)
    _resume(config, options, meter)
    confirm = partial(measure_again, invocation_of(config, meter, told.sensors))
    judge = Judge(options, told.baseline, told.findings, confirm)
    config.pluginmanager.register(
        Recorder(meter, options, judge, distributed.send_with_report), RECORDER
    )
    if sys.platform != "win32":
        config.pluginmanager.register(Exclusive(told.run), "energy-exclusive")


def _resume(config: pytest.Config, options: Options, meter: Meter) -> Resume | None:
    if not options.resume:
        return None
    config.pluginmanager.register(resume := Resume(options.resume, describe(meter, is_traced())))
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


def _open_meter(options: Options) -> Meter:
    meter = sensors.meter(options.sources)
    if options.require_measured and meter.provenance != "measured":
        raise EnergyError(
            "--energy-require-measured: the CPU's energy would be estimated here; "
            "`pytest-energy doctor` says why, and how to fix it"
        )
    return meter
