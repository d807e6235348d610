"""The search on histories of every shape, and the command on real processes."""

import random
import subprocess
import sys
from types import SimpleNamespace

import pytest
from repositories import commit, git, package, snapshot
from sampling import ANY, RULES, turns_of

from pytest_energy.gate.finding import Finding
from pytest_energy.gate.paired import pair_sample
from pytest_energy.gate.samples import Samples
from pytest_energy.refs.bisection import Culprit, forks, search
from pytest_energy.refs.culprit import Search
from pytest_energy.results.metrics import JOULES


def history(folder, parents):
    """One commit for each list of parents' positions."""
    commit(folder)
    tree, commits = git(folder, "write-tree"), []
    for index, each in enumerate(parents):
        options = [word for parent in each for word in ("-p", commits[parent])]
        commits.append(git(folder, "commit-tree", *options, "-m", str(index), tree))
    return commits


@pytest.mark.parametrize("seed", range(3))
def test_the_first_bad_commit_is_found_through_merges(tmp_path, seed):
    chance, parents = random.Random(seed), [[]]
    for index in range(1, 40):
        parents.append(
            [index - 2, index - 1] if index % 4 == 3 else [max(0, index - 1 - index % 4 // 2)]
        )
    commits = history(tmp_path, parents)
    for first in chance.sample(range(1, 40), 4):
        bad, tried = {first}, []
        for index in range(first, 40):
            bad |= {index} if bad & set(parents[index]) else set()

        def state_of(each, _, bad=bad, tried=tried):
            tried.append(each)
            return "bad" if commits.index(each) in bad else "good"

        assert search(tmp_path, commits[0], commits[-1], state_of) == Culprit(commits[first], [])
        assert len(tried) <= 7


@pytest.mark.parametrize(("first", "unjudged"), [(3, []), (18, []), (13, [12, 11, 10, 9, 8])])
def test_broken_commits_are_skipped_and_never_blamed_alone(tmp_path, first, unjudged):
    commits = history(tmp_path, [[], *([index] for index in range(20))])

    def state_of(each, _):
        index = commits.index(each)
        return "skipped" if 8 <= index <= 12 else "bad" if index >= first else "good"

    found = search(tmp_path, commits[0], commits[-1], state_of)
    assert found == Culprit(commits[first], [commits[index] for index in unjudged])


def test_a_branch_from_before_the_good_commit_is_not_held_against_it(tmp_path):
    fork, branch, good, merge, last = history(tmp_path, [[], [0], [0], [2, 1], [3]])
    states = {branch: "bad", merge: "good"}  # the branch lacks an improvement
    assert search(tmp_path, good, last, lambda each, _: states[each]) == Culprit(last, [])
    assert search(tmp_path, good, last, lambda each, _: "bad") == Culprit(merge, [])
    assert (forks(tmp_path, good, merge), forks(tmp_path, good, last)) == ([(fork, branch)], [])


def test_a_close_call_is_measured_again_for_longer(tmp_path):
    class Sides:
        def compare(self, ref, keys, budget):
            budgets.append(budget)
            ratios = [1.1] * 3 if budgets[1:] else [1, 1.1, 1.2]
            pairs = [pair_sample(ANY, ANY, turns_of({}, {"joules": each})) for each in ratios]
            return {"key": Finding(samples={"": Samples(pairs=pairs)})}

    budgets, tests = [], {"key": SimpleNamespace(rules=RULES)}
    search = Search(SimpleNamespace(tests=tests, options=SimpleNamespace(time_budget=30)), print)
    search._sides, search._work = Sides(), tmp_path
    assert search._measure("b", {"key"})["key", "", JOULES].verdict == "regressed"
    assert budgets == [30, 60]


def bisect(*arguments):
    command = [sys.executable, "-m", "pytest_energy", "bisect", *arguments, "-p", "energy"]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_command_leaves_the_checkout_alone(project):
    project.ini("pythonpath = src")
    commits = []
    for joules in (1, 2, "broken", 2, 2):
        package(project, joules)
        commits.append(commit(project, {"requirements.txt": f"absent=={len(commits)}"}))
    package(project, 0.5)  # the working tree gives its tests, and none of its code
    project.tests("import shop\ndef test_it(benchmark): benchmark(spend, shop.JOULES)")
    before = git(project, "diff"), snapshot(project.path / ".git")

    done = bisect(commits[0], "--", "--energy-benchmarks")

    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"the first commit that regressed: {commits[1]} state\n")
    assert "test_it.py::test_it: Energy grew from 1.00 J to 2.00 J" in done.stdout
    assert "skipped: " in done.stderr and "NameError" in done.stderr
    assert snapshot(project.path / ".git") == before[1] and git(project, "diff") == before[0]

    done = bisect(commits[3], commits[4], "--", "--energy-benchmarks")
    assert done.returncode == 1 and done.stdout.startswith("could not tell")
    assert "requirements.txt changed, to no effect without --energy-install" in done.stdout


@pytest.mark.parametrize(
    ("commits", "message"),
    [([], "bisect takes GOOD"), (["HEAD", "HEAD~1"], "no ancestor"), (["HEAD"], "the same commit"),
     (["nowhere"], "no commit 'nowhere'"), (["HEAD~1"], "select no gated test")],
)  # fmt: skip
def test_what_cannot_be_bisected(project, commits, message):
    project.tests("def test_it(): pass")
    commit(project)
    commit(project)
    done = bisect(*commits, "--")
    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr
