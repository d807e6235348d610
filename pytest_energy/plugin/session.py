"""Turning the plugin on: everything that can be refused is refused here, before any test."""

import pytest

from ..errors import EnergyError
from ..gate.stored import Baseline
from ..measuring.meter import Meter, sensors
from ..reports.formats import check_report_path
from ..results.file import Results, check_writable, read_results
from ..results.machine import describe, is_traced, key_of
from . import RECORDER
from .collector import Collector
from .judge import Judge
from .options import Options, parse_options
from .recorder import Recorder


def start(config: pytest.Config) -> None:
    options = parse_options(config)
    try:
        _check_outputs(options)
        baseline = _read_baseline(options)
        meter = _open_meter(options)
    except EnergyError as error:
        raise pytest.UsageError(str(error)) from None
    judge = Judge(options, baseline)
    collector = Collector(options, judge, _notes(meter, baseline, judge))
    config.pluginmanager.register(collector, "energy-collector")
    config.pluginmanager.register(Recorder(meter, options, judge, collector.add), RECORDER)


def _check_outputs(options: Options) -> None:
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


def _notes(meter: Meter, baseline: Baseline | None, judge: Judge) -> list[str]:
    machine = describe(meter, is_traced())
    key = key_of(machine)
    if baseline is None or baseline.has_machine(key) or judge.is_first_save(key):
        return []
    return [
        f"the baseline has no entry for this machine ({baseline.nearest_machine(machine)}), so "
        "energy is not gated, and memory only if the platform is the same. Add one with "
        "--energy-save, or compare with a git ref using --energy-against"
    ]
