"""The action from start to end: fetch, gate, and publish whatever came of it."""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from ..errors import EnergyError
from ..gate.shards import merge_shards
from ..refs.git import git
from ..refs.ref import Ref
from ..reports.findings import headline
from ..reports.formats import write_report
from ..reports.markdown import as_text
from ..results.file import Results, read_results
from ..text.tables import printable
from .comment import Comments
from .event import Event, read_event
from .fetch import fetch_base
from .history import add_to_history

TOKEN_VARIABLE = "PYTEST_ENERGY_TOKEN"
_CHANGED = "--energy-changed"
_REPORTS = ("json", "md", "html")


@dataclass(frozen=True)
class Inputs:
    """The action's inputs, as `action.yml` lists them."""

    arguments: Sequence[str]
    name: str
    against: str | None
    comment: bool
    history_branch: str | None
    shards: Path | None = None
    """A folder with the reports of shards, which are merged in place of running pytest."""


def run_action(inputs: Inputs) -> int:
    """Gives the step's exit code. Only the gate decides that, and a history that was asked for."""
    token = os.environ.pop(TOKEN_VARIABLE, "")  # the tests have no use for it
    event, name = read_event(), _plain_name(inputs.name)
    folder = Path(tempfile.mkdtemp(prefix="energy-", dir=os.environ.get("RUNNER_TEMP")))
    results, work = Results(), Path.cwd()
    try:
        work = Path(git(work, "rev-parse", "--show-toplevel"))
        code = (
            _merge(inputs.shards, folder) if inputs.shards else _gate(inputs, event, work, folder)
        )
        if (folder / "energy.json").exists():
            results = read_results(folder / "energy.json")
        problem = _problem(code, results, _CHANGED in inputs.arguments)
    except EnergyError as error:
        code, problem = 2, str(error)
    text = _summary(event, inputs.name, folder / "energy.md", problem)
    _append("GITHUB_STEP_SUMMARY", text)
    verdict = "error" if problem else headline(results)[0] or "measured"
    has_reports = results.records or results.shard
    artifact = f"{name}-shard-{results.shard.number}" if results.shard else name
    outputs = {"verdict": verdict, "name": artifact, "reports": folder if has_reports else ""}
    _append("GITHUB_OUTPUT", "".join(f"{key}={value}\n" for key, value in outputs.items()))
    if problem:
        _annotate("error", problem)
    if results.shard:  # the job that merges them speaks for all
        return code or bool(problem)
    if inputs.comment and event.pull_request:
        try:
            Comments(event.repository, event.pull_request, token).write(name, text)
        except EnergyError as error:
            _annotate(
                "warning",
                f"no comment was written ({error}). It needs `pull-requests: write`, which a "
                "fork's token never has; the job's summary has the verdicts",
            )
    if inputs.history_branch and event.on_default_branch:
        try:
            add_to_history(work, inputs.history_branch, name, results)
        except EnergyError as error:
            _annotate("error", f"the history branch was not updated: {error}")
            code = code or 2
    return code or bool(problem)


def _gate(inputs: Inputs, event: Event, work: Path, folder: Path) -> int:
    against = inputs.against or fetch_base(event, work)
    head = git(work, "rev-parse", "HEAD")
    if against and not inputs.against and Ref.find(against, work).commit == head:
        if event.pull_request:  # as under pull_request_target, which checks out the base branch
            raise EnergyError("the checkout lacks the pull request, so nothing would differ")
        against = None  # a tag, or a branch with no commit of its own
    if _CHANGED in inputs.arguments:
        against = against or "HEAD"
    options = [f"--energy-report={folder / f'energy.{kind}'}" for kind in _REPORTS]
    options += [f"--energy-against={against}"] if against else []
    return subprocess.run([sys.executable, "-m", "pytest", *options, *inputs.arguments]).returncode


def _merge(shards: Path, folder: Path) -> int:
    whole = merge_shards(sorted(shards.rglob("energy.json")))
    for kind in _REPORTS:
        write_report(whole, folder / f"energy.{kind}")
    return int(whole.fails)


def _problem(code: int, results: Results, needs_no_gated_test: bool) -> str | None:
    """Why the step fails, where the report's headline would not say so."""
    if code == 1 and results.fails:
        return None
    in_other_shards = results.shard and results.shard.tests
    has_gated = in_other_shards or any(r.gated for r in results.records)
    if code in (0, 5) and not (has_gated or needs_no_gated_test):
        return "no gated test ran, so nothing was judged"
    if code:
        return f"pytest ended with exit code {code}; the job's log says why"
    return None


def _summary(event: Event, name: str, report: Path, problem: str | None) -> str:
    text = report.read_text(encoding="utf-8") if report.exists() else ""
    if problem:  # its headline might be green
        text = (
            f"## ❌ Energy: the gate failed\n\n{as_text(problem[:200])}\n" + text.partition("\n")[2]
        )
    link = f" · [log and HTML report]({event.run_url})" if event.run_url else ""
    return f"{text}\n<sub>{as_text(name[:40])} at {event.commit[:8]}{link}</sub>\n"


def _plain_name(name: str) -> str:
    """Fit for a folder, an artifact and an HTML comment. Different names stay different."""
    plain = "-".join(re.findall(r"[A-Za-z0-9_]+(?:\.[A-Za-z0-9_]+)*", name))[:60]
    return (
        plain
        if plain == name
        else f"{plain or 'energy'}-{sha256(ascii(name).encode()).hexdigest()[:6]}"
    )


def _append(variable: str, text: str) -> None:
    if path := os.environ.get(variable):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)


def _annotate(level: str, text: str) -> None:
    """On one line, since the runner takes a line that starts with ``::`` for a command."""
    print(f"::{level} title=pytest-energy::{printable(text).replace('%', '%25')}", flush=True)
