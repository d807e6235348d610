"""A cached, lazy or in-place function cannot hide behind its later calls."""

import pytest
from repositories import commit

SAVE, GATE, AGAINST = (
    "--energy-save=base.json",
    "--energy-baseline=base.json",
    "--energy-against=main",
)
REPORT = "--energy-report=out.json"

TESTS = """
    from functools import cache
    import work

    def test_in_place(energy): energy(work.sort, [2, 1])
    def test_cached(energy): energy(work.cached)
    def test_cache_added(energy): energy(work.lookup)
    def test_a_little_slower(energy): energy(work.wobbly)

    @pytest.mark.energy(first_call=False)
    def test_declared_warm_up(energy): energy(work.lazy)
"""
WORK = """
    from functools import cache
    from load import spend

    def first_then(first, later):
        costs = iter([first])
        return lambda: spend(next(costs, later))

    def sort(items):
        spend(SLOW if items != sorted(items) else 1)
        items.sort()

    cached, lazy = first_then(SLOW, 0.01), first_then(SLOW, 1)
    lookup = first_then(SLOW, 1 / SLOW)
    wobbly = first_then(1 + SLOW / 30, 1)
"""


@pytest.mark.parametrize("option", [GATE, AGAINST])
def test_a_first_call_that_got_much_worse_regresses(project, option):
    project.tests(TESTS)
    project.write("work.py", WORK.replace("SLOW", "1"))
    if option == GATE:
        project.run(SAVE)
    commit(project)
    project.write("work.py", WORK.replace("SLOW", "20"))
    result = project.run(option, REPORT)
    assert {r["id"].partition("::test_")[2]: r["verdict"] for r in project.results()} == {
        "in_place": "regressed", "cached": "regressed", "cache_added": "regressed",
        "a_little_slower": "pass", "declared_warm_up": "pass",
    }  # fmt: skip
    assert project.results()[1]["first_call"]["joules"] == pytest.approx(20)
    result.stdout.fnmatch_lines(
        ["First call's energy grew from 1.00 J to 20.0 J*", "*first_call=False*"]
    )


def test_a_librarys_set_up_that_moves_to_another_test_is_no_regression(project):
    project.tests("""
        from functools import cache
        start_library = cache(lambda: spend(50) or hold(60))

        @pytest.mark.parametrize("name", "ab")
        def test_it(energy, name): energy(lambda: start_library() and spend(1))
    """)
    project.run(SAVE)
    assert project.run(GATE, "--energy-strict").ret == 0
    result = project.run(GATE, "test_it.py::test_it[b]")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*other tests had run before*", "*first_call=False*"])


def test_a_budget_does_not_pass_over_a_hungry_first_call(project):
    project.tests("""
        from functools import cache
        pytestmark = pytest.mark.energy(max_memory="10 MB")

        def test_memory(energy): energy(cache(lambda: hold(150)))

        @pytest.mark.energy(max_joules=2)
        def test_energy(energy): energy(cache(lambda: spend(100)))

        @pytest.mark.energy(first_call=False)
        def test_declared(energy): energy(cache(lambda: hold(150)))

        body = cache(lambda: hold(150))

        @pytest.mark.energy(rounds=3)
        def test_body(): body()
    """)
    result = project.run(REPORT)
    result.assert_outcomes(passed=1, failed=3)
    result.stdout.fnmatch_lines(["*its first call took 14? MiB*", "*first_call=False*"])
    assert project.results()[-1]["first_call"]["peak_memory"] == pytest.approx(150e6, rel=0.05)


@pytest.mark.parametrize("options", [[], ["--energy"]])
def test_the_value_is_the_first_calls(project, options):
    project.tests("""
        from itertools import count

        async def later(numbers): return next(numbers)

        def test_plain(energy): assert energy(next, count()) == 0
        def test_async(energy): assert energy(later, count()) == 0
        def test_result(energy): assert energy.benchmark(count().__next__).value == 0
        def test_compare(energy): assert energy.compare({"a": count().__next__})["a"].value == 0
    """)
    project.run(*options).assert_outcomes(passed=4)
