"""Fit the estimate on a machine that has a sensor or a meter, for its twins that have none."""

import argparse
from pathlib import Path

from ..errors import EnergyError
from ..measuring.calibration import fitted_domains, measure_loads
from ..runtime.outputs import check_replaceable, write_atomically
from ..sources import terms
from ..sources.estimate import twin_name
from ..sources.settings import interval_seconds
from ..sources.shared_state import this_process
from ..text.units import format_si

_LARGEST_ERROR = 0.1
_MOST_OTHER_CPUS = 0.5
_LEAST_RISE = 1.02


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, help="for estimate:FILE")
    parser.add_argument("--source", action="append", help="as in measure(); repeatable")
    parser.add_argument(
        "--seconds",
        type=interval_seconds,
        default=4.0,
        help="at rest, and of each of four loads (default: 4)",
    )


def _is_calibration(path: Path) -> bool:
    try:
        return bool(terms.read(path))
    except EnergyError:
        return False


def execute(options: argparse.Namespace) -> int:
    check_replaceable(options.output, "calibration", _is_calibration)
    sensors = this_process().pool.sensors(options.source)
    domains, runs = fitted_domains(sensors), []
    began, busy_before = sensors.clock.now(), sensors.own_share.start()
    for run in measure_loads(sensors, options.seconds):
        runs.append(run)
        watts = format_si(run.joules / run.seconds, "W")
        print(f"{run.cpu_seconds / run.seconds:5.1f} busy CPUs: {watts}", flush=True)
    seconds = sensors.clock.now() - began
    ours, everyones = sensors.own_share.since(busy_before, seconds) or (0.0, 0.0)
    rest, *loads = runs
    drawn = [run.joules / run.seconds for run in loads]
    idle_watts = min(rest.joules / rest.seconds, *drawn)  # waiting never costs more than work
    fitted = terms.Terms(*(float(f"{watts:.4g}") for watts in terms.fit(loads, idle_watts)))
    worst = max(abs(terms.error(fitted, run)) for run in loads)
    write_atomically(options.output, terms.to_json(fitted, twin_name(), domains, runs))
    print(
        f"{' + '.join(domains)} = {fitted.wall_watts:g} W while any CPU is busy + "
        f"{fitted.cpu_watts:g} W for each, within {worst:.1%}; {fitted.idle_watts:g} W at rest"
    )
    if worst > _LARGEST_ERROR:
        print("warning: equal loads drew unequal power; stop other programs, and calibrate again")
    if (others := (everyones - ours) / seconds) > _MOST_OTHER_CPUS:
        print(
            f"warning: other programs kept {others:.1f} CPUs busy, and their power is in the "
            "terms; stop them, and calibrate again"
        )
    busy = [run.cpu_seconds / run.seconds for run in loads]
    if max(busy) < 1.3 * min(busy):
        print("warning: no more than one CPU could be kept busy, so the terms were not told apart")
    elif max(drawn) < _LEAST_RISE * min(drawn):
        print(
            "warning: more busy CPUs drew no more power; check that the meter is this machine's "
            "and follows a load, or give a slow one more --seconds"
        )
    print(f"On its twins, name the source estimate:{options.output}")
    return 0
