"""Ratio budgets: candidates that take turns in one process, with no baseline."""

import pytest
from records import record, unwrapped

from pytest_energy.gate.judge import judge
from pytest_energy.gate.samples import Samples
from pytest_energy.probes.marker import _ratios
from pytest_energy.reports.comparison import compare_results
from pytest_energy.reports.sentences import failure_lines
from pytest_energy.results.file import read_results
from pytest_energy.results.reference import Reference, Share
from pytest_energy.results.rules import Rules

MIB = 2**20


def judged(budgets, **shares):
    return judge(Rules(budgets=budgets), Samples(), record(reference=Reference("stdlib", shares)))


@pytest.mark.parametrize(
    ("low", "high", "verdict", "fails", "wants_turns"),
    [
        (0.5, 0.6, "pass", False, False),
        (0.61, 0.9, "regressed", True, False),
        (0.55, 0.7, "inconclusive", False, True),
        (0.55, 0.8, "inconclusive", True, True),
        (None, None, "inconclusive", True, False),
    ],
)
def test_the_interval_decides_on_energy(low, high, verdict, fails, wants_turns):
    found = judged({"max_ratio": 0.6}, joules=Share(1.24, 2.0, low, high))

    check = found.record.checks["max_ratio"]
    assert (check.verdict, check.fails, found.wants_turns) == (verdict, fails, wants_turns)


@pytest.mark.parametrize(
    ("share", "verdict"),
    [
        (Share(20 * MIB, 10 * MIB), "pass"),
        (Share(21 * MIB, 10 * MIB), "regressed"),
        (Share(8192, 0), "pass"),
        (Share(MIB, 0), "regressed"),
        (Share(15 * MIB, 10 * MIB, room=MIB), "pass"),
        (Share(15 * MIB, 10 * MIB, room=9 * MIB), "inconclusive"),
        (Share(25 * MIB, 10 * MIB, room=9 * MIB), "inconclusive"),
        (Share(1, 10 * MIB, room=None), "inconclusive"),
        (None, "inconclusive"),
    ],
)
def test_memory_passes_only_if_it_was_seen_to_be_within_its_budget(share, verdict):
    found = judged({"max_memory_ratio": 2}, **({"peak_memory": share} if share else {}))

    check = found.record.checks["max_memory_ratio"]
    assert (check.verdict, check.fails) == (verdict, verdict != "pass")


def test_allocations_decide_where_they_explain_the_peaks():
    small = {"peak_allocated": Share(200_000, 50_000)}
    explained = judged({"max_memory_ratio": 2}, peak_memory=Share(4096, 0), **small)
    in_c = judged({"max_memory_ratio": 2}, peak_memory=Share(9 * MIB, 8 * MIB), **small)

    assert explained.record.checks["max_memory_ratio"].verdict == "regressed"
    assert in_c.record.checks["max_memory_ratio"].verdict == "pass"


def test_a_failure_starts_with_the_ratio_and_its_budget():
    found = judged({"max_ratio": 0.6}, joules=Share(1.62, 2.0, 0.79, 0.83))

    first, second = failure_lines(found.record)[:2]
    assert first == "Energy is 0.810× that of stdlib, over its budget of 0.6× (max_ratio)."
    assert "interval 0.790× to 0.830×" in second


def test_each_candidate_is_held_to_its_share_of_the_first(project):
    project.tests("""
        CANDIDATES = {"stdlib": lambda: spend(2), "ours": lambda: spend(1), "old": lambda: spend(3)}

        @pytest.mark.energy(max_ratio=0.6)
        def test_all(energy):
            energy.compare(CANDIDATES)

        BY_NAME = pytest.mark.energy(max_ratio={"ours": 0.6, "old": 1.6})

        @pytest.mark.energy(max_ratio=0.1)
        @pytest.mark.parametrize("case", [pytest.param("name", marks=BY_NAME)])
        def test_by(energy, case):
            energy.compare(CANDIDATES)

        @pytest.mark.energy(max_ratio=1.5, max_memory_ratio=1.5)
        def test_memory(energy):
            energy.benchmark(lambda: (hold(8), spend(1)), reference=lambda: (hold(4), spend(1)))

        @pytest.mark.energy(max_ratio=0.6)
        def test_alone(energy):
            energy(spend, 1)

        @pytest.mark.energy(max_ratio={"our": 0.6})
        def test_misspelt(energy):
            energy.compare(CANDIDATES)
    """)
    result = project.run("--energy-report=out.json")

    result.assert_outcomes(passed=1, failed=4)
    found = {
        (r["id"].partition("::")[2], r.get("name")): {
            name: check["verdict"] for name, check in r.get("checks", {}).items()
        }
        for r in project.results()
    }
    assert found["test_all", "ours"] == found["test_by[name]", "old"] == {"max_ratio": "pass"}
    assert found["test_all", "old"] == {"max_ratio": "regressed"}
    assert found["test_memory", None] == {"max_ratio": "pass", "max_memory_ratio": "regressed"}
    assert ("test_memory", "the reference") not in found
    saved = read_results(project.path / "out.json")
    again = compare_results(saved, saved).results
    assert {r.figures.name: r.verdict for r in again.records if "test_all" in r.id}[
        "old"
    ] == "regressed"
    assert not any("test_all" in test for test in again.missing)
    output = unwrapped(result)
    output.fnmatch_lines(["*Energy is 1.50× that of stdlib, over its budget of 0.6×*"])
    output.fnmatch_lines(["*max_ratio needs energy.compare()*"])
    output.fnmatch_lines(["*names 'our', but the candidates after the first are 'ours', 'old'*"])


def test_a_break_must_outlast_a_busy_spell(project):
    project.tests("""
        import time
        @pytest.mark.energy(max_ratio=1.25, min_time=0)
        def test_it(energy):
            calls = iter(range(10**9))
            def ours(): time.sleep(0.06) or spend(1.4 if next(calls) < 7 else 1)
            energy.benchmark(ours, reference=lambda: spend(1), memory=False)
    """)
    project.run("--energy").assert_outcomes(passed=1)


def test_an_open_verdict_gets_more_turns(project):
    project.tests("""
        import itertools, time

        @pytest.mark.energy(max_ratio=0.6, min_time=0)
        def test_it(energy):
            calls = itertools.count()

            def ours():
                time.sleep(0.011)  # so that a round has one call
                spend(0.8 + 0.6 * (-1) ** next(calls))

            energy.benchmark(ours, reference=lambda: spend(2))
    """)
    project.run("--energy-report=out.json").assert_outcomes(passed=1)

    (found,) = project.results()
    assert found["rounds"] > 5
    assert found["checks"]["max_ratio"]["verdict"] == "pass"


@pytest.mark.parametrize("given", [0, "0.6", {}, True, {"a": -1}])
def test_a_ratio_is_a_number_above_zero(given):
    with pytest.raises(ValueError, match="not a number above zero"):
        _ratios(given)
