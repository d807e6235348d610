"""--energy-save and --energy-baseline."""

import json
import os
import subprocess
import sys

import pytest
from records import unwrapped
from repositories import commit

from pytest_energy.cli import main

SAVE, GATE = "--energy-save=base.json", "--energy-baseline=base.json"
REPORT = "--energy-report=out.json"


def layers(project, joules=1.0, megabytes=5, name="test_a"):
    project.tests(f"""
        def {name}(energy):
            energy(lambda: spend({joules}) or hold({megabytes}))

        @pytest.mark.energy(memory={sys.platform == "linux"})  # elsewhere the first hides its peak
        def {name}_steady(energy):
            energy(spend, 1)
    """)


@pytest.fixture
def saved(project):
    layers(project)
    assert project.run(SAVE, GATE, "--energy-strict").ret == 0
    return project


def edit(project, change):
    path = project.path / "base.json"
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def move_to_another_machine(data, **differences):
    (machine,) = data["machines"].values()
    data["machines"] = {"other": {**machine, **differences}}
    for record in data["results"]:
        record["machine"] = "other"


def test_no_regression(saved):
    saved.tests("""
        def test_a(energy): energy(lambda: spend(1.03) or hold(5))
        def test_a_steady(energy): energy(spend, 0.4)
    """)
    assert saved.run(GATE, REPORT, "--energy-strict").ret == 0
    assert [record["verdict"] for record in saved.results()] == ["pass", "improved"]


def test_twice_the_work_fails_its_own_test_and_keeps_its_baseline(saved):
    layers(saved, joules=2)
    reports = [f"--energy-report=out.{kind}" for kind in ("md", "html", "csv")]
    result = saved.run(GATE, SAVE, "--junitxml=junit.xml", *reports, "--energy-grid-intensity=400")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["Energy grew from 1.00 J to 2.00 J (+100.0%).", "Interval *"])
    assert '<failure message="Failed: Energy grew' in (saved.path / "junit.xml").read_text()
    kept = [(record["joules"], len(record["history"])) for record in saved.results("base.json")]
    assert kept == [(pytest.approx(1), 0), (pytest.approx(1), 1)]
    for kind in ("md", "html", "csv"):
        text = (saved.path / f"out.{kind}").read_text(encoding="utf-8").lower().replace("₂", "2")
        assert all(word in text for word in ("regressed", "test_it.py::test_a", "co2"))
    lenient = saved.run(GATE, REPORT, "--energy-tolerance=150%")
    assert {each["checks"]["joules"]["verdict"] for each in saved.results()} == {"pass"}
    assert lenient.ret == 0 or sys.platform != "linux"  # elsewhere memory may be a lower bound


def test_without_its_commit_another_machines_baseline_fails_until_it_is_saved(saved):
    edit(saved, lambda data: move_to_another_machine(data, cpu="Other CPU"))
    layers(saved, joules=5, megabytes=45)
    result = saved.run(GATE, SAVE, REPORT, "-q")
    result.assert_outcomes(failed=2)
    unwrapped(result).fnmatch_lines(["*another machine (cpu Other CPU there*--energy-save*"])
    result.stdout.fnmatch_lines(["Peak memory grew from * MiB to 4* MiB (*"])
    assert saved.run(SAVE).ret == 0
    assert len({record["machine"] for record in saved.results("base.json")}) == 2


def test_the_baselines_commit_settles_what_its_figures_cannot(project):
    project.tests("""
        import shop
        def test_slower(energy): energy(spend, shop.JOULES)
        def test_same(energy): energy(spend, 1)
    """)
    project.write("shop.py", "JOULES = 1")
    commit(project)
    project.run(SAVE)
    edit(project, lambda data: move_to_another_machine(data, cpu="Other CPU"))
    project.tests("import shop\ndef test_unsaved(energy): energy(spend, shop.JOULES)", "test_2.py")
    commit(project, {"shop.py": "JOULES = 1.3"})
    project.run(GATE, REPORT, "-n1", plugins=["xdist"]).assert_outcomes(passed=1, failed=2)
    assert [r["verdict"] for r in project.results()] == ["regressed", "pass", "regressed"]


def test_no_fixture_is_alive_and_no_mock_is_lifted_while_a_regression_is_confirmed(project):
    tests = """
        import os, threading, time
        from unittest import mock

        @pytest.fixture(scope="session")
        def lock():
            os.mkdir("lock")
            yield
            os.rmdir("lock")

        @pytest.fixture
        def watched():
            seen, done = set(), threading.Event()
            def watch():
                while not done.wait(0.0001):
                    seen.add(os.getlogin)
            with mock.patch("os.getlogin") as fake:
                (thread := threading.Thread(target=watch)).start()
                yield
                done.set()
                thread.join()
            assert seen <= {{fake}}

        def test_it(energy, lock, watched): energy(spend, {})
    """
    project.tests(tests.format(1))
    project.run(SAVE)
    project.tests(tests.format(2.0))
    result = project.run(GATE)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Energy grew*", "*from 2 processes*"])


def test_a_renamed_test_is_not_taken_for_a_new_one(saved):
    saved.tests("def test_b(energy): energy(spend, 9)\ndef test_a_steady(energy): energy(spend, 1)")
    result = saved.run(GATE, SAVE)
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["Not compared: it is not in the baseline, and it was saved out*"])
    assert main(["compare", "base.json", "base.json"]) == 1  # it is no run that passed


def test_a_new_test_fails_only_when_strict(saved):
    saved.tests("def test_new(energy): energy(spend, 1)", "test_more.py")
    result = saved.run(GATE)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["verdicts: 1 new, 2 pass"])
    saved.run(GATE, "--energy-strict").assert_outcomes(passed=2, failed=1)


@pytest.mark.parametrize(
    ("text", "option", "message"),
    [
        (None, GATE, "*does not exist*"),
        ("{", GATE, "*damaged*"),
        ("{", SAVE, "*damaged*"),
        ('{"format": 99}', SAVE, "*newer*"),
    ],
)
def test_an_unusable_baseline_stops_the_run(project, text, option, message):
    layers(project)
    if text:
        project.write("base.json", text)
    result = project.run(option)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
    assert text is None or (project.path / "base.json").read_text() == text


def test_a_regression_that_a_fresh_process_does_not_show_passes(saved):
    saved.tests("""
        import os

        def test_a(energy):
            energy(spend, 1 if os.path.exists("ran") else 3)
            open("ran", "w").close()
    """)
    assert saved.run(GATE, REPORT, "--energy-strict").ret == 0
    assert saved.results()[0]["joules"] == 1


@pytest.mark.skipif(
    not os.path.exists("/proc/self/schedstat"), reason="only Linux tells of waiting"
)
def test_a_save_beside_busy_programs_says_so_and_proves_no_pass(project, monkeypatch):
    """Everything is held to one CPU, so that the run is crowded on any machine."""
    monkeypatch.setenv("REAL_PACE", "1")
    cpu = f"import os; os.sched_setaffinity(0, [{min(os.sched_getaffinity(0))}])"
    project.write("conftest.py", cpu)
    tests = "import random\ndef test_it(energy): energy(lambda: spend({} * random.expovariate(1)))"
    project.tests(tests.format(1))
    hogs = [subprocess.Popen([sys.executable, "-c", f"{cpu}\nwhile 1: pass"]) for _ in range(2)]
    try:
        result = project.run(SAVE, "--energy-min-time=0.5")
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()
    result.stdout.fnmatch_lines(["*other programs crowded the machine during 1 saved result*"])
    project.tests(tests.format(1.0))
    assert project.run(GATE, REPORT).ret == 1
    assert "saved while other programs crowded" in project.results()[0]["checks"]["joules"]["note"]
