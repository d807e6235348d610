"""Which tests a change reaches, and what becomes of the others."""

import json
import sys

import pytest
from records import unwrapped
from repositories import AGAINST, REPORT, commit, verdicts

SHOP = """
    import functools, itertools
    from load import spend

    def direct(): spend({0})
    def in_a_thread(): spend({0})
    def in_a_child(): return {0}
    def seldom(): spend({0})
    def in_a_fixture(): return {0}
    def behind_a_cache(): return {0}
    def compiled(): return {0}
    def never_run(): return {0}
    def unchanged(): spend(1)

    cached = functools.cache(behind_a_cache)
    calls = itertools.count(1)

    def mostly_not():
        seldom() if next(calls) % 50 == 0 else spend(1)
"""
TRAPS = """
    import subprocess, sys, threading, shop

    @pytest.fixture(scope="session")
    def size(): return shop.in_a_fixture()

    def test_first(energy): energy(shop.unchanged)
    def test_direct(energy): energy(shop.direct)
    def test_thread(energy):
        energy(lambda: (t := threading.Thread(target=shop.in_a_thread)).start() or t.join())
    @pytest.mark.energy(memory=False)
    def test_child():
        code = "import shop; print(shop.in_a_child())"
        spend(int(subprocess.check_output([sys.executable, "-c", code])))
    def test_fiftieth_call(energy): energy(shop.mostly_not)
    def test_fixture(energy, size): energy(spend, size)
    def test_fixture_again(energy, size): energy(spend, size)
    def test_cache(energy): energy(spend, shop.cached())
    def test_between(energy): energy(shop.unchanged)
    def test_cache_again(energy): energy(spend, shop.cached())
    def test_compiler(energy): energy(spend, shop.compiled.__code__.co_consts[-1])
    def test_tracer(energy): sys.settrace(None) or energy(shop.direct)
"""


@pytest.fixture(autouse=True)
def _reach(monkeypatch):
    monkeypatch.setenv("REACH", "1")


def reached(project):
    return {r["id"].partition("::test_")[2]: r["reached"] for r in project.results() if r["gated"]}


def quick(project):
    return {r["id"].partition("::test_")[2] for r in project.results() if r["quick_look"]}


def changed(project):
    return json.loads((project.path / "out.json").read_bytes())["changed"]


def test_a_function_reaches_all_that_run_it_or_use_what_it_made(project):
    project.write("shop.py", SHOP.format(1))
    project.tests(TRAPS)
    commit(project)
    project.write("shop.py", SHOP.format(2))

    result = project.run(AGAINST, REPORT, "--energy-report=out.md")

    assert reached(project) == {
        "first": None, "between": None,
        "direct": "it runs direct (shop.py:5)",
        "thread": "it runs in_a_thread (shop.py:6)",
        "child": "it runs in_a_child (shop.py:7)",
        "fiftieth_call": "it runs seldom (shop.py:8)",
        "fixture": "it runs in_a_fixture (shop.py:9)",
        "fixture_again": "it runs in_a_fixture (shop.py:9)",
        "cache": "it runs behind_a_cache (shop.py:10)",
        "cache_again": "it runs behind_a_cache (shop.py:10)",
        "compiler": "it runs compiled (shop.py:11)",
        "tracer": "it runs direct (shop.py:5)" if sys.version_info >= (3, 12)
        else "it could not be watched: it replaces Python's tracer",
    }  # fmt: skip
    assert quick(project) == {"first", "between"}
    passed = {test for (test, _), verdict in verdicts(project).items() if verdict == "pass"}
    assert passed - {"fiftieth_call"} == {"first", "between"}
    assert changed(project)[0] == {
        "function": "direct", "file": "shop.py", "line": 5, "measured": True, "why_not": None,
    }  # fmt: skip
    sentence = "8 functions changed, 4 measured; not measured: in_a_fixture (shop.py:9), behind_a"
    unwrapped(result).fnmatch_lines([f"*reaches 10 of 12 tests; 2 had only a quick*{sentence}*"])
    assert "never_run (shop.py:12)" in (project.path / "out.md").read_text("utf-8")


def test_a_constant_or_a_data_file_reaches_all_that_could_have_loaded_it(project):
    for name in ("a", "b"):
        project.tests(
            "import rates\ndef test_NAME(energy): energy(spend, rates.RATE)".replace("NAME", name),
            f"test_{name}.py",
        )
    project.tests("""
        from pathlib import Path
        def test_reads(energy): energy(spend, int((Path(__file__).parent / "size.txt").read_text()))
        def test_other(energy): energy(spend, 1)
    """)
    project.tests("def test_below(energy): energy(spend, 1)", "sub/deep/test_below.py")
    project.write("conftest.py", "")
    commit(project, {"rates.py": "RATE = 1", "size.txt": "1", "sub/deep/conftest.py": ""})
    for name, text in {
        "rates.py": "RATE = 1.1",
        "size.txt": "2",
        "sub/deep/conftest.py": "A = 1",
    }.items():
        project.write(name, text)

    project.run(AGAINST, REPORT, "test_a.py", "test_b.py", "sub", "test_it.py")

    loads = "collecting it loads {}, which changed outside its functions".format
    assert reached(project) == {
        "a": loads("rates.py"), "b": loads("rates.py"), "below": loads("sub/deep/conftest.py"),
        "reads": "it reads size.txt", "other": None,
    }  # fmt: skip
    regressed = [test for (test, _), verdict in verdicts(project).items() if verdict == "regressed"]
    assert sorted(regressed) == ["a", "b", "reads"]


def test_data_that_nothing_was_seen_to_read_reaches_all(project):
    project.tests("def test_it(energy): energy(spend, 1)")
    commit(project, {"table.h5": "1"})
    project.write("table.h5", "2")
    project.run(AGAINST, REPORT).assert_outcomes(passed=1)
    assert reached(project) == {"it": "table.h5 changed, and a test may read it unseen"}


def test_code_that_names_a_changed_function_is_given_many_more_calls(project):
    shop = """
        import itertools
        from load import spend
        calls = itertools.count(1)
        def flush(): spend({})
        def log(period): spend(1) if next(calls) % period else flush()
    """
    project.tests("""
        import shop, time
        def test_slow(energy): energy(lambda: time.sleep(0.02) or shop.log(10**9))
        def test_rare(energy): energy(shop.log, 300)
        def test_skipped(energy): energy(shop.other); pytest.skip()
    """)
    project.write("shop.py", shop.format(1) + "    def other(): return 1")
    commit(project)
    project.write("shop.py", shop.format(1.0) + "    def other(): return 2")
    project.run(AGAINST, REPORT, "--energy-time-budget=1ms")
    found = reached(project)
    assert found["slow"] == "it may run flush (shop.py:5)" and "flush" in found["rare"]
    assert not changed(project)[1]["measured"]


def test_many_behind_one_cache_are_all_compared(project):
    shop = "import functools\n@functools.cache\ndef size(): return {}"
    project.tests("""
        import shop
        @pytest.mark.parametrize("n", range(7))
        def test_it(energy, n): energy(spend, shop.size())
    """)
    commit(project, {"shop.py": shop.format(1)})
    project.write("shop.py", shop.format(1.1))
    project.run(AGAINST, REPORT).assert_outcomes(failed=7)
    assert (
        reached(project)["it[6]"]
        == "it could not be ruled out in time, since another test runs size (shop.py:3)"
    )


def test_what_the_selection_misses_still_shows_and_budgets_hold(project):
    project.tests("""
        import os
        IS_TODAY = os.path.exists(os.path.join(os.path.dirname(__file__), "cost.txt"))  # ignored
        def test_doubled(energy): energy(spend, 2 if IS_TODAY else 1)
        def test_a_tenth(energy): energy(spend, 1.1 if IS_TODAY else 1)
        def test_memory(energy): energy(lambda: spend(1) or hold(20 if IS_TODAY else 10))
        def test_leak(energy, k=[]): energy(lambda: spend(1) or k.append(bytes(2000 * IS_TODAY)))
        def test_same(energy): energy(spend, 1)
        @pytest.mark.energy(max_joules=0.5)
        def test_budget(energy): energy(spend, 1)
        @pytest.mark.energy
        def test_body(): spend(1)
    """)
    commit(project, {"README.md": "Old"})
    project.write("README.md", "New")
    project.write("cost.txt", "")

    result = project.run(AGAINST, REPORT)

    result.assert_outcomes(passed=2, failed=5)
    assert set(reached(project).values()) == {None}
    assert quick(project) == {"same", "body"}
    assert changed(project) == []
    project.run(AGAINST, REPORT, "--energy-all", "-k", "same").assert_outcomes(passed=1)
    assert (quick(project), reached(project)) == (set(), {"same": None})
