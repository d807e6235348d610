"""--energy-asv: an asv suite as pytest's tests."""

import enum
import json
import sys

import pytest
from repositories import AGAINST, REPORT, commit

pytest.importorskip("asv_runner")

from pytest_energy.adapters.asv.ids import case_ids
from pytest_energy.adapters.asv.raw import waiting_child
from pytest_energy.adapters.asv.suite import Suite, find_config
from pytest_energy.adapters.asv.values import TRACKED, tracked_number
from pytest_energy.errors import EnergyError

ASV, FOLDER = "--energy-asv", "asv_bench/speed_benchmarks"
CONFIG = """{
    // asv allows comments
    "version": 1, "project_url": "https://example.com/", "benchmark_dir": "speed_benchmarks",
}"""


def suite(project, **files):
    project.write("asv_bench/asv.conf.json", CONFIG)
    project.ini("pythonpath = .")
    for name, text in {"__init__": "", **files}.items():
        project.write(f"{FOLDER}/{name}.py", text)


def by_id(project):
    return {r["id"].removeprefix(f"{FOLDER}/"): r for r in project.results()}


def test_it_collects_what_asv_does_and_nothing_of_the_projects_gets_in_the_way(project):
    suite(
        project,
        __init__="SIZES = [1, 2]\ndef time_at_the_top(): pass",
        plain='''
        """>>> 1
        2
        """
        import abc, os, warnings
        from asv_runner.benchmarks.mark import *
        from asv_runner.benchmarks.mark import SkipNotImplemented
        from . import SIZES
        warnings.warn("at import")

        def TimeCamel(): warnings.warn("in a call")
        def _time_private(): pass
        def test_nothing(): assert False

        @skip_benchmark
        def time_left_out(): assert False

        class Abstract(abc.ABC):
            params, param_names = (SIZES, ["a"]), ["size"]
            @abc.abstractmethod
            def setup(self, size, letter): pass
            def peakmem_inherited(self, size, letter):
                assert os.environ["ASV_CONF_DIR"].endswith("asv_bench")

        class Concrete(Abstract):
            def setup(self, size, letter): pass

        class Skips:
            params = ["listed", "setup", "call"]
            def setup(self, where):
                if where == "setup": raise NotImplementedError("no GPU")
            @skip_for_params([("listed",)])
            def time_it(self, where): raise SkipNotImplemented("later")

        def time_unfinished(): raise NotImplementedError
        ''',
        **{"inner/__init__": "", "inner/deep": "def mem_it(): return []", "data/x": "1 / 0"},
    )
    project.ini("filterwarnings = error", "addopts = --doctest-modules", "testpaths = tests")
    project.tests("def test_ordinary(): assert False", "tests/test_it.py")
    project.write(
        "conftest.py",
        """
        import pytest
        collect_ignore_glob = ["asv_bench/*/*"]
        @pytest.fixture(autouse=True)
        def database(): assert False
        """,
    )
    run = project.run(ASV, "--no-energy", "-v", "-rs")
    lines = (line.removeprefix(f"{FOLDER}/").split() for line in run.outlines if "%]" in line)
    assert {words[0]: words[1] for words in lines} == {
        "__init__.py::time_at_the_top": "PASSED",
        "inner/deep.py::mem_it": "PASSED",
        "plain.py::TimeCamel": "PASSED",
        "plain.py::Concrete::peakmem_inherited[1-a]": "PASSED",
        "plain.py::Concrete::peakmem_inherited[2-a]": "PASSED",
        "plain.py::Skips::time_it[listed]": "SKIPPED",
        "plain.py::Skips::time_it[setup]": "SKIPPED",
        "plain.py::Skips::time_it[call]": "SKIPPED",
        "plain.py::time_unfinished": "FAILED",
    }
    run.stdout.fnmatch_lines(["SKIPPED*plain.py:*its setup raised NotImplementedError('no GPU')"])


def test_every_call_has_a_fresh_setup_that_is_not_in_its_figure(project):
    suite(
        project,
        hooks="""
        import os
        from load import spend
        events, caches = [], []

        def setup(*arguments): events.append("module")
        def teardown(*arguments):
            assert events in ([], ["module", "class", "function", "call", "end"])
            events.clear()

        class Sort:
            params, param_names = [2, 3], ["joules"]
            def setup_cache(self):
                assert not caches
                caches.append(os.getcwd())
                events.clear()
                self.lost = True
                with open("data.txt", "w") as file: file.write("kept")
                return ["cache"]
            def setup(self, cache, joules):
                spend(100)
                events.append("class")
                self.items = [1]
            def teardown(self, cache, joules):
                spend(100)
                events.append("end")
            def time_pop(self, cache, joules):
                events.append("call")
                assert cache == ["cache"] and os.path.exists("data.txt")
                assert not hasattr(self, "lost")
                spend(self.items.pop() * joules)
            time_pop.setup = lambda cache, joules: events.append("function")
        """,
        others="""
        import itertools, os
        from load import hold, spend

        def time_endless():
            assert not os.listdir()
            spend(1)
            return itertools.count()
        def peakmem_it(): spend(1), hold(30)
        def mem_it():
            spend(1)
            return [None] * 1000
        def track_it():
            spend(1)
            return 0.25
        track_it.unit = "errors"
        def timeraw_it():
            start = f"import sys; sys.path[:0] = {os.environ['ASV_CONF_DIR'] + '/..'!r},"
            return "spend(4)", f"{start}; from load import spend; spend(100)"
        timeraw_it.number = 2
        """,
    )
    project.run(ASV, REPORT).assert_outcomes(passed=7)
    found = by_id(project)
    assert not any("called-once" in each["warning_codes"] for each in found.values())
    joules = {name.rpartition("::")[2]: each["joules"] for name, each in found.items()}
    assert [joules[f"time_pop[{n}]"] for n in (2, 3)] == pytest.approx([2, 3])
    assert joules["timeraw_it"] == pytest.approx(8)
    assert found["hooks.py::Sort::time_pop[3]"]["params"] == {"joules": 3}
    assert found["others.py::peakmem_it"]["peak_allocated"] == pytest.approx(30e6, rel=0.01)
    assert found["others.py::mem_it"]["object_size"] == pytest.approx(8000, rel=0.05)
    assert found["others.py::track_it"]["tracked"] == 0.25
    assert found["others.py::track_it"]["extra"] == {"unit": "errors"}


SHOP = """
import shop
from load import spend

def time_work(): shop.work()
def time_same(): spend(1)
def track_errors():
    spend(1)
    return shop.errors()
def mem_cart():
    spend(1)
    return shop.cart()

class Optional:
    params = ["dropped", "never"]
    def setup(self, feature): shop.require(feature)
    def time_it(self, feature): spend(1)
"""


def shop(project, factor, missing):
    project.write(
        "shop.py",
        f"""
        from load import spend
        def work(): spend({factor})
        def errors(): return 0.1 * {factor}
        def cart(): return [None] * 100 * {factor}
        def require(feature):
            if feature in {missing}: raise NotImplementedError
        """,
    )


def test_against_a_ref_values_are_gated_and_a_new_skip_is_not_green(project, monkeypatch):
    monkeypatch.setenv("REACH", "1")
    suite(project, bench=SHOP)
    shop(project, 1, ["never"])
    commit(project)
    shop(project, 2, ["never", "dropped"])
    run = project.run(ASV, AGAINST, REPORT)
    run.assert_outcomes(passed=1, failed=4, skipped=1)
    for line in (
        "Energy grew from 1.00 J to 2.00 J*",
        "Tracked value grew from 0.1 to 0.2*",
        "Object size grew from *",
        "Not compared: it runs on main, and is skipped today*",
    ):
        run.stdout.fnmatch_lines([line])
    assert by_id(project)["bench.py::time_same"]["reached"] is None


def test_a_stored_value_is_gated_and_a_path_may_follow_the_option(project):
    suite(project, bench=SHOP)
    shop(project, 1, [])
    test = f"{FOLDER}/bench.py::track_errors"
    project.run(ASV, test, "--energy-save=base.json").assert_outcomes(passed=1)
    saved = json.loads((project.path / "base.json").read_text())
    saved["results"][0]["tracked"] = 0.05
    project.write("base.json", json.dumps(saved))
    run = project.run(ASV, "asv_bench/asv.conf.json", test, "--energy-baseline=base.json")
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["Tracked value grew from 0.05 to 0.1*"])


def test_a_suite_that_is_empty_or_does_not_import_is_not_green(project):
    suite(project, helpers="def prepare(): pass")
    project.tests("def test_ordinary(): pass")
    run = project.run("test_it.py", ASV)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*no benchmark was found in*"])
    suite(project, good="def time_it(): pass", bad="import not_installed")
    run = project.run(ASV)
    assert run.ret == pytest.ExitCode.INTERRUPTED
    run.stdout.fnmatch_lines(["*No module named 'not_installed'"])


@pytest.mark.skipif(sys.platform == "win32", reason="the limit is kept by SIGALRM")
def test_a_benchmark_that_hangs_fails_at_its_timeout(project):
    suite(project, slow="import time\ntimeout = 0.05\ndef time_it(): time.sleep(1000)")
    run = project.run(ASV)
    run.assert_outcomes(failed=1)
    run.stdout.fnmatch_lines(["*it took over 0.05 s, its timeout"])


def test_a_raw_benchmarks_error_is_told():
    with (
        pytest.raises(EnergyError, match="its process failed: KeyError: 'é'"),
        waiting_child(
            ("print(1); {}[name]", "import os; name = os.environ['N']"),
            1,
            {"N": "é", "PYTHONIOENCODING": "utf-8"},
        ) as run,
    ):
        run()


def test_a_config_that_is_missing_ambiguous_or_wrong_says_so(tmp_path):
    with pytest.raises(EnergyError, match=r"there is no asv\.conf\.json"):
        find_config([tmp_path])
    for name in ("a/asv.conf.jsonc", "b/asv.conf.json"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("{}" if name[0] == "a" else "{")
    with pytest.raises(EnergyError, match="choose one of"):
        find_config([tmp_path])
    with pytest.raises(EnergyError, match=r"benchmarks, the benchmark_dir .* has no __init__"):
        Suite.of_config(find_config([tmp_path / "a", tmp_path]))
    with pytest.raises(EnergyError, match="cannot be read"):
        Suite.of_config(tmp_path / "b/asv.conf.json")


def test_ids_are_readable_and_the_same_in_every_process():
    values = ["a\nb", 1.5, None, (2, "x"), {"n": 1}, sorted, enum.Enum("E", "ONE").ONE, 7, "7"]
    values += [lambda: 0, object(), {"x", "y"}, [object()], "long" * 20]
    assert case_ids([{"p": each} for each in enumerate(values)]) == [
        "a\\nb", "1.5", "None", "(2,x)", "(n=1)", "sorted", "ONE", "7#7", "7#8",
        "p9", "p10", "p11", "p12", "p13",
    ]  # fmt: skip


def test_what_a_track_benchmark_may_return():
    assert tracked_number({"samples": [1, 2, 9], "number": 1}) == 2
    assert TRACKED.format(tracked_number(0.0123)) == "0.0123"
    with pytest.raises(pytest.skip.Exception):
        tracked_number(float("nan"))
    for value in (None, "many", -1, float("inf")):
        with pytest.raises(EnergyError, match="it returned"):
            tracked_number(value)
