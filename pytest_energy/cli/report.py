"""Show saved results, or convert them. Several files merge into a history."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ..errors import EnergyError
from ..reports.formats import SUFFIXES, check_report_path, write_report
from ..reports.history import merge_runs
from ..reports.terminal import summary
from ..results.file import Results, read_results
from ..text.units import parse_quantity


def _grid_intensity(text: str) -> float:
    try:
        return parse_quantity(text, {"g/kWh": 1.0, "kg/kWh": 1e3})
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def configure_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o", "--output", type=Path, action="append", default=[], metavar="FILE",
        help=f"write a report ({', '.join(SUFFIXES)}); repeatable",
    )  # fmt: skip
    parser.add_argument(
        "--grid-intensity", type=_grid_intensity, metavar="G",
        help="also report CO2, at this many grams a kWh",
    )  # fmt: skip


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    for path in outputs:
        check_report_path(path)
        if path.resolve() in map(Path.resolve, inputs):
            raise EnergyError(f"-o would overwrite the input {path}")


def show(results: Results, options: argparse.Namespace) -> None:
    lines = [text for text, _ in summary(results, grid_intensity=options.grid_intensity)]
    print("\n".join(lines) or "no results")


def write_outputs(results: Results, options: argparse.Namespace) -> None:
    for path in options.output:
        write_report(results, path, grid_intensity=options.grid_intensity)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a JSON results file")
    configure_outputs(parser)


def execute(options: argparse.Namespace) -> int:
    check_outputs(options.output, options.files)
    results = merge_runs([read_results(path) for path in options.files])
    write_outputs(results, options)
    if not options.output:
        show(results, options)
    return 0
