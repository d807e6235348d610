"""Say what a meter's log holds: columns, span, rate, gaps and energy."""

import argparse
import re
from pathlib import Path

from ..figures import check_figure_path
from ..logs.formats import FORMATS, TABLE
from ..logs.log import PowerLog
from ..logs.options import PARSERS, parse_log_options
from ..logs.reading import read_log
from ..logs.samples import MEANINGS
from ..reports.totals import kwh
from ..text.tables import align
from ..text.units import format_seconds, format_si

_LISTED_GAPS = 20
_OPTIONS = (
    ("--format", "NAME", f"if it is not recognised: {', '.join([TABLE, *FORMATS])}"),
    ("--encoding", "NAME", "such as cp1252 (default: UTF-8, or what a byte-order mark says)"),
    ("--column", "NAME", "the column of power or energy, by name or by number from 0; or V*A"),
    ("--unit", "UNIT", "its unit, such as mW, kWh or uA"),
    ("--volts", "VOLTS", "the supply's voltage, for a log of current alone"),
    ("--kind", "KIND", "for energy: counter or interval"),
    ("--decimal", "MARK", "the decimal mark: . or ,"),
    ("--time-column", "NAME", "the column of times"),
    ("--time-unit", "UNIT", "of times that are plain numbers, such as ms"),
    ("--interval", "SECONDS", "between the rows of a tool that writes no times"),
    ("--timezone", "ZONE", "such as Europe/Amsterdam or +01:00 (default: this machine's)"),
    ("--offset", "SECONDS", "add this to the log's times, as in --offset=-1h"),
    ("--origin", "WHEN", "when a log without dates began"),
    ("--max-gap", "SECONDS", "the longest gap to bridge (default: five intervals)"),
    ("--where", "COLUMN=VALUE", "keep only these rows, or with * add up the devices; repeatable"),
)


def configure_log(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--method", choices=("trapezoid", "median"), default="trapezoid",
        help="median is the median power, without the first sample, times the duration",
    )  # fmt: skip
    group = parser.add_argument_group("reading the log")
    for option, metavar, text in _OPTIONS:
        action = "append" if option == "--where" else "store"
        group.add_argument(option, action=action, metavar=metavar, help=text)
    order = group.add_mutually_exclusive_group()
    for option, value, text in (("dayfirst", True, "1 June"), ("monthfirst", False, "January 6")):
        order.add_argument(
            f"--{option}", dest="dayfirst", action="store_const", const=value,
            help=f"01-06-2024 is {text}",
        )  # fmt: skip


def read(options: argparse.Namespace) -> PowerLog:
    return read_log(options.log, parse_log_options({n: getattr(options, n) for n in PARSERS}))


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", type=Path, metavar="FILE")
    parser.add_argument("--start", metavar="WHEN", help="such as '2024-06-01 12:00'")
    parser.add_argument("--end", metavar="WHEN")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw it as .png, .svg or .pdf")
    configure_log(parser)


def _energy(joules: float, seconds: float) -> str:
    watts = f", {format_si(joules / seconds, 'W')} on average" if seconds else ""
    if joules >= 1:
        text = f"{round(joules, 1 if joules >= 10 else 2):,} J"
    else:
        text = re.sub(r"\.0+ ", " ", format_si(joules, "J"))
    return f"{text} = {kwh(joules):.4g} kWh{watts}"


def execute(options: argparse.Namespace) -> int:
    if options.plot:
        check_figure_path(options.plot)
    log = read(options)
    first, last = log.times[0], log.times[-1]
    holes = [gap for gap in log.gaps if not gap.bridged]
    rows = [
        ("format", FORMATS[log.format].title if log.format in FORMATS else "a plain table"),
        ("time", log.time_column),
        ("values", f"{log.column}: {MEANINGS[log.meaning]}, in {log.unit}"),
        ("span", f"{log.show(first)} to {log.show(last)} ({format_seconds(last - first)})"),
        ("rate", f"{log.rows:,} samples, one every {format_seconds(log.interval)}"),
        (
            "gaps",
            f"{len(log.gaps):,}; {len(holes):,} over {format_seconds(log.max_gap)}, not bridged"
            if log.gaps
            else "none",
        ),
    ]
    longest = sorted(log.gaps, key=lambda gap: gap.start - gap.end)[:_LISTED_GAPS]
    for start, end, bridged in sorted(longest):
        rows.append(
            ("", f"{format_seconds(end - start)} after {log.show(start)}" + ", bridged" * bridged)
        )
    if len(log.gaps) > len(longest):
        rows.append(("", f"and {len(log.gaps) - len(longest):,} shorter ones"))
    start, end = log.window(options.start, options.end)
    if (joules := log.joules(start, end, method=options.method)) is not None:
        rows.append(("energy", _energy(joules, end - start)))
    else:
        rows.append(("energy", f"unknown: {log.between(start, end, options.method).cause}"))
        if not (options.start or options.end):
            covered = last - first - sum(gap.end - gap.start for gap in holes)
            rows.append(("", f"outside the gaps: {_energy(log.known_joules(), covered)}"))
    print("\n".join(align([*rows, *(("note", note) for note in log.warnings)])))
    if options.plot:
        from ..logs.plot import plot_log

        plot_log(log, options.plot)
    return 0
