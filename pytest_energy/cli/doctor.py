"""Try each source under a short load, and say whether it works here or how to fix it."""

import argparse

from ..instruments.memory.gauges import own_gauge
from ..results.machine import describe, key_of
from ..sources.diagnosis import diagnose
from ..sources.registry import SCHEMES
from ..sources.shared_state import this_process
from ..text.tables import align
from ..text.units import format_seconds, format_si


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source", action="append", help="try this source; exit 1 if it fails (repeatable)"
    )


def execute(options: argparse.Namespace) -> int:
    named = [source for source in options.source or () if source != "auto"]
    automatic = [
        n for n, scheme in SCHEMES.items() if scheme.auto_for and scheme.is_for_this_platform
    ]
    found = [diagnose(source, this_process().clock) for source in named or automatic]
    for each in found:
        print(f"{each.source}: {'not usable' if each.problem else f'usable, {each.provenance}'}")
        rows = [
            (
                domain.name,
                f"{format_si(watts, 'W')} with one CPU busy" if watts is not None else "unknown",
                f"resolution {format_seconds(domain.resolution_seconds)}",
                domain.device if domain.counted else "shown, but not added to the total",
            )
            for domain, watts in each.domains
        ]
        warnings = [f"warning: {warning}" for warning in each.warnings]
        for line in [*align(rows), *filter(None, [each.problem]), *warnings]:
            print(f"  {line}")
    exact = own_gauge().exact
    print("memory:", "exact" if exact else "sampled, a lower bound")
    if named and any(each.problem for each in found):
        return 1
    sensors = this_process().pool.sensors(options.source)
    machine = describe(sensors, traced=False)
    print(f"\nThe total is {' + '.join(sensors.counted)} ({sensors.provenance}).")
    print(f"Machine key: {key_of(machine)} ({machine['cpu']}, {machine['threads']} threads)")
    return 0
