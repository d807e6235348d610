"""Suites that were written for pytest-benchmark or pytest-codspeed, unedited."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest_benchmark.stats import Stats
from records import unwrapped
from repositories import AGAINST, REPORT, commit, package, verdicts

from pytest_energy.adapters.timings import Timings

FLAG = "--energy-benchmarks"
SUITE = """
    from pytest_benchmark.fixture import BenchmarkFixture
    from pytest_codspeed import BenchmarkFixture as Other

    pytestmark = pytest.mark.filterwarnings("error")

    @pytest.mark.benchmark(group="calls", min_rounds=5, max_time=0.01, timer=len, disable_gc=True)
    @pytest.mark.parametrize("joules", [2])
    def test_call(benchmark: BenchmarkFixture, joules):
        assert benchmark(lambda a, function: spend(a) or function, joules, function=7) == 7
        benchmark.extra_info["rows"] = 3
        assert benchmark.stats.stats.mean == benchmark.stats["mean"] > 0
        assert (benchmark.name, benchmark.params) == ("test_call[2]", {"joules": 2})

    def test_decorator(codspeed_benchmark: Other):
        codspeed_benchmark.group, codspeed_benchmark.extra_info = "later", {"a": 1}

        @codspeed_benchmark
        def result():
            return spend(3) or "value"

        assert result == "value"

    def test_pedantic(benchmark):
        log = []

        def setup():
            spend(100)
            return ([],), {"joules": 4}

        def target(fresh, joules):
            assert not fresh
            fresh.append(spend(joules))
            log.append("call")
            return joules

        def teardown(used, joules):
            spend(100)
            log.append("end" * len(used))

        assert benchmark.pedantic(target, setup=setup, teardown=teardown, rounds=3) == 4
        assert log == ["call", "end"] * 3

    def test_iterations(benchmark):
        calls = []
        last = benchmark.pedantic(
            lambda: calls.append(spend(5)) or len(calls), iterations=11, rounds=3, warmup_rounds=1
        )
        assert last == len(calls) == 44 and benchmark.stats.stats.median > 0
        benchmark.extra_info["large"] = list(range(50_000))

    def test_teardown(benchmark):
        log = []
        benchmark.pedantic(
            lambda n: log.append(spend(n)), (9,), rounds=2, iterations=50, warmup_rounds=1,
            teardown=lambda n: spend(100) or log.append(n),
        )
        assert log == ([None] * 50 + [9]) * 3
        assert (benchmark.stats["rounds"], benchmark.stats["iterations"]) == (2, 50)
        with pytest.raises(ValueError, match="setup"):
            benchmark.pedantic(int, setup=int, iterations=2)

    def test_setup_as_codspeed_calls_it(benchmark):
        benchmark.pedantic(spend, (6,), setup=lambda joules: spend(joules), rounds=2)

    def test_only_once(benchmark):
        calls = []
        benchmark.pedantic(lambda: calls.append(spend(7)), setup=lambda: spend(100))
        assert len(calls) == 1

    @pytest.mark.codspeed_benchmark
    def test_whole(): spend(8)

    def test_ordinary(): pass
"""
JOULES = {
    "call[2]": 2, "decorator": 3, "pedantic": 4, "iterations": 5, "setup_as_codspeed_calls_it": 6,
    "only_once": 7, "whole": 8, "teardown": 9,
}  # fmt: skip
PEERS = ["pytest_benchmark.plugin", "pytest_codspeed.plugin"]
NOT_INSTALLED = """
import sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
hidden = ("pytest_benchmark", "pytest_codspeed")
PathFinder.find_spec = lambda name, *more: None if name in hidden else find(name, *more)
"""


@pytest.mark.parametrize("installed", [[], PEERS[1:], PEERS], ids=len)
def test_a_suite_runs_whether_or_not_its_plugin_is_there(project, site, installed):
    if not installed:
        (site / "sitecustomize.py").write_text(NOT_INSTALLED)
    project.ini(
        "addopts = --strict-markers --benchmark-skip --benchmark-sort name --benchmark-warmup=on"
        " --benchmark-autosave --codspeed-max-time=1 --benchmark-only"
    )
    project.write("conftest.py", "def pytest_benchmark_update_json(config, output_json): 1 / 0")
    project.tests(SUITE)
    result = project.run(FLAG, REPORT, plugins=installed)
    result.assert_outcomes(passed=8, deselected=1)
    found = {r["id"].partition("::test_")[2]: r for r in project.results() if r["gated"]}
    assert {name: r["joules"] for name, r in found.items()} == pytest.approx(JOULES)
    assert [(found[n]["group"], found[n]["extra"]) for n in ("call[2]", "decorator")] == [
        ("calls", {"rows": 3}), ("later", {"a": 1}),
    ]  # fmt: skip
    result.stdout.fnmatch_lines(["test *group*", "  test_call* calls *"])
    assert not (project.path / ".benchmarks").exists()


def test_every_gate_takes_them_also_under_xdist(project):
    project.ini("addopts = --benchmark-disable")
    project.write(
        "conftest.py", "import pytest\n@pytest.fixture\ndef benchmark(benchmark): return benchmark"
    )
    project.tests("""
        import shop
        @pytest.mark.benchmark(max_time=0, min_rounds=7)
        def test_slower(benchmark):
            benchmark(spend, shop.JOULES)
            assert benchmark.stats["rounds"] == 7
        @pytest.mark.energy(max_joules=2.5)
        def test_budget(benchmark): benchmark.pedantic(spend, (shop.JOULES,), rounds=5)
    """)
    package(project, 2, folder="shop")
    commit(project)
    project.run(FLAG, "--energy-save=base.json").assert_outcomes(passed=2)
    package(project, 3, folder="shop")
    project.ini("addopts = --benchmark-disable", "energy_benchmarks = true")
    for gate in ([AGAINST, "-n1"], ["--energy-baseline=base.json", "-k", "slower"]):
        result = project.run(*gate, REPORT, plugins=["xdist", PEERS[0]])
        assert set(verdicts(project).values()) == {"regressed"}
        result.stdout.fnmatch_lines(["Energy grew from 2.00 J to 3.00 J*"])
        budgets = [r["checks"]["max_joules"] for r in project.results() if "budget" in r["id"]]
        assert [round(check["new"], 6) for check in budgets] == ([3] if AGAINST in gate else [])


def test_without_the_flag_the_plugin_is_untouched_and_the_flag_is_named(project):
    project.ini("energy_benchmarks = true")
    project.tests("""
        def test_it(benchmark):
            assert type(benchmark).__module__ == "pytest_benchmark.fixture"
            benchmark.pedantic(int)
    """)
    project.run(plugins=PEERS[:1]).assert_outcomes(passed=1)
    project.ini()
    result = project.run("--energy", plugins=PEERS[:1])
    result.assert_outcomes(passed=1)
    unwrapped(result).fnmatch_lines(["*found 1 test for pytest-benchmark*--energy-benchmarks*"])


def test_unfinished_values_are_measured_and_the_test_still_gets_them(project):
    project.tests("""
        import asyncio

        pytestmark = pytest.mark.filterwarnings("error")

        async def work(): return spend(3) or "done"
        def items(): yield spend(1); yield spend(2)
        async def stream(): yield spend(3) or "item"

        def test_never_awaited(benchmark): benchmark(work)
        def test_run(benchmark): assert asyncio.run(benchmark(work)) == "done"
        def test_pedantic(benchmark): assert asyncio.run(benchmark.pedantic(work, rounds=3))
        def test_generator(benchmark): assert list(benchmark(items)) == [None, None]
        def test_pedantic_generator(benchmark): assert next(benchmark.pedantic(items)) is None

        @pytest.mark.benchmark(max_time=0)
        def test_in_a_loop(benchmark):
            async def main():
                assert await benchmark(work) == "done" and benchmark.stats["rounds"] == 5
            asyncio.run(main())

        def test_stream(benchmark):
            async def main(): assert [x async for x in benchmark.pedantic(stream)] == ["item"]
            asyncio.run(main())

        def test_forgotten(benchmark):
            async def main(): benchmark(stream)
            asyncio.run(main())
    """)
    result = project.run(FLAG, REPORT)
    result.assert_outcomes(passed=7, failed=1)
    result.stdout.fnmatch_lines(["*was not measured*await benchmark*"])
    found = [r["joules"] for r in project.results() if r["outcome"] == "passed"]
    assert found == pytest.approx([3] * 7)


def test_stats_show_a_slow_call_among_quick_ones(project):
    project.tests("""
        import time

        pytestmark = pytest.mark.benchmark(max_time=0, min_rounds=25)

        @pytest.fixture
        def calls(): return []

        @pytest.fixture
        def spiky(calls):
            def spiky():
                calls.append(spend(1))
                if len(calls) % 20 == 0:
                    time.sleep(0.05)
            return spiky

        def longest(benchmark): return benchmark.stats["max"]

        def test_call(benchmark, spiky):
            benchmark(spiky)
            assert benchmark.stats["max"] >= 0.045 and benchmark.stats["iterations"] == 1
            assert benchmark.stats["min"] < benchmark.stats.stats.mean < benchmark.stats["max"]

        def test_only_a_reader_pays(benchmark, spiky, calls):
            benchmark(spiky)
            before = len(calls)
            assert longest(benchmark) == longest(benchmark) >= 0.045
            assert len(calls) == before + 25

        def test_pedantic(benchmark, spiky, calls):
            benchmark.pedantic(spiky, rounds=45, warmup_rounds=2)
            times = benchmark.stats["data"]
            assert (len(calls), len(times)) == (47, 45) and min(times[17], times[37]) >= 0.045

        def test_pedantic_for_a_later_reader(benchmark, spiky, calls):
            benchmark.pedantic(spiky, rounds=21)
            assert len(calls) == 21 and longest(benchmark) >= 0.045 and len(calls) == 42

        def test_after_its_file_is_closed(benchmark):
            with open(__file__) as file:
                benchmark(lambda: spend(1) or file.tell())
            assert benchmark.stats["rounds"] == 25
    """)
    project.run(FLAG, REPORT).assert_outcomes(passed=5)
    assert [result["joules"] for result in project.results()] == pytest.approx([1] * 5)


@given(st.lists(st.integers(1, 50), min_size=1, max_size=14))
def test_the_statistics_are_those_of_pytest_benchmark(laps):
    theirs = Stats()
    for seconds in laps:
        theirs.update(seconds / 4)
    ours = Timings(laps, 4, {"name": "test_it"})
    # Its earlier versions give the first outlier here, and not the last time before the fence.
    within = max(seconds for seconds in theirs.data if seconds <= theirs.q3 + 1.5 * theirs.iqr)
    assert ours.stats.as_dict() == pytest.approx(theirs.as_dict() | {"hd15iqr": within})
    assert ours.as_dict(flat=True)["data"] == ours["data"] == theirs.data
    assert (ours["name"], ours.get("iterations"), ours.get("other")) == ("test_it", 4, None)
