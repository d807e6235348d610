"""List each source, whether it works on this machine, and how to fix it."""

import argparse

from ..instruments.memory.gauges import own_gauge
from ..process import this_process
from ..results.machine import describe, key_of
from ..sources.diagnosis import diagnose
from ..sources.registry import SCHEMES
from ..tables import align
from ..units import format_seconds


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source", action="append", help="try this source; exit 1 if it fails (repeatable)"
    )


def execute(options: argparse.Namespace) -> int:
    named = [source for source in options.source or () if source != "auto"]
    automatic = [name for name, scheme in SCHEMES.items() if scheme.auto_for]
    found = [diagnose(source) for source in named or automatic]
    for each in found:
        print(f"{each.source}: {'not usable' if each.problem else f'usable, {each.provenance}'}")
        rows = [
            (
                domain.name,
                f"resolution {format_seconds(domain.resolution_seconds)}",
                domain.device if domain.counted else "shown, but not added to the total",
            )
            for domain in each.domains
        ]
        for line in [*align(rows), *filter(None, [each.problem])]:
            print(f"  {line}")
    exact = own_gauge().exact
    print("memory:", "exact; child processes are sampled" if exact else "sampled, a lower bound")
    if named and any(each.problem for each in found):
        return 1
    sensors = this_process().pool.sensors(options.source)
    machine = describe(sensors, traced=False)
    print(f"\nThe total is {' + '.join(sensors.counted)} ({sensors.provenance}).")
    print(f"Machine key: {key_of(machine)} ({machine['cpu']}, {machine['threads']} threads)")
    return 0
