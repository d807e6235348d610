from dataclasses import replace

from sampling import ANY

from pytest_energy.gate.budgets import judge_budget
from pytest_energy.results.metrics import JOULES


def test_an_estimate_that_saw_no_tick_meets_no_budget():
    record = replace(ANY, figures=ANY.figures.figures(joules=9e-18, provenance="estimated"))
    check = judge_budget(JOULES, 1e-9, record)
    assert (check.verdict, bool(check.remedy)) == ("inconclusive", True)
