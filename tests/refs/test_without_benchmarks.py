"""--energy-changed, on a machine whose clocks move only when the project's code says so."""

import json
import textwrap

import pytest
from repositories import AGAINST, REPORT, commit

CHANGED = "--energy-changed"
CLOCKS = """
import builtins, time
now = [1.0, 1.0]
def work(ms):
    now[0] += ms / 1000
    now[1] += ms / 1000
def wait(ms):
    time.sleep(0.001)
    now[1] += ms / 1000
time.process_time = time.thread_time = lambda: now[0]
time.perf_counter = lambda: now[1]
if early := getattr(builtins, "_energy_stopwatches", None):  # in a child, they come before us
    for each in early.each.values():
        each._clock, each._cpu_clock = time.perf_counter, time.thread_time
"""


@pytest.fixture(autouse=True)
def _simulated_clocks(site, project, monkeypatch):
    monkeypatch.setenv("LEAST_WAIT", "0")
    (project.path / "load.py").unlink()
    (site / "sitecustomize.py").write_text(CLOCKS)


def code(project, text, name="shop/core.py"):
    project.write(
        "shop/__init__.py", "from sitecustomize import work\nwork(20)\nfrom .core import *"
    )
    project.write(name, "from sitecustomize import wait, work\n" + textwrap.dedent(text))


def write_tests(project, text):
    project.write("test_it.py", "import pytest\n" + textwrap.dedent(text))


def gate(project, *arguments, **options):
    run = project.run(AGAINST, CHANGED, REPORT, *arguments, **options)
    saved = json.loads((project.path / "out.json").read_bytes())
    results = {r["id"].rpartition("::")[2]: r for r in saved["results"] if r["gated"]}
    left = {row["function"]: row.get("why_not") for row in saved["changed"] if not row["measured"]}
    return run, results, left


def verdicts_of(results):
    return {name: result["verdict"] for name, result in results.items()}


def ratio(result, metric="seconds"):
    return pytest.approx(result["checks"][metric]["new"] / result["checks"][metric]["old"], 1e-3)


def text_of(run):
    return " ".join(run.stdout.str().split())


def test_growth_fails_only_where_it_is_gross_and_the_outermost_calls_show_it(project):
    source = """
        import functools
        LIMIT = {grown}
        def slower(): work(5 * {grown})
        def slightly(): work(10 + {grown})
        def _helper(): work({grown})
        def whole(): _helper(), work(100)
        def waits(): work(1), wait(10 * {grown})
        def by_a_constant(): work(LIMIT)
        {cache}
        def cached(): work(1)
        def brief(): work(0.001 * {grown})
        def unused(): return {grown}
        def accepted(): work({grown})
    """
    code(project, source.format(grown=1, cache="@functools.cache"))
    write_tests(
        project,
        """
        import shop
        NAMES = "slightly whole waits by_a_constant brief accepted".split()
        def test_little(): shop.slower()
        def test_much():
            shop.work(1000)
            for _ in range(3): shop.slower(), shop.cached()
        @pytest.mark.parametrize("name", NAMES)
        def test_others(name): getattr(shop, name)()
    """,
    )
    commit(project)
    code(project, source.format(grown=3, cache=""))
    run, results, left = gate(project, "--energy-accept=accepted")
    assert run.ret == 1
    run.assert_outcomes(passed=8)
    assert verdicts_of(results) == {
        **dict.fromkeys(["slower", "waits", "by_a_constant", "cached"], "regressed"),
        **dict.fromkeys(["import shop", "slightly", "_helper"], "pass"),
        "accepted": "accepted",
    }
    assert results["slower"]["id"] == "shop/core.py::slower"
    assert results["slower"]["checks"]["seconds"]["old"] == pytest.approx(0.020)
    assert ratio(results["slower"]) == ratio(results["_helper"]) == ratio(results["cached"]) == 3
    assert left == {"brief": "its tests run it too briefly to judge", "unused": "no test runs it"}
    for words in (
        "(3.0×), in slower (shop/core.py:5).",
        "2 tests ran it on both sides; it grew most in test_it.py::test_much",
        "not measured, since no test runs it: unused (shop/core.py:",
    ):
        assert words in text_of(run)


def test_renamed_moved_split_and_new_functions_are_compared_with_what_the_ref_had(project):
    code(project, """
        def old_name(items): return work(4), sorted(set(items))
        def moves(): work(4)
        def splits(): work(4), work(4)
        def fixed(): return work(4), "wrong"
        class Base:
            def size(self): work(4)
            def old_method(self, a, b): return work(4), {a: b for _ in "ab"}
        class Child(Base): pass
        def size_of(thing): thing.size()
    """)  # fmt: skip
    write_tests(project, "def test_nothing(): pass")
    commit(project)
    code(project, "def moves(): work(8)", "shop/other.py")
    code(project, """
        def new_name(items): return work(8), sorted(set(items))
        def _half(): work(4)
        def splits(): _half(), _half()
        def fixed(): return work(40), "right"
        class Base:
            def size(self): work(4)
            def new_method(self, a, b): return work(8), {a: b for _ in "ab"}
        class Child(Base):
            def size(self): work(12)
        def size_of(thing): thing.size()
        async def feature():
            with open(__file__) as file: yield [work(50) for _ in file]
    """)  # fmt: skip
    write_tests(
        project,
        """
        from shop.core import Child, feature, fixed, new_name, size_of, splits
        from shop.other import moves
        def test_renamed(): new_name([]), Child().new_method(1, 2)
        def test_moved(): moves()
        def test_split(): splits()
        def test_override(): size_of(Child())
        def test_fix(): assert fixed()[1] == "right"
        def test_feature():
            with pytest.raises(StopIteration): feature().asend(None).send(None)
    """,
    )
    _, results, left = gate(project)
    slower = ["new_name", "Base.new_method", "moves", "Child.size"]
    assert verdicts_of(results) == {
        **dict.fromkeys(slower, "regressed"),
        **dict.fromkeys(["import shop", "splits"], "pass"),
        **dict.fromkeys(["_half", "feature"], "new"),
    }
    assert [ratio(results[name]) for name in slower] == [2, 2, 2, 3]
    assert left == {"fixed": "its tests do not pass on main"}


def test_unruly_tests_raise_no_false_alarm_and_hide_nothing(project, tmp_path):
    source = """
        def drawn(size): return work(size), {version}
        def stateful(): return work(2), {version}
        def beside_a_lock(): work(2 * {version})
        def in_a_child(): work(2 * {version})
        def after_a_crash(): work(2 * {version})
    """
    code(project, source.format(version=1))
    write_tests(
        project,
        f"""
        import os, random, subprocess, sys, shop
        seen = []
        def test_crash():
            if hasattr(__import__("builtins"), "_energy_stopwatches"): os._exit(3)
        def test_after(): shop.after_a_crash()
        def test_random(): shop.drawn(random.uniform(1, 1000))
        def test_first(): seen.append(1)
        def test_needs_the_first():
            shop.stateful()
            assert seen
        @pytest.fixture(scope="session")
        def lock():
            os.mkdir({str(tmp_path / "lock")!r})
            yield
            os.rmdir({str(tmp_path / "lock")!r})
        def test_lock(lock): shop.beside_a_lock()
        def test_child():
            subprocess.run([sys.executable, "-c", "import shop; shop.in_a_child()"], check=True)
    """,
    )
    commit(project)
    code(project, source.format(version=2))
    run, results, left = gate(project)
    run.assert_outcomes(passed=7)
    assert verdicts_of(results) == {
        **dict.fromkeys(["beside_a_lock", "in_a_child", "after_a_crash"], "regressed"),
        **dict.fromkeys(["import shop", "drawn"], "pass"),
    }
    assert ratio(results["drawn"]) == 1
    assert left == {"stateful": "its tests do not pass without the others"}


def test_a_slower_import_names_the_module_and_no_script_is_run(project, site):
    (site / "heavy.py").write_text("from sitecustomize import work\nwork(60)")
    code(project, "work(5)")
    project.write("deploy.py", "open('deployed', 'w')")
    write_tests(project, "def test_it(): pass")
    commit(project)
    code(project, "work(5)\nimport heavy")
    run, results, _ = gate(project, "-n", "1", plugins=["xdist.plugin"])
    assert run.ret == 1
    assert verdicts_of(results) == {"import shop": "regressed"}
    assert ratio(results["import shop"]) == 85 / 25
    assert "in shop.core (shop/core.py:1)" in text_of(run)
    assert "mostly in import heavy" in text_of(run)
    assert not (project.path / "deployed").exists()


def test_a_ref_that_does_not_run_is_not_green(project):
    code(project, "import gone\ndef total(): work(1)")
    write_tests(project, "import shop\ndef test_it(): shop.total()")
    commit(project)
    code(project, "def total(): work(9)")
    run, results, left = gate(project)
    assert run.ret == 1
    assert verdicts_of(results) == {"import shop": "inconclusive", "total": "inconclusive"}
    assert all("--energy-install" in r["checks"]["joules"]["remedy"] for r in results.values())
    assert left == {"total": "its tests do not pass on main"}


def test_a_test_that_never_ends_on_the_ref_is_given_up(project):
    source = "def loop(stuck):\n    work(2)\n    while {}: pass"
    code(project, source.format("stuck"))
    write_tests(project, "import shop\ndef test_it(): shop.loop(True)")
    commit(project)
    code(project, source.format("False"))
    project.write(
        "conftest.py",
        """
        from pytest_energy.refs import changed_functions
        changed_functions._HANG_SECONDS = 2
        """,
    )
    run, _, left = gate(project)
    assert run.ret == 0
    assert left == {"loop": "its tests take far longer on main, or never end"}


def test_it_needs_a_ref(project):
    run = project.run(CHANGED)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert "add --energy-against" in run.stderr.str()
