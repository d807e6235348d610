"""Put the JSON reports of --energy-shard together. Exit 1 if the whole fails, or one is missing."""

import argparse
from pathlib import Path

from ..gate.shards import merge_shards
from .report import check_outputs, configure_outputs, show, write_outputs


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE", help="a shard's report")
    configure_outputs(parser)


def execute(options: argparse.Namespace) -> int:
    check_outputs(options.output, options.files)
    results = merge_shards(options.files)
    write_outputs(results, options)
    show(results, options)
    return int(results.fails)
