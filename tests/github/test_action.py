"""The GitHub Action, against a stand-in for gh and a bare repository in a folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from records import PASSED, REGRESSED, record, run
from repositories import commit, git, package

from pytest_energy import EnergyError
from pytest_energy.github import action, history
from pytest_energy.github.comment import Comments
from pytest_energy.github.event import read_event
from pytest_energy.github.fetch import fetch_base
from pytest_energy.refs.history import accepted_since, current_commit
from pytest_energy.refs.ref import Ref
from pytest_energy.reports.formats import write_report

ROOT = Path(__file__).parents[2]
BRANCH = "release/$(touch${IFS}run)`id`;'\"&"


class Runner:
    """A workflow's machine. `source` is where the test makes commits, and `remote` is GitHub."""

    def __init__(self, folder, source, monkeypatch):
        self.folder, self.source, self.patch = folder, source, monkeypatch
        self.remote, self.checkout = folder / "remote.git", folder / "checkout"
        git(folder, "init", "-q", "--bare", str(self.remote))
        (gh := folder / "bin/gh").parent.mkdir()
        gh.write_text(f"#!{sys.executable} -IS\n{(ROOT / 'tests/stand_in_gh.py').read_text()}")
        gh.chmod(0o755)
        (folder / "comments").write_text("[]")
        monkeypatch.setenv("PATH", str(gh.parent), prepend=os.pathsep)
        files = {"GH_COMMENTS": "comments", "GITHUB_EVENT_PATH": "event", "RUNNER_TEMP": "",
                 "GITHUB_OUTPUT": "output", "GITHUB_STEP_SUMMARY": "summary"}  # fmt: skip
        for name, file in files.items():
            monkeypatch.setenv(name, str(folder / file))
        monkeypatch.setenv("GITHUB_REPOSITORY", "o/r")

    def start(self, ref="refs/heads/main", **event):
        """As actions/checkout: one commit, detached."""
        git(self.source, "push", "-qf", str(self.remote), "refs/*:refs/*")
        sha = git(self.remote, "rev-parse", ref)
        shutil.rmtree(self.checkout, ignore_errors=True)
        git(self.folder, "init", "-q", "checkout")
        git(self.checkout, "remote", "add", "origin", self.remote.as_uri())
        git(self.checkout, "fetch", "-q", "--depth=1", "origin", sha)
        git(self.checkout, "checkout", "-q", sha)
        (self.folder / "event").write_text(
            json.dumps({"repository": {"default_branch": "main"}, **event})
        )
        (self.folder / "summary").write_text("")
        self.patch.setenv("GITHUB_SHA", sha)
        self.patch.setenv("GITHUB_REF", ref)
        self.patch.chdir(self.checkout)

    def start_pull_request(self, base="main"):
        """GitHub checks out a merge of the branch `topic` into its base."""
        git(self.source, "checkout", "-q", "--detach", base)
        git(self.source, "merge", "-q", "--no-ff", "--no-edit", "topic")
        git(self.source, "update-ref", "refs/pull/7/merge", "HEAD")
        self.start("refs/pull/7/merge", pull_request={"number": 7, "base": {"ref": base}})

    def run_steps(self, **given):
        """The shell steps of action.yml, as the runner would start them."""
        settings = yaml.safe_load((ROOT / "action.yml").read_text())
        inputs = {name: each["default"] for name, each in settings["inputs"].items()}
        inputs |= {"python": sys.executable, "token": "workflow", **given}
        for step in (step for step in settings["runs"]["steps"] if "run" in step):
            assert "${{" not in step["run"]
            variables = {
                n: inputs[re.fullmatch(r"\${{ inputs\.(\S+) }}", v)[1]]
                for n, v in step["env"].items()
            }
            command = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
            done = subprocess.run(
                command, env=os.environ | variables, capture_output=True, text=True
            )
        return done

    def read(self, name):
        return (self.folder / name).read_text(encoding="utf-8")

    @property
    def comments(self):
        return [each["body"] for each in json.loads(self.read("comments"))]

    @property
    def outputs(self):
        return dict(line.split("=", 1) for line in self.read("output").splitlines())


@pytest.fixture
def runner(project, tmp_path, monkeypatch):
    return Runner(tmp_path, project.path, monkeypatch)


def pull_request(project, runner, base="main"):
    package(project, 1, folder="shop")
    project.write("shop/__init__.py", "from .core import *")
    commit(project)
    git(project, "checkout", "-qB", base)
    git(project, "checkout", "-qb", "topic")
    project.write("shop/core.py", "JOULES = 2")
    commit(project)
    runner.start_pull_request(base)


def test_the_steps_gate_a_pull_request_and_keep_text_as_text(project, runner):
    project.tests("""
        import os, shop
        @pytest.mark.parametrize("text", ["@all <b> $(touch run)"])
        def test_it(energy, text):
            assert "workflow" not in os.environ.values()
            energy(spend, shop.JOULES)
    """)
    pull_request(project, runner, BRANCH)
    done = runner.run_steps(
        args="-p energy --deselect '$(touch run)' --deselect=`id`;*", name="a --> @b\n"
    )
    assert done.returncode == 1, done.stdout + done.stderr
    (comment,) = runner.comments
    marker, _, text = comment.partition("\n")
    assert re.fullmatch(r"<!-- pytest-energy: a-b-\w{6} -->", marker)
    assert text == runner.read("summary") and text.startswith(
        "## ❌ Energy grew from 1.00 J to 2.00 J"
    )
    assert "`test_it.py::test_it[@all <b> $(touch run)]`<br>Interval" in text
    assert runner.outputs["verdict"] == "regressed"
    assert Path(runner.outputs["reports"], "energy.html").exists()
    assert not list(runner.folder.rglob("run")) and not git(runner.checkout, "status", "-s")


def test_shards_keep_quiet_and_the_job_that_merges_them_comments(project, runner):
    project.tests("import shop\ndef test_it(energy): energy(spend, shop.JOULES)")
    pull_request(project, runner)
    for number, code in ((1, 1), (2, 0)):
        assert runner.run_steps(args=f"-p energy --energy-shard={number}/2").returncode == code
        assert (runner.outputs["name"], runner.comments) == (f"energy-shard-{number}", [])
        shutil.copytree(runner.outputs["reports"], runner.folder / f"shards/{number}")

    assert runner.run_steps(shards=str(runner.folder / "shards")).returncode == 1
    assert [text.count("Energy grew from 1.00 J") for text in runner.comments] == [1]
    (runner.folder / "shards/1/energy.json").unlink()
    assert runner.run_steps(shards=str(runner.folder / "shards")).returncode == 1
    assert ["shard 1 of 2 is missing" in text for text in runner.comments] == [True]


@pytest.fixture
def act(runner, monkeypatch):
    """Runs the action around a pytest that ends with this code and these results."""

    def act(code, *records, token="workflow", history_branch=None):
        def gate(inputs, event, work, folder):
            for kind in ("json", "md") * bool(records):
                write_report(run(*records), folder / f"energy.{kind}")
            return code

        monkeypatch.setattr(action, "_gate", gate)
        monkeypatch.setenv(action.TOKEN_VARIABLE, token)
        return action.run_action(action.Inputs([], "energy", None, True, history_branch))

    return act


@pytest.mark.parametrize(
    ("code", "records", "cause"),
    [(4, [], "exit code 4"), (1, [record(check=PASSED)], "exit code 1"),
     (0, [record(gated=False)], "no gated test ran")],
)  # fmt: skip
def test_no_green_comment_outlives_a_failed_run(project, runner, act, code, records, cause):
    pull_request(project, runner)
    assert act(0, record(check=PASSED)) == 0 and "✅" in runner.comments[0]
    assert act(code, *records) != 0
    (comment,) = runner.comments
    assert "❌" in comment and "✅" not in comment and cause in comment


def test_a_fork_gets_the_summary_and_no_failure(project, runner, act, capsys):
    pull_request(project, runner)
    assert act(0, record(check=PASSED), token="read-only", history_branch="history") == 0
    assert "no regressions" in runner.read("summary") and not runner.comments
    assert "::warning title=pytest-energy::no comment was written" in capsys.readouterr().out
    assert "history" not in git(runner.remote, "branch")


def test_a_long_comment_keeps_the_worst(project, runner, act):
    pull_request(project, runner)
    records = [
        record(f"test_{i}_{'é' * 99}", check=replace(REGRESSED, new=2 + i)) for i in range(900)
    ]
    assert act(1, *records) == 1
    (comment,) = runner.comments
    assert "test_899_" in comment and "test_0_" not in comment and "left out" in comment


@pytest.mark.parametrize("token", ["workflow", "personal"])
def test_only_our_own_comment_of_that_name_is_replaced(runner, token):
    planted = {"user": {"login": "other", "type": "User"}, "body": "<!-- pytest-energy: a -->"}
    others = [{"id": i, "user": None, "body": "hello"} for i in range(100)] + [
        {"id": 100, **planted}
    ]
    (runner.folder / "comments").write_text(json.dumps(others))
    for name, text in (("a", "first"), ("b", "other job"), ("a", "@file")):
        Comments("o/r", 7, token).write(name, text)
    assert [body.partition("\n")[2] for body in runner.comments[100:]] == ["", "@file", "other job"]


@pytest.mark.parametrize("merged", [True, False])
def test_every_commit_since_the_merge_base_is_fetched(project, runner, merged):
    base = commit(project)
    git(project, "checkout", "-qb", "topic")
    git(project, "commit", "--allow-empty", "-m", "First\n\nEnergy-Accept: far")
    for _ in range(55):
        git(project, "commit", "--allow-empty", "-m", "More")
    git(project, "checkout", "-q", "main")
    later = commit(project, {"file": "later"})
    runner.start_pull_request() if merged else runner.start("refs/heads/topic")
    ref = Ref.find(fetch_base(read_event(), runner.checkout), runner.checkout)
    assert ref.commit == (later if merged else base) and list(accepted_since(ref)) == ["far"]


def test_a_push_is_compared_with_what_it_replaced(project, runner):
    first = commit(project)
    commit(project)
    commit(project)
    runner.start(before=first)
    assert Ref.find(fetch_base(read_event(), runner.checkout), runner.checkout).commit == first
    runner.start(before="0" * 40)
    assert fetch_base(read_event(), runner.checkout) is None


def test_a_checkout_of_the_base_is_not_compared_with_itself(project, runner):
    commit(project)
    runner.start(pull_request={"number": 7, "base": {"ref": "main"}})
    assert runner.run_steps().returncode == 2 and "nothing would differ" in runner.comments[0]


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
