"""--energy-against under xdist."""

import json
import shutil

import pytest
from records import unwrapped
from repositories import AGAINST, REPORT, commit, verdicts

from pytest_energy.plugin.lanes import Offer, Share, shares_for
from pytest_energy.sources.processor import usable_cpus

TESTS = """
    import os, shop

    @pytest.fixture(autouse=True)
    def log(request):
        if request.config.pluginmanager.has_plugin("energy-worker"):
            with open(os.environ["LOG"], "a") as file:
                print(request.node.name, os.environ["PYTEST_XDIST_WORKER"], file=file)

    @pytest.mark.parametrize("n", range(3))
    def test_it(energy, n):
        energy(shop.checkout if n == 1 else lambda: spend(1))
"""
SHOP = "from load import *\ndef checkout(): spend(1); hold({})"
EXPECTED = {("it[0]", None): "pass", ("it[1]", None): "regressed", ("it[2]", None): "pass"}


@pytest.fixture
def log(project, tmp_path, monkeypatch):
    """Gives which worker ran which test's pairs, in order."""
    monkeypatch.setenv("LOG", str(tmp_path / "log"))
    project.tests(TESTS)
    commit(project, {"shop.py": SHOP.format(0)})
    project.write("shop.py", SHOP.format(20))
    return lambda: [tuple(line.split()) for line in (tmp_path / "log").read_text().splitlines()]


def test_each_machine_runs_as_many_pairs_as_it_can_keep_apart():
    offers = {
        **{f"a{n}": Offer("estimating", 2, [], None) for n in range(3)},
        **{f"b{n}": Offer("with a sensor", 1, [], None) for n in range(2)},
        "c": Offer("without git", 8, [], "it has no checkout"),
    }
    assert shares_for(offers) == {
        "a0": Share(0, 3, 0),
        "a1": Share(1, 3, 1),
        "b0": Share(2, 3, None),
    }


@pytest.mark.skipif(usable_cpus() < 2, reason="two pairs need two cores")
def test_estimates_run_at_once_and_what_may_clash_waits_until_it_is_alone(project, log):
    project.tests(TESTS + """
    @pytest.mark.energy(exclusive=True)
    def test_exclusive(energy): energy(spend, 1)

    def test_clashes(energy):  # until the others are done
        assert "test_exclusive" in open(os.environ["LOG"]).read()
        energy(spend, 1)
    """)  # fmt: skip
    project.write("shop.py", SHOP.format(0))
    commit(project)
    project.write("shop.py", SHOP.format(20))
    options = "--energy-source=estimate", "--energy-tolerance=10000%", "-n2", "-k", "not [2]"

    project.run(AGAINST, REPORT, *options, plugins=["xdist"])

    found = verdicts(project)
    assert found.pop(("it[1]", None)) == "regressed"
    assert len(found) == 3 and set(found.values()) <= {"pass", "improved"}
    assert {("test_it[0]", "gw0"), ("test_it[1]", "gw1")} < set(log())
    tests = [test for test, _ in log()]
    assert not any(test.startswith("test_it") for test in tests[tests.index("test_exclusive") :])


def test_a_sensor_that_sees_the_machine_gets_one_pair_at_a_time(project, log, monkeypatch):
    monkeypatch.setenv("REACH", "1")
    result = project.run(AGAINST, REPORT, "-n2", plugins=["xdist"])
    assert verdicts(project) == EXPECTED
    assert {worker for _, worker in log()} == {"gw0"}
    unwrapped(result).fnmatch_lines(["*1 of 2 workers ran pairs*1 function changed, 1 measured*"])


def test_a_remote_worker_runs_pairs_in_its_own_checkout_if_it_has_one(project, log, tmp_path):
    shutil.copytree(project.path, tmp_path / "bare", ignore=shutil.ignore_patterns(".git"))
    shutil.copytree(project.path, tmp_path / "whole")
    workers = [
        f"--tx=popen//chdir={tmp_path / 'bare'}//id=bare",
        f"--tx=popen//chdir={tmp_path / 'whole'}//id=whole//env:OMP_NUM_THREADS=77",
    ]

    result = project.run(AGAINST, REPORT, "--dist=load", *workers, plugins=["xdist"])

    assert verdicts(project) == EXPECTED
    assert {worker for _, worker in log()} == {"whole"}
    machines = json.loads((project.path / "out.json").read_bytes())["machines"]
    assert [each["threads"] for each in machines.values()] == [77]
    unwrapped(result).fnmatch_lines(["*bare ran no pairs: it has no git checkout*"])


def test_a_worker_that_dies_while_it_compares_ends_the_run(project, log):
    project.write("conftest.py", """
        import os
        from pytest_energy.plugin import lanes
        lanes.Lane._follow = lambda *_: os._exit(3)
    """)  # fmt: skip
    result = project.run(AGAINST, REPORT, "-n1", plugins=["xdist"])
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*the xdist worker gw0 died while it was comparing*"])
