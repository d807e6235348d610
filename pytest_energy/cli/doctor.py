"""Try each source under a short load, and say whether it works here or how to fix it."""

import argparse
from itertools import groupby
from pathlib import Path

from ..errors import EnergyError
from ..instruments.memory.gauges import own_gauge
from ..results.machine import describe, key_of
from ..sources.check import recording
from ..sources.check.findings import Finding, examine
from ..sources.check.run import record
from ..sources.diagnosis import diagnose
from ..sources.registry import SCHEMES
from ..sources.settings import interval_seconds
from ..sources.shared_state import this_process
from ..text.tables import align, printable, wrapped
from ..text.units import format_seconds, format_si

_CHECK_SECONDS = 8.0
_HEADER = ("domain", "at rest", "under load", "updates every", "counter ÷ power", "verdict")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source", action="append", help="try this source; exit 1 if it fails (repeatable)"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument(
        "--check",
        action="store_true",
        help="prove each sensor at rest and under a known load, in half a minute",
    )
    mode.add_argument("--replay", type=Path, metavar="FILE", help="judge a saved check again")
    parser.add_argument(
        "-o", "--output", type=Path, metavar="FILE", help="save the check's raw readings"
    )
    parser.add_argument(
        "--seconds",
        type=interval_seconds,
        help=f"of each phase of the check (default: {_CHECK_SECONDS:g})",
    )


def execute(options: argparse.Namespace) -> int:
    named = [source for source in options.source or () if source != "auto"]
    automatic = [
        n for n, scheme in SCHEMES.items() if scheme.auto_for and scheme.is_for_this_platform
    ]
    if (options.output or options.seconds) and not options.check:
        raise EnergyError("-o and --seconds belong to --check")
    if options.replay and options.source:
        raise EnergyError("--replay reads no sensor, so it takes no --source")
    if options.replay:
        return _judge(recording.load(options.replay))
    if options.check:
        wants_auto = not named or "auto" in options.source
        schemes = {source.partition(":")[0] for source in named}
        tried = [name for name in automatic if wants_auto and name not in {*schemes, "estimate"}]
        return _check(named, tried, options.seconds or _CHECK_SECONDS, options.output)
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


def _check(named: list[str], tried: list[str], seconds: float, output: Path | None) -> int:
    if output:
        recording.check_output(output)
    taken = record(
        named, tried, this_process().clock, seconds, lambda line: print(line, flush=True)
    )
    status = _judge(taken)
    if output:
        recording.save(taken, output)
        print(f"The raw readings are in {output}.")
    return status


def _judge(taken: recording.Recording) -> int:
    """Print the findings. Success needs a proven domain, and no failure within the total."""
    for refusal in taken.refusals:
        state = "not on this machine" if refusal.is_missing else "not usable"
        print(f"{printable(refusal.source)}: {state}")
        _print_indented(refusal.cause)
    findings = [examine(track, taken) for track in taken.tracks]
    for source, group in groupby(findings, lambda finding: finding.track.source):
        _print_findings(source, list(group))
    if not findings:
        print("\nNothing was proven: no sensor can be read, so energy can only be estimated.")
        return 1
    verdicts = {
        verdict: [each.track.domain for each in findings if each.verdict == verdict]
        for verdict in ("proven", "not proven", "failed")
    }
    sentences = [
        f"{verdict.capitalize()}: {', '.join(domain.name for domain in domains)}."
        for verdict, domains in verdicts.items()
        if domains
    ]
    print(f"\n{printable(' '.join(sentences))}")
    broken = any(domain.counted for domain in verdicts["failed"])
    unusable = any(not refusal.is_missing for refusal in taken.refusals)
    return int(broken or unusable or not verdicts["proven"])


def _print_findings(source: str, findings: list[Finding]) -> None:
    print(f"{printable(source)}:")
    for line in align([_HEADER, *map(_row, findings)]):
        print(f"  {line}")
    for each in findings:
        aside = "" if each.track.domain.counted else " (not in the total)"
        for remark in each.remarks:
            _print_indented(f"{each.track.domain.name}{aside}: {remark}")


def _row(finding: Finding) -> tuple[str, ...]:
    updates = format_seconds(finding.update_seconds)
    alone = "counter alone" if finding.track.domain.unit == "joules" else "power alone"
    return (
        finding.track.domain.name,
        format_si(finding.rest_watts, "W"),
        format_si(finding.load_watts, "W"),
        f"{updates} or less" if finding.changed_at_every_read else updates,
        alone if finding.agreement is None else f"{finding.agreement:.2f}",
        f"rose: {finding.verdict}" if finding.rose else finding.verdict,
    )


def _print_indented(text: str) -> None:
    print("\n".join(wrapped(f"  {text}")))
