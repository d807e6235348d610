"""Suites that were written for pytest-benchmark or pytest-codspeed, unedited."""

import pytest
from repositories import AGAINST, REPORT, commit, package, verdicts

FLAG = "--energy-benchmarks"
SUITE = """
    from pytest_benchmark.fixture import BenchmarkFixture
    from pytest_codspeed import BenchmarkFixture as Other

    pytestmark = pytest.mark.filterwarnings("error")

    @pytest.mark.benchmark(group="calls", min_rounds=5, max_rounds=9, timer=len, disable_gc=True)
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
    "only_once": 7, "whole": 8,
}  # fmt: skip
PEERS = ["pytest_benchmark.plugin", "pytest_codspeed.plugin"]
NOT_INSTALLED = """
import sys
from importlib.machinery import PathFinder

find = PathFinder.find_spec
hidden = ("pytest_benchmark", "pytest_codspeed")
PathFinder.find_spec = lambda name, *more: None if name in hidden else find(name, *more)
"""


@pytest.mark.parametrize("installed", [[], PEERS[:1], PEERS[1:], PEERS], ids=len)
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
    result.assert_outcomes(passed=7, deselected=1)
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
        def test_slower(benchmark): benchmark(spend, shop.JOULES)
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
        assert ("over its budget" in result.stdout.str()) == (AGAINST in gate)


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
    result.stdout.fnmatch_lines(["*found 1 test for pytest-benchmark*--energy-benchmarks*"])


def test_a_coroutine_that_nobody_awaits_is_within_no_budget(project):
    project.tests("""
        @pytest.mark.energy(max_joules=5)
        def test_it(benchmark):
            async def work(): spend(100)
            benchmark(lambda: spend(1) or work())
    """)
    result = project.run(FLAG, REPORT, "-Wignore")
    result.assert_outcomes(passed=1)
    assert verdicts(project) == {("it", None): "inconclusive"}
    assert "coroutine" in project.results()[0]["warning_codes"]
