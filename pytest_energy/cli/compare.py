"""Judge one results file against another. Exit 1 on a regression, or on what was not compared."""

import argparse
import sys
from pathlib import Path

from ..reports.comparison import compare_results
from ..results.file import read_results
from ..text.tables import printable
from ..text.units import parse_tolerance
from .report import check_outputs, configure_outputs, show, write_outputs


def _tolerance(text: str) -> float:
    try:
        return parse_tolerance(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="a baseline or a JSON report")
    parser.add_argument("new", type=Path, metavar="NEW", help="the results to judge")
    parser.add_argument(
        "--tolerance",
        type=_tolerance,
        help="the growth allowed where no marker says (default: as in the run)",
    )
    parser.add_argument(
        "--strict", "--energy-strict", action="store_true", help="also fail on new and inconclusive"
    )
    parser.add_argument(
        "--accept", "--energy-accept", action="append", default=[], metavar="GLOB",
        help="let these tests' intended regressions through; repeatable",
    )  # fmt: skip
    configure_outputs(parser)


def execute(options: argparse.Namespace) -> int:
    check_outputs(options.output, [options.old, options.new])
    old, new = read_results(options.old), read_results(options.new)
    comparison = compare_results(old, new, options.tolerance, options.accept, options.strict)
    write_outputs(comparison.results, options)
    show(comparison.results, options)
    if failure := comparison.failure():
        sys.stdout.flush()  # in a CI log, the reason belongs after the table
        print(f"pytest-energy: {printable(failure)}", file=sys.stderr)
        return 1
    return 0
