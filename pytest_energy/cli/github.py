"""The GitHub Action's work: gate the change, and write the summary, comment and history."""

import argparse
import shlex
from pathlib import Path

from ..errors import EnergyError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The token for the comment comes from PYTEST_ENERGY_TOKEN."
    parser.add_argument("--args", default="", help="for pytest, quoted as in a shell")
    parser.add_argument("--name", help="tells apart the jobs of one workflow (default: energy)")
    parser.add_argument("--against", metavar="REF", help="in place of the merge base")
    parser.add_argument("--comment", choices=("true", "false"), default="true")
    parser.add_argument("--history-branch", metavar="BRANCH", help="where to keep the results")
    parser.add_argument("--shards", metavar="FOLDER", help="merge the reports under it instead")


def execute(options: argparse.Namespace) -> int:
    from ..github.action import Inputs, run_action

    try:
        arguments = shlex.split(options.args)
    except ValueError as error:
        raise EnergyError(f"args cannot be split into words: {error}") from None
    name, comment = options.name or "energy", options.comment == "true"
    shards = Path(options.shards) if options.shards else None
    return run_action(
        Inputs(arguments, name, options.against, comment, options.history_branch, shards)
    )
