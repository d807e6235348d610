"""Add the energy in a meter's log to a results file, or to a logging file's start and end lines."""

import argparse
import re
from pathlib import Path

from ..errors import EnergyError
from ..logs.options import PARSERS
from ..logs.zones import parse_zone
from ..reports.join import RUN_NUMBER, average_runs, join, read_windows
from ..reports.totals import describe_totals
from ..text.tables import printable
from ..text.units import counted
from .log import configure_log, read
from .report import check_outputs, configure_outputs, show, write_outputs


def _rename(text: str) -> tuple[str, str]:
    old, equals, new = text.partition("=")
    if not old or not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not OLD=NEW")
    return old, new


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("windows", type=Path, metavar="WINDOWS", help="a results or logging file")
    parser.add_argument("log", type=Path, metavar="LOG", help="the meter's log")
    configure_outputs(parser)
    parser.add_argument("--average", action="store_true", help="average the runs of each name")
    parser.add_argument(
        "--run-number", type=_pattern, default=RUN_NUMBER, metavar="REGEX",
        help="what --average takes off a name (default: endings such as -ind1s and -run2)",
    )  # fmt: skip
    group = parser.add_argument_group("reading a logging file")
    group.add_argument("--calls", type=int, default=1, help="calls in each window (default: 1)")
    group.add_argument(
        "--rename", type=_rename, action="append", default=[], metavar="OLD=NEW",
        help="replace text in names before starts and ends are matched; repeatable",
    )  # fmt: skip
    group.add_argument(
        "--windows-timezone", type=parse_zone, metavar="ZONE", help="if it is not --timezone"
    )
    group.add_argument(
        "--windows-encoding", type=PARSERS["encoding"], metavar="NAME", help="if it is not UTF-8"
    )
    configure_log(parser)


def execute(options: argparse.Namespace) -> int:
    check_outputs(options.output, [options.windows, options.log])
    if options.calls < 1:
        raise EnergyError(f"--calls must be 1 or more, not {options.calls}")
    log = read(options)
    zone = options.windows_timezone or options.timezone
    windows = read_windows(
        options.windows,
        timezone=zone,
        rename=options.rename,
        calls=options.calls,
        encoding=options.windows_encoding,
    )
    results = join(windows, log, method=options.method)
    covered = sum(record.figures.joules is not None for record in results.records)
    lines = [f"the log covers {covered:,} of {counted(len(results.records), 'result')}"]
    lines += describe_totals(results.records, options.grid_intensity)
    if options.average:
        results = average_runs(results, options.run_number)
        lines.append(f"averaged to {counted(len(results.records), 'result')}")
    write_outputs(results, options)
    if options.output:
        print("\n".join(map(printable, [*results.notes, *lines])))
    else:
        show(results, options)
    return 0 if covered else 1
