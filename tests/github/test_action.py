"""The GitHub Action, against stand-ins for the runner and gh, and a bare repository in a folder."""

import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from records import PASSED, REGRESSED, record, run
from repositories import commit, git, package
from stand_in_runner import ROOT, TOKEN, Runner, header_for, private_server

from pytest_energy import EnergyError
from pytest_energy.cli import main
from pytest_energy.github import api, fetch, gate, history
from pytest_energy.github.comment import Comments
from pytest_energy.github.event import Event
from pytest_energy.refs.history import accepted_since, current_commit
from pytest_energy.refs.ref import Ref
from pytest_energy.reports.formats import write_report
from pytest_energy.results.shard import Shard

BRANCH = "release/$(touch${IFS}run)`id`;'\"&"
MAIN, MERGE = "refs/heads/main", "refs/pull/7/merge"
GREEN, RED = record(check=PASSED), record(check=REGRESSED)
EVENT = Event("https://github.invalid", "o/r", "0" * 40, "main", False, "", pull_request=7)


@pytest.fixture
def runner(project, tmp_path, monkeypatch):
    return Runner(tmp_path, project.path, monkeypatch)


@pytest.fixture
def act(runner, monkeypatch):
    """Runs the action around a pytest that ends with this code and these results.

    `runner.ref` is then what pytest was to compare with.
    """

    def act(code, *records, shard=None, **inputs):
        def run_pytest(arguments, against, reports):
            assert not any(TOKEN in v or header_for(TOKEN) in v for v in os.environ.values())
            runner.ref = against and Ref.find(against, runner.checkout)
            for kind in ("json", "md") * bool(records):
                write_report(replace(run(*records), shard=shard), reports / f"energy.{kind}")
            return code

        monkeypatch.setattr(gate, "_run_pytest", run_pytest)
        return runner.run(**inputs)

    return act


@pytest.fixture
def pauses(monkeypatch):
    made = []
    monkeypatch.setattr(api, "time", SimpleNamespace(sleep=made.append, time=lambda: 1000))
    return made


def branch_off(project, runner, base="main"):
    """A pull request, and the commit that it started from."""
    package(project, 1, folder="shop")
    project.write("shop/__init__.py", "from .core import *")
    start = commit(project)
    if base != "main":
        git(project, "checkout", "-qb", base)
        start = commit(project, {"file": "released"})
    git(project, "checkout", "-qb", "topic")
    project.write("shop/core.py", "JOULES = 2")
    git(project, "commit", "-qam", "Double it")
    return runner.open_pull_request(base), start


@pytest.fixture
def pull_request(project, runner):
    request, _ = branch_off(project, runner)
    runner.start(MERGE, pull_request=request)
    return request


def has_history(runner):
    return bool(git(runner.remote, "branch", "--list", "history"))


def test_the_steps_gate_a_pull_request_and_keep_text_as_text(project, runner, site):
    project.tests(f"""
        import psutil, shop
        @pytest.mark.parametrize("text", ["@all <b> $(touch run)"])
        def test_it(energy, text):
            for process in (psutil.Process(), *psutil.Process().parents()):
                if process.pid == {os.getpid()}:
                    break
                assert {TOKEN!r} not in str(process.environ())
            energy(spend, shop.JOULES)
    """)
    # What the project installs may run whenever Python starts.
    (site / "sitecustomize.py").write_text(
        f"import os\nprint(os.environ, file=open({str(runner.folder / 'seen')!r}, 'a'), flush=True)"
    )
    request, _ = branch_off(project, runner, BRANCH)
    runner.start(MERGE, pull_request=request)
    arguments = "-p energy --deselect '$(touch run)' --deselect=`id`;*"
    assert runner.run(True, args=arguments, name="a --> @b\n", history_branch="history") == 1
    (comment,) = runner.comments
    marker, _, text = comment.partition("\n")
    assert re.fullmatch(r"<!-- pytest-energy: a-b-\w{6} -->", marker)
    assert text == runner.read("summary")
    assert text.startswith("## ❌ Energy grew from 1.00 J to 2.00 J")
    assert "`test_it.py::test_it[@all <b> $(touch run)]`<br>Interval" in text
    assert runner.outputs["verdict"] == "regressed"
    assert Path(runner.outputs["reports"], "energy.html").exists()
    assert not list(runner.folder.rglob("run")) and not git(runner.checkout, "status", "-s")
    assert TOKEN not in runner.read("seen") and not has_history(runner)


def test_shards_keep_quiet_and_the_job_that_merges_them_comments(runner, act, pull_request):
    ran, shards = {"id": os.environ["GITHUB_SHA"]}, runner.folder / "shards"
    for number, code, result in ((1, 1, RED), (2, 0, GREEN)):
        result = replace(result, id=f"test_{number}", commit=ran)
        assert act(code, result, shard=Shard(number, 2, tests=2)) == code
        assert (runner.outputs["name"], runner.comments) == (f"energy-shard-{number}", [])
        shutil.copytree(runner.outputs["reports"], shards / str(number))

    runner.start(MAIN, pull_request=pull_request)  # what counts is what the shards ran
    assert runner.run(shards=str(shards)) == 1
    assert [text.count("Energy grew from 1.00 J") for text in runner.comments] == [1]
    (shards / "1/energy.json").unlink()
    assert runner.run(shards=str(shards)) == 1
    assert ["shard 1 of 2 is missing" in text for text in runner.comments] == [True]
    of_main = replace(GREEN, commit={"id": os.environ["GITHUB_SHA"]})
    write_report(replace(run(of_main), shard=Shard(1, 1, tests=1)), shards / "2/energy.json")
    assert runner.run(shards=str(shards)) == 2 and "the checkout lacks" in runner.comments[0]


def test_no_green_comment_outlives_a_failed_run(runner, act, pull_request, monkeypatch):
    assert act(0, GREEN) == 0 and "✅" in runner.comments[0]

    def fails(code, cause):
        (comment,) = runner.comments
        return code and "❌" in comment and "✅" not in comment and cause in comment

    assert fails(act(4), "exit code 4")
    assert fails(act(1, GREEN), "exit code 1")
    assert fails(act(0, record(gated=False)), "no gated test ran")
    assert fails(act(0, GREEN, args="'"), "cannot be split")
    monkeypatch.setattr(gate, "run_gate", lambda *arguments: 137)
    assert fails(runner.run(), "did not run to its end")


def test_a_fork_gets_the_summary_and_is_compared_with_our_base(project, runner, act, capsys):
    request, start = branch_off(project, runner)
    request["head"]["repo"]["full_name"] = "Other/r"
    runner.start(MAIN, "topic", pull_request=request)
    fork = runner.folder / "Other/r"  # whose main has the change too
    git(project, "clone", "-q", "--bare", ".", str(fork))
    git(fork, "branch", "-f", "main", "topic")
    git(runner.checkout, "remote", "set-url", "origin", fork.as_uri())
    runner.patch.setenv("GITHUB_SERVER_URL", runner.folder.as_uri())
    assert act(0, GREEN, token="read-only", history_branch="history") == 0
    assert runner.ref.commit == start and not has_history(runner)
    assert "no regressions" in runner.read("summary") and not runner.comments
    said = capsys.readouterr().out
    assert "::warning title=pytest-energy::no comment was written" in said and "a fork's" in said


def test_a_long_comment_keeps_the_worst(runner, act, pull_request):
    records = [
        record(f"test_{i}_{'é' * 190}", check=replace(REGRESSED, new=2 + i)) for i in range(300)
    ]
    assert act(1, *records) == 1
    (comment,) = runner.comments
    assert "test_299_" in comment and "test_0_" not in comment and "left out" in comment


def test_the_command_runs_every_step(runner, act, pull_request, monkeypatch, capsys):
    act(1, RED, comment="false")
    assert not runner.comments
    monkeypatch.setenv("PYTEST_ENERGY_TOKEN", TOKEN)
    assert main(["github", "--comment=true", "--against=", "--shards="]) == 1
    assert "Energy grew" in runner.comments[0] and "the tests can read" in capsys.readouterr().out


@pytest.mark.parametrize("token", [TOKEN, "personal"])
def test_only_our_own_comment_of_that_name_is_replaced(runner, token):
    planted = {"user": {"login": "other", "type": "User"}, "body": "<!-- pytest-energy: a -->"}
    others = [{"id": i, "user": None, "body": "hello"} for i in range(100)]
    runner.serve(comments=[*others, {"id": 100, **planted}])
    for name, text in (("a", "first"), ("b", "other job"), ("a", "@file")):
        Comments(EVENT, token).write(name, text)
    assert [body.partition("\n")[2] for body in runner.comments[100:]] == ["", "@file", "other job"]


@pytest.mark.parametrize(
    ("host", "for_github_com"), [("github.com", TOKEN), ("o.ghe.com", TOKEN), ("git.invalid", "")]
)
def test_gh_takes_the_token_to_its_own_server(runner, monkeypatch, host, for_github_com):
    monkeypatch.setenv("GH_HOST", "elsewhere.invalid")
    Comments(replace(EVENT, server=f"https://{host}"), TOKEN).write("a", "text")
    assert runner.server["requests"] == [[host, TOKEN, for_github_com]] * 2


@pytest.mark.parametrize(
    ("faults", "waits"),
    [([{"status": 502}, {"status": 0}], [1, 4]),
     ([{}, {"status": 502}], [1]),  # asking who we are
     ([{}, {}, {"status": 502}], [1]),
     ([{"status": 403, "headers": ["Retry-After: 30"]}], [30]),
     ([{"status": 403, "body": {"documentation_url": "#secondary-rate-limits"}}], [60])],
)  # fmt: skip
def test_commenting_is_tried_again(runner, pauses, faults, waits):
    ours = {"id": 0, "user": {"login": "robot"}, "body": "<!-- pytest-energy: a -->\ngreen"}
    runner.serve(comments=[ours], faults=faults)
    Comments(EVENT, "personal").write("a", "red")
    assert (runner.comments, pauses) == (["<!-- pytest-energy: a -->\nred"], waits)


def test_a_comment_that_arrived_despite_an_error_is_not_added_twice(runner, pauses):
    runner.serve(faults=[{}, {"status": 504, "late": True}])
    Comments(EVENT, TOKEN).write("a", "red")
    assert len(runner.comments) == len(pauses) == 1


@pytest.mark.parametrize(
    ("fault", "tries", "cause"),
    [({"status": 502}, 4, "HTTP 502$"),
     ({"status": 401, "body": {"message": "Bad credentials"}}, 1, r"credentials \(HTTP 401\)$"),
     ({"status": 403, "body": {"message": "No"}}, 1, "needs `pull-requests: write`$"),
     ({"status": 403, "headers": ["X-Ratelimit-Remaining: 0", "X-Ratelimit-Reset: 4000"],
       "body": {"message": "API rate limit exceeded"}}, 1, r"exceeded \(HTTP 403\)$"),
     (None, 0, "lacks GitHub's `gh` program: install it$")],
)  # fmt: skip
def test_a_comment_that_fails_gives_the_true_cause(runner, pauses, fault, tries, cause):
    runner.serve(faults=[fault] * 9)
    if not fault:
        runner.patch.setenv("PATH", str(runner.remote))
    with pytest.raises(EnergyError, match=cause):
        Comments(EVENT, TOKEN).write("a", "red")
    assert len(runner.server["requests"]) == tries


def events_about(request):
    """Those that GitHub starts on the default branch, and whether each names the pull request."""
    ran = {"head_sha": request["head"]["sha"], "event": "pull_request", "pull_requests": [request]}
    yield {"pull_request": request}, True
    yield {"issue": {"number": 7, "pull_request": {}}}, True
    yield {"workflow_run": ran}, True
    yield {"workflow_run": ran | {"pull_requests": []}}, False


def test_no_event_passes_a_pull_request_that_is_not_checked_out(project, runner, act):
    request, _ = branch_off(project, runner, "release")
    git(project, "checkout", "-q", "main")
    commit(project, {"other": "main moves on"})
    runner.start()
    for event, is_named in events_about(request):
        runner.announce(MAIN, os.environ["GITHUB_SHA"], **event)
        runner.serve(comments=[])
        assert act(0, GREEN, history_branch="history") == 2 and runner.outputs["verdict"] == "error"
        assert f"the checkout lacks {request['head']['sha'][:8]}" in runner.read("summary")
        assert ["❌" in text for text in runner.comments] == [True] * is_named
    assert act(0, GREEN, against="HEAD") == 2 and not has_history(runner)


def test_a_pull_request_is_judged_under_any_event_and_never_recorded(project, runner, act):
    request, start = branch_off(project, runner, "release")
    runner.start(MAIN, MERGE)
    sha = os.environ["GITHUB_SHA"]
    for event, is_named in (*events_about(request), ({"inputs": {}}, False)):
        runner.announce(MAIN, sha, **event)
        runner.serve(comments=[])
        assert act(1, RED, history_branch="history") == 1
        assert (runner.ref.commit, len(runner.comments)) == (start if is_named else sha, is_named)
    assert not has_history(runner)


def test_a_merged_pull_request_is_not_compared_with_itself(project, runner, act):
    request, _ = branch_off(project, runner)
    git(project, "branch", "-f", "main", MERGE)
    runner.start(pull_request=request)
    assert act(0, GREEN) == 2 and "nothing would differ" in runner.comments[0]


@pytest.mark.parametrize("merged", ["by GitHub", "by the job", None])
def test_every_commit_since_the_merge_base_is_fetched(project, runner, act, monkeypatch, merged):
    monkeypatch.setattr(fetch, "_DEPTHS", ("--depth=2", "--unshallow"))
    base = commit(project)
    git(project, "checkout", "-qb", "topic")
    for message in ("First\n\nEnergy-Accept: far", "More", "More", "More"):
        git(project, "commit", "--allow-empty", "-m", message)
    git(project, "checkout", "-q", "main")
    later = commit(project, {"file": "later"})
    if merged:
        runner.start(MERGE, pull_request=runner.open_pull_request())
    else:
        runner.start("refs/heads/topic")
    if merged == "by the job":  # so the server lacks HEAD
        git(runner.checkout, "commit", "--allow-empty", "-m", "Local")
    assert act(0, GREEN) == 0 and runner.ref.commit == (later if merged else base)
    assert list(accepted_since(runner.ref)) == ["far"]


def test_a_push_and_a_queue_are_compared_with_what_came_before(project, runner, act):
    first = commit(project)
    last = commit(project)
    runner.start(before=first)
    assert act(0, GREEN) == 0 and runner.ref.commit == first
    runner.announce(MAIN, last, before="0" * 40)
    assert act(0, GREEN) == 0 and runner.ref is None
    runner.announce("refs/heads/queue", last, merge_group={"base_sha": first})
    assert act(0, GREEN) == 0 and runner.ref.commit == first
    runner.announce("refs/heads/queue", "1" * 40, merge_group={"base_sha": first})
    assert act(0, GREEN) == 2


@pytest.mark.parametrize("kept", [None, "the-checkouts-token"])
def test_a_private_repository_is_fetched_and_pushed_to(project, runner, act, capsys, kept):
    first = commit(project)
    commit(project)
    runner.start(before=first)
    with private_server(runner.folder, [kept or TOKEN]) as (url, received):
        git(runner.checkout, "remote", "set-url", "origin", f"{url}/o/r")
        if kept:
            header = f"AUTHORIZATION: {header_for(kept)}"
            git(runner.checkout, "config", f"http.{url}/.extraheader", header)
        else:  # the workflow is another server's
            assert act(0, GREEN) == 2 and received and not any(received)
        runner.patch.setenv("GITHUB_SERVER_URL", url)
        assert act(0, GREEN, history_branch="history") == 0
    assert runner.ref.commit == first and has_history(runner)
    assert header_for(TOKEN) not in runner.read("checkout/.git/config")
    assert ("persist-credentials: false" in capsys.readouterr().out) == bool(kept)


def test_the_history_follows_the_commits_and_survives_a_race(project, runner, act, monkeypatch):
    commits = []
    for _ in range(3):
        commit(project)
        commits.append(current_commit(project.path, project.path))
    first, second, third = (
        record(joules=i + 1, start=-i, commit=each, outcome="passed")
        for i, each in enumerate(commits)
    )
    runner.start()
    assert act(0, third, record("broke", outcome="failed"), history_branch=BRANCH) == 0
    make = history._commit

    def overtaken(*arguments):
        monkeypatch.setattr(history, "_commit", make)
        history.add_to_history(runner.checkout, BRANCH, "energy", run(first))
        return make(*arguments)

    monkeypatch.setattr(history, "_commit", overtaken)
    assert act(0, second, history_branch=BRANCH) == 0
    (result,) = json.loads(git(runner.remote, "show", f"{BRANCH}:energy/results.json"))["results"]
    assert [each["joules"] for each in (*result["history"], result)] == [1, 2, 3]
    page = git(runner.remote, "show", f"{BRANCH}:energy/index.html")
    assert re.findall(r"<title>\S+ J \((\w+): state", page) == [each["id"][:8] for each in commits]
    assert not git(runner.checkout, "status", "-s")
    with pytest.raises(EnergyError, match="holds other files"):
        history.add_to_history(runner.checkout, "main", "energy", run(first))


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflows_pass_actionlint(tmp_path):
    workflow = (ROOT / "examples/github-workflow.yml").read_text()
    files = {
        "action.yml": (ROOT / "action.yml").read_text(),
        ".github/workflows/example.yml": workflow,
        ".github/workflows/tests.yml": (ROOT / ".github/workflows/tests.yml").read_text(),
        ".github/workflows/shards.yml": (ROOT / "examples/github-shards.yml")
        .read_text()
        .replace("OWNER/pytest-energy@main", "./"),
        # With a local action, it checks the action's own file and inputs too.
        ".github/workflows/local.yml": workflow.replace("OWNER/pytest-energy@main", "./"),
    }
    commit(tmp_path, files)
    done = subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("name", ["github-workflow.yml", "github-shards.yml"])
def test_the_examples_leave_no_credentials_in_the_checkout(name):
    for job in yaml.safe_load((ROOT / "examples" / name).read_text())["jobs"].values():
        assert job["steps"][0]["with"] == {"persist-credentials": False}
