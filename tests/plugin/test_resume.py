"""``--energy-resume`` takes a journal's results only where they are still true."""

import os
import time

import pytest
from repositories import REPORT, commit, git, install

from pytest_energy.errors import ResultsFileError
from pytest_energy.plugin.resume import Resume
from pytest_energy.results.machine import key_of
from pytest_energy.results.record import Record

RESUME = "--energy-resume=journal"
MACHINE = {"cpu": "Any"}


def test_a_killed_run_resumes(project, monkeypatch):
    project.tests("""
        import os

        @pytest.mark.parametrize("joules", [1, 2, 3])
        def test_it(energy, joules, tmp_path):
            (tmp_path / "scratch").write_text("made by the run")
            if joules == 3 and "GO" not in os.environ:
                os._exit(9)
            with open(f"output{joules}.txt", "w") as file:
                file.write("made by the run")
            energy(spend, joules)
    """)
    project.write("out.json", "")
    assert project.run(RESUME, REPORT).ret == 9
    with (project.path / "journal").open("a") as journal:
        journal.write('\n{"records": [{"id": "torn')
    monkeypatch.setenv("GO", "1")
    project.run(RESUME, REPORT, "-q", "-n1", plugins=["xdist"]).assert_outcomes(passed=1)
    assert [result["joules"] for result in project.results()] == pytest.approx([1, 2, 3])
    assert not (project.path / "journal").exists()


def test_an_installed_suite_is_measured_again_after_its_data_changed(project, site):
    tests = """
from pathlib import Path
from load import spend
def test_it(energy): energy(spend, int(Path(__file__).with_name("joules.txt").read_text()))
def test_fails(): assert False
"""
    files = {"shop/__init__.py": "", "shop/test_shop.py": tests, "shop/joules.txt": "1"}
    install(site, "shop", "1.0", files)
    options = "--pyargs", "shop", RESUME, REPORT, "-o", "pythonpath=."
    project.run(*options, "-n1", plugins=["xdist"]).assert_outcomes(passed=1, failed=1)
    (site / "shop/joules.txt").write_text("20")
    project.run(*options).assert_outcomes(passed=1, failed=1)
    assert [r["joules"] for r in project.results() if r["gated"]] == pytest.approx([20])


@pytest.fixture
def start(pytester, monkeypatch):
    """Begins a run in this process, as far as reading the journal."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makeini("[pytest]")

    def start(*arguments, journal="journal"):
        config = pytester.parseconfig("-p", "energy", f"--energy-resume={journal}", *arguments)
        resume = Resume(pytester.path / journal, MACHINE)
        resume.pytest_configure(config)
        return resume

    return start


def finish_a_test(resume):
    figures = {"joules": 1, "provenance": "measured"}
    resume.note([Record.from_dict({"id": "test_it", "machine": key_of(MACHINE), **figures})])


def edit(file):
    """Clearly later than the journal's last line, however coarse the file system's clock is."""
    with file.open("a") as text:
        text.write("1")
    os.utime(file, (time.time() + 60,) * 2)


def assert_outdated(resume, cause):
    (note,) = resume.notes
    assert not resume.done and cause in note
    finish_a_test(resume)


def test_a_changed_file_is_named_and_an_output_is_no_change(start, pytester):
    options = REPORT, "--junitxml=junit.xml", "--energy-save=saved.json"
    files = {name: pytester.path / name for name in ("code.py", "data/a.csv", "data/b.csv")}
    pytester.mkdir("data")
    for name in ("code.py", "data/a.csv", "out.json", "junit.xml", "saved.json"):
        (pytester.path / name).write_text("1")
    finish_a_test(start(*options))

    for name in ("out.json", "junit.xml", "saved.json"):
        (pytester.path / name).write_text("2")
    files["code.py"].write_text("1")
    resume = start(*options, "-qx", "-k", "it", "code.py")
    assert (list(resume.done), resume.notes) == (["test_it"], [])

    for file in files.values():
        edit(file)
        assert_outdated(start(*options), file.name)
    files["data/a.csv"].unlink()
    assert_outdated(start(*options), "a.csv")
    assert start(*options).done


def test_a_verdict_is_not_kept_under_other_rules_or_beside_another_side(start, pytester, tmp_path):
    finish_a_test(start())
    assert_outdated(start("--energy-tolerance=1%"), "the options")

    baseline = tmp_path / "base.json"
    for options in (["--energy-baseline"], ["--energy-baseline", "--energy-save"]):
        baseline.write_text("1")
        options = [f"{option}={baseline}" for option in options]
        assert_outdated(start(*options), "the options")
        assert start(*options).done
        edit(baseline)
        assert_outdated(start(*options), "base.json")

    commit(pytester)
    git(pytester, "branch", "old")
    assert_outdated(start("--energy-against=old"), "the options")
    git(pytester, "commit", "--allow-empty", "-m", "Slower\n\nEnergy-Accept: *")
    assert_outdated(start("--energy-against=old"), "Energy-Accept")
    git(pytester, "branch", "-f", "old")
    assert_outdated(start("--energy-against=old"), "the ref")


def test_a_dependency_that_was_upgraded_or_edited_is_a_change(start, site, monkeypatch):
    install(site, "speedy", "1.0", {"speedy.py": ""})
    monkeypatch.syspath_prepend(site)
    resume = start()
    __import__("speedy")
    finish_a_test(resume)
    assert start().done
    (site / "speedy.py").write_text("slow = True")
    assert_outdated(start(), "speedy.py")
    install(site, "speedy", "2.0", {})
    assert_outdated(start(), "the installed packages")


def test_another_file_is_not_taken_for_a_journal(start, pytester):
    with pytest.raises(ResultsFileError, match="not a journal"):
        start(journal="tox.ini")
    assert (pytester.path / "tox.ini").read_text() == "[pytest]"
