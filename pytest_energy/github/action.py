"""The action's steps: fetch, gate, comment and record.

The gate runs the tests, so it is given no token. Fetching and commenting have one while a pull
request is checked out, so they import only the standard library and this package.
"""

import os
import tempfile
from pathlib import Path

from ..errors import EnergyError
from ..refs.git import git
from .comment import Comments
from .credentials import TOKEN_VARIABLE, git_signed_in, keeps_credentials
from .event import read_event
from .fetch import prepare_checkout
from .job import Checkout, Folder, Inputs, annotate, set_outputs

_TEXT_INPUTS = ("arguments", "name", "against", "history_branch", "shards")
_UNFINISHED = (
    "## ❌ Energy: the gate failed\n\nIt did not run to its end; the job's log says why.\n"
)


def run_step(step: str) -> int:
    """Run one step of `action.yml`, with its inputs from the environment. Gives the exit code."""
    token = os.environ.pop(TOKEN_VARIABLE, "")
    try:
        inputs = _read_inputs()
        if step == "fetch":
            fetch(inputs, token)
            return 0
        folder = Folder(Path(os.environ["ENERGY_FOLDER"]))
        if step == "gate":
            return gate(inputs, folder)
        return {"comment": comment, "record": record}[step](inputs, folder, token)
    except EnergyError as error:
        annotate("error", str(error))
        return 2


def run_action(inputs: Inputs) -> int:
    """Run every step in this process, as ``pytest-energy github`` does. Gives the exit code."""
    if token := os.environ.pop(TOKEN_VARIABLE, ""):
        annotate(
            "warning",
            f"the tests can read {TOKEN_VARIABLE} from their parent process: use the latest "
            "version of the action, whose step with the tests has no token",
        )
    folder = fetch(inputs, token)
    codes = gate(inputs, folder), comment(inputs, folder, token), record(inputs, folder, token)
    return next(filter(None, codes), 0)


def fetch(inputs: Inputs, token: str) -> Folder:
    """Check the checkout and fetch what it lacks. The gate tells of any problem."""
    event = read_event()
    folder = Folder(Path(tempfile.mkdtemp(prefix="energy-", dir=os.environ.get("RUNNER_TEMP"))))
    folder.comment.write_text(_UNFINISHED, encoding="utf-8")  # until the gate knows better
    set_outputs(folder=folder.path)
    try:
        work = _working_tree()
        if not inputs.shards and keeps_credentials(work, event.server):
            annotate(
                "warning",
                "the tests can read the credentials that the checkout has kept: "
                "give actions/checkout `persist-credentials: false`",
            )
        with git_signed_in(work, event.server, token):
            checkout = prepare_checkout(inputs, event, work, token)
    except EnergyError as error:
        checkout = Checkout(event.head or event.commit, problem=str(error))
    folder.write_checkout(checkout)
    set_outputs(record=str(bool(inputs.history_branch) and checkout.is_recorded).lower())
    return folder


def gate(inputs: Inputs, folder: Folder) -> int:
    """Run the tests or merge the shards, and write the summary and the comment's text."""
    from .gate import run_gate

    return run_gate(inputs, read_event(), folder)


def comment(inputs: Inputs, folder: Folder, token: str) -> int:
    """Put the text into the pull request. Failing to do so never fails the job."""
    event = read_event()
    if inputs.comment and event.pull_request and folder.comment.exists():
        try:
            text = folder.comment.read_text(encoding="utf-8")
            Comments(event, token).write(inputs.plain_name, text)
        except EnergyError as error:
            annotate(
                "warning",
                f"no comment was written, so any earlier one is out of date: {error}. "
                "The job's summary has the verdicts",
            )
    return 0


def record(inputs: Inputs, folder: Folder, token: str) -> int:
    """Add the results to the history branch, if they belong there."""
    from ..results.file import read_results
    from .history import add_to_history

    if inputs.history_branch and folder.results.exists() and folder.read_checkout().is_recorded:
        try:
            work, results = _working_tree(), read_results(folder.results)
            if not results.shard:
                with git_signed_in(work, read_event().server, token):
                    add_to_history(work, inputs.history_branch, inputs.plain_name, results)
        except EnergyError as error:
            annotate("error", f"the history branch was not updated: {error}")
            return 2
    return 0


def _read_inputs() -> Inputs:
    given = {name: os.environ.get(f"ENERGY_{name.upper()}", "") for name in _TEXT_INPUTS}
    if (wanted := os.environ.get("ENERGY_COMMENT", "true")) not in ("true", "false"):
        raise EnergyError(f"comment must be true or false, not {wanted!r}")
    return Inputs(comment=wanted == "true", **{name: text for name, text in given.items() if text})


def _working_tree() -> Path:
    return Path(git(Path.cwd(), "rev-parse", "--show-toplevel"))
