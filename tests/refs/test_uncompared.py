"""Green means that the change was looked at: what keeps a test from being compared fails it."""

import json
import signal
import subprocess
import sys

import pytest
from records import unwrapped
from repositories import AGAINST, REPORT, commit, package, verdicts
from simulators import eventually

from pytest_energy.cli import main


def report(project):
    return json.loads((project.path / "out.json").read_text())


def test_a_cause_that_many_tests_share_is_told_once_and_can_be_accepted(project):
    project.tests("""
        import shop
        @pytest.mark.parametrize("number", range(6))
        def test_many(energy, number): energy(shop.price)
        def test_accepted(energy): energy(shop.price)
        def test_fine(energy): energy(spend, 1)

        @pytest.mark.energy
        class TestOld(__import__("unittest").TestCase):
            def test_skipped(self): self.skipTest("not today")
    """)
    project.write("shop.py", "def price(): raise RuntimeError('no tariff')")
    commit(project)
    project.write("shop.py", "import load\ndef price(): load.spend(1)")
    result = project.run(AGAINST, REPORT, "--energy-accept=test_accepted", "--junitxml=out.xml")
    result.assert_outcomes(passed=2, failed=6, skipped=1)
    found = verdicts(project)
    assert (found.pop(("fine", None)), found.pop(("accepted", None))) == ("pass", "accepted")
    assert set(found.values()) == {"inconclusive"}
    assert unwrapped(result).str().count("no tariff") == 1
    unwrapped(result).fnmatch_lines(["*does not run on main: RuntimeError*--energy-accept*"])
    assert (project.path / "out.xml").read_text().count("<failure") == 6


def test_only_tests_of_code_that_the_ref_lacks_are_new(project):
    project.write("shop/__init__.py", "class Cart:\n    def total(self): pass\nCODECS = ['a']")
    project.write("shop/fast.py", "from . import built_from_c")
    project.tests("def test_old(energy): energy(spend, 1)")
    commit(
        project,
        {".gitignore": "built_from_c.py\n*.ignored\n__pycache__\nout.json\nstd*\nrunpytest*"},
    )
    project.write("shop/built_from_c.py", "")
    project.write("shop/extra.py", "")
    project.write("big.ignored", "")
    project.write(
        "shop/__init__.py",
        """
        class Cart:
            def total(self, rounded=False): return 1
            def clear(self): pass
        def discount(): pass
        CODECS = ["a", "b"]
        """,
    )
    project.tests(
        """
        from shop import Cart, discount
        @pytest.fixture
        def price(): return discount()
        def test_name(energy, price): energy(spend, 1)
        def test_only_beside_it(energy): Cart(); energy(spend, 1)
        """,
        "test_2.py",
    )
    project.tests(
        """
        import glob, shop
        def test_module(energy): import shop.extra; energy(spend, 1)
        def test_method(energy): shop.Cart().clear(); energy(spend, 1)
        def test_keyword(energy): shop.Cart().total(rounded=True); energy(spend, 1)
        @pytest.mark.parametrize("codec", [*shop.CODECS, *glob.glob("*.ignored")])
        def test_case(energy, codec): energy(spend, 1)

        def test_not_built(energy): import shop.fast; energy(spend, 1)
        def test_behaviour(energy): assert shop.Cart().total() == 1; energy(spend, 1)
        """,
        "test_3.py",
    )
    result = project.run(AGAINST, REPORT, "test_2.py", "test_3.py")
    result.assert_outcomes(passed=6, failed=4)
    assert {name: verdict for (name, _), verdict in verdicts(project).items()} == {
        "name": "new", "module": "new", "method": "new", "keyword": "new", "case[a]": "pass",
        "case[b]": "new", "not_built": "inconclusive", "behaviour": "inconclusive",
        "only_beside_it": "inconclusive", "case[big.ignored]": "inconclusive",
    }  # fmt: skip
    unwrapped(result).fnmatch_lines(["*built_from_c*--energy-install*"])


def test_like_is_compared_with_like_whatever_the_ids(project):
    project.tests("""
        import os, random, shop
        sizes = [(size,) for size in (1, 2, 4, 8)]
        random.shuffle(sizes)  # as a set would have them

        @pytest.mark.parametrize("case", sizes)
        def test_shuffled(energy, case): energy(spend, case[0] * shop.JOULES ** (case == (4,)))

        @pytest.mark.parametrize("pid", [os.getpid()])
        def test_unstable(energy, pid): energy(spend, 1)
    """)
    package(project, 1, folder="shop")
    commit(project)
    package(project, 3, folder="shop")
    result = project.run(AGAINST, REPORT)
    *shuffled, unstable = project.results()
    assert sorted((round(r["joules"], 6), r["verdict"]) for r in shuffled) == [
        (1, "pass"), (2, "pass"), (8, "pass"), (12, "regressed"),
    ]  # fmt: skip
    assert unstable["checks"]["joules"]["blocks"]
    result.stdout.fnmatch_lines(["*test_unstable[[]*", "Not compared: its id or its param*"])


def test_a_crash_fails_its_own_test_and_every_report_says_what_is_missing(project, capsys):
    tests = """
        import ctypes, os
        @pytest.fixture
        def crashing(): {1}
        def test_exits(energy): {0}; energy(spend, 1)
        def test_segfaults(energy, crashing): energy(spend, 1)
        def test_raises(energy): energy(spend, 1); {2}
        def test_fine(energy): energy(spend, 1)
    """
    project.tests(tests.format("pass", "pass", "pass"))
    commit(project)
    project.tests(tests.format("os._exit(0)", "ctypes.string_at(0)", "1 / 0"))
    result = project.run(AGAINST, REPORT, "--energy-report=out.md")
    result.assert_outcomes(passed=1, failed=3)
    assert verdicts(project)["fine", None] == "pass"
    assert list(report(project)["missing"].values()) == [
        "its process ended with exit code 0",
        f"its process died: {signal.strsignal(signal.SIGSEGV)}",
        "it failed before it could be judged",
    ]
    text = (project.path / "out.md").read_text(encoding="utf-8")
    assert "no regressions" not in text and "test_exits" in text and "test_raises" in text
    assert main(["compare", "out.json", "out.json"]) == 1


def test_sigterm_keeps_what_the_pairs_had_settled(project, tmp_path, monkeypatch):
    monkeypatch.setenv("FEWEST_PAIRS", "2")
    project.tests(f"""
        import os, time
        def test_settled(energy): energy(spend, 1)
        def test_open(energy):
            with open({str(tmp_path / "visits")!r}, "a") as visits:
                visits.write("x")
                count = visits.tell()
            if count > 4:  # the third pair
                time.sleep(600)
            energy(spend, 1 + count % 3)
    """)
    commit(project)
    process = subprocess.Popen([sys.executable, "-m", "pytest", "-p", "energy", AGAINST, REPORT])
    visits = tmp_path / "visits"
    assert eventually(lambda: visits.exists() and len(visits.read_text()) > 4)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == pytest.ExitCode.INTERRUPTED
    assert verdicts(project) == {("settled", None): "pass"}
    assert report(project)["missing"] == {"test_it.py::test_open": "the run was cut short"}
    assert "problems" not in report(project)


def test_an_added_wait_is_a_regression_of_time(project, monkeypatch):
    monkeypatch.setenv("LEAST_WAIT", "0.005")
    monkeypatch.setenv("BLAME", "1")
    project.tests("import shop\ndef test_it(energy): energy(shop.fetch)")
    project.write("shop.py", "import load, time\ndef fetch():\n    load.spend(1)")
    commit(project)
    project.write("shop.py", "import load, time\ndef fetch():\n    load.spend(1); time.sleep(0.05)")
    result = project.run(AGAINST, REPORT)
    checks = project.results()[0]["checks"]
    assert (checks["joules"]["verdict"], checks["seconds"]["verdict"]) == ("pass", "regressed")
    result.stdout.fnmatch_lines(["Time grew from * to * ms (*), in fetch (shop.py:2)."])


def test_an_error_of_ours_fails_the_run_and_not_the_test(project):
    project.write(
        "conftest.py",
        """
        from pytest_energy.probes import verdicts
        def broken(*arguments): raise ValueError("math domain error")
        verdicts.judge = broken
        """,
    )
    project.tests("def test_it(energy): energy(spend, 1)")
    result = project.run("--energy")
    assert result.ret == pytest.ExitCode.INTERNAL_ERROR
    result.assert_outcomes(passed=1)
    result.stdout.fnmatch_lines(["*internal error of pytest-energy*", "*math domain error*"])


def test_forking_each_test_is_refused_at_the_start(project):
    project.write("conftest.py", "def pytest_addoption(parser): parser.addoption('--forked')")
    result = project.run("--energy-save=base.json", "--forked=1")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--forked*leave it out*"])
