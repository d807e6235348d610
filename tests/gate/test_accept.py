"""Intended regressions."""

import pytest
from records import FOR_PEOPLE, record, run
from repositories import AGAINST, REPORT, commit, git, package, verdicts

from pytest_energy.gate.accept import matches
from pytest_energy.reports.comparison import compare_results
from pytest_energy.results.rules import Rules


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("*", True), ("*parse*", True), ("test_parse", True), ("test_parse[big-1]", True),
     ("test_parse[big-?]", True), ("tests/test_io.py", True), ("test_io.py::Reader", True),
     ("tests/", True), ("*[[]big*", True), ("test_parse[big-1] (cold)", True),
     ("parse", False), ("test_pars", False), ("test_parse[small]", False), ("test.parse", False),
     ("", False), ("(", False)],
)  # fmt: skip
def test_a_pattern_names_whole_parts_of_an_id(pattern, expected):
    found = record("tests/test_io.py::Reader::test_parse[big-1]", name="cold")
    assert matches(pattern, found.label) == expected


@FOR_PEOPLE
def test_it_is_shown_with_its_size_and_fails_nothing(render):
    judged = compare_results(run(record(joules=1)), run(record()), accepted=["t"], strict=True)
    assert judged.failure() is None
    text = render(judged.results)
    assert all(part in text for part in ("Energy grew from 1.00 J", "+100.0%", "--accept t"))
    assert "no regressions" not in text


def test_a_budget_is_not_waived():
    over = run(record(rules=Rules(budgets={"max_joules": 1})))
    assert compare_results(over, over, accepted=["*"]).results.records[0].verdict == "regressed"


def test_compare_accepts_too():
    judged = compare_results(run(record(joules=1)), run(record(joules=9)), accepted=["t", "u"])
    assert judged.failure() is None and judged.results.records[0].verdict == "accepted"
    assert judged.results.notes == ("--accept u matches no gated test",)


def test_the_option_and_trailers_since_the_ref(project):
    project.tests("""
        import shop
        @pytest.mark.parametrize("name", ["option", "trailer", "old"])
        def test_it(energy, name): energy(spend, shop.JOULES)
    """)
    package(project, 1, folder="shop")
    commit(project)
    git(project, "commit", "--allow-empty", "-m", "Before\n\nEnergy-Accept: *[old]")
    git(project, "checkout", "-qb", "topic")
    package(project, 2, folder="shop")
    git(project, "commit", "-am", "Squashed\n\nenergy-accept: test_it[trailer]\r\n\n* and more")
    git(project, "commit", "--allow-empty", "-m", "Later\n\nEnergy-Accept: test_typo")
    result = project.run(AGAINST, REPORT, "--energy-accept=*option*", "-n1", plugins=["xdist"])
    result.assert_outcomes(passed=2, failed=1)
    assert verdicts(project) == {
        ("it[option]", None): "accepted", ("it[trailer]", None): "accepted",
        ("it[old]", None): "regressed",
    }  # fmt: skip
    result.stdout.fnmatch_lines(["note: commit *'s Energy-Accept: test_typo matches no gated test"])
    head = git(project, "rev-parse", "HEAD")
    assert {(r["commit"]["id"], r["commit"]["dirty"]) for r in project.results()} == {(head, False)}
