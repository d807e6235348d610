"""The GitHub Action's steps in one process: gate, and write the summary, comment and history."""

import argparse


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The token comes from PYTEST_ENERGY_TOKEN, where the tests can find it. "
        "The action itself keeps it from them."
    )
    parser.add_argument("--args", default="", help="for pytest, quoted as in a shell")
    parser.add_argument("--name", help="tells apart the jobs of one workflow (default: energy)")
    parser.add_argument("--against", default="", metavar="REF", help="in place of the merge base")
    parser.add_argument("--comment", choices=("true", "false"), default="true")
    parser.add_argument(
        "--history-branch", default="", metavar="BRANCH", help="where to keep the results"
    )
    parser.add_argument(
        "--shards", default="", metavar="FOLDER", help="merge the reports under it instead"
    )


def execute(options: argparse.Namespace) -> int:
    from ..github.action import run_action
    from ..github.job import Inputs

    name, comment = options.name or "energy", options.comment == "true"
    return run_action(
        Inputs(options.args, name, options.against, comment, options.history_branch, options.shards)
    )
