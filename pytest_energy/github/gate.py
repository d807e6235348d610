"""The step that runs the tests, or merges the shards, and says what came of it."""

import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from ..errors import EnergyError
from ..gate.shards import merge_shards
from ..reports.findings import headline
from ..reports.formats import write_report
from ..reports.markdown import as_text
from ..results.file import Results, read_results
from .event import Event
from .job import Folder, Inputs, annotate, append, set_outputs

_CHANGED = "--energy-changed"
_REPORTS = ("json", "md", "html")


def run_gate(inputs: Inputs, event: Event, folder: Folder) -> int:
    """Write the reports, the summary, the comment's text and the outputs. Gives the exit code."""
    checkout, results = folder.read_checkout(), Results()
    folder.reports.mkdir(exist_ok=True)
    try:
        if checkout.problem:
            raise EnergyError(checkout.problem)
        arguments = _split(inputs.arguments)
        if inputs.shards:
            code = _merge(inputs.shard_reports, folder.reports)
        else:
            code = _run_pytest(arguments, checkout.against, folder.reports)
        if folder.results.exists():
            results = read_results(folder.results)
        problem = _problem(code, results, _CHANGED in arguments)
    except EnergyError as error:
        code, problem = 2, str(error)
    link = f" · [log and HTML report]({event.run_url})" if event.run_url else ""
    text = _summary(folder.reports / "energy.md", problem)
    text += f"\n<sub>{as_text(inputs.name[:40])} at {checkout.commit[:8]}{link}</sub>\n"
    append("GITHUB_STEP_SUMMARY", text)
    if results.shard:  # the job that merges them speaks for all
        folder.comment.unlink()
    else:
        folder.comment.write_text(text, encoding="utf-8")
    set_outputs(
        verdict="error" if problem else headline(results)[0] or "measured",
        name=inputs.plain_name + (f"-shard-{results.shard.number}" if results.shard else ""),
        reports=folder.reports if results.records or results.shard else "",
    )
    if problem:
        annotate("error", problem)
    return code or int(bool(problem))


def _split(arguments: str) -> list[str]:
    try:
        return shlex.split(arguments)
    except ValueError as error:
        raise EnergyError(f"args cannot be split into words: {error}") from None


def _run_pytest(arguments: Sequence[str], against: str | None, reports: Path) -> int:
    if _CHANGED in arguments:
        against = against or "HEAD"
    options = [f"--energy-report={reports / f'energy.{kind}'}" for kind in _REPORTS]
    options += [f"--energy-against={against}"] if against else []
    return subprocess.run([sys.executable, "-m", "pytest", *options, *arguments]).returncode


def _merge(shards: Sequence[Path], reports: Path) -> int:
    whole = merge_shards(shards)
    for kind in _REPORTS:
        write_report(whole, reports / f"energy.{kind}")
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


def _summary(report: Path, problem: str | None) -> str:
    text = report.read_text(encoding="utf-8") if report.exists() else ""
    if not problem:
        return text
    details = text.partition("\n")[2]  # its headline might be green
    return f"## ❌ Energy: the gate failed\n\n{as_text(problem[:200])}\n{details}"
