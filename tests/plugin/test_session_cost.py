"""The cost of a whole pytest run."""

import json

import pytest
from repositories import REPORT

SUITE = """
    spend(1)

    @pytest.fixture(scope="session")
    def database():
        spend(20)
        yield
        spend(10)

    @pytest.fixture
    def rows(request):
        spend(2)
        request.getfixturevalue("database")
        request.addfinalizer(lambda: spend(1))

    @pytest.fixture
    def broken():
        spend(4)
        raise OSError

    @pytest.mark.parametrize("number", range(2))
    def test_rows(rows, number): spend(50)

    def test_broken(broken): pass
"""


def session_of(project):
    return json.loads((project.path / "out.json").read_text())["session"]


def test_each_joule_is_in_one_part(project):
    project.tests(SUITE)
    result = project.run(REPORT, "--energy-report=out.md", "--energy-report=out.html")
    cost = session_of(project)
    assert cost["fixtures"] == pytest.approx({"database": 30, "rows": 6, "broken": 4})
    early = 141 * cost["extrapolated_seconds"] / (cost["seconds"] - cost["extrapolated_seconds"])
    assert cost["parts"] == pytest.approx(
        {"start-up and collection": 1 + early, "fixtures": 40, "tests": 100, "pytest itself": 0},
        abs=1e-6,
    )
    assert cost["joules"] == pytest.approx(141 + early)
    for text in (
        result.stdout.str(),
        *((project.path / f"out.{k}").read_text("utf-8") for k in ("md", "html")),
    ):
        assert "hungriest fixtures: database 30.0 J, rows 6.00 J" in text
        assert "whole session (measured)" in text and "extrapolated" in text


def test_the_workers_of_xdist_are_included(project):
    project.tests("""
        import time

        def burn(seconds):
            end = time.process_time() + seconds
            while time.process_time() < end: pass

        @pytest.fixture(scope="session")
        def slow(): burn(0.3)

        def test_it(slow): burn(0.2)
    """)
    project.run(REPORT, "--energy-source=estimate:10", "-n2", "--dist=each", plugins=["xdist"])
    cost = session_of(project)
    assert cost["fixtures"]["slow"] == pytest.approx(6, rel=0.1)
    assert cost["parts"]["tests"] == pytest.approx(4, rel=0.1)
    assert cost["joules"] == pytest.approx(sum(cost["parts"].values()))
    assert min(cost["parts"].values()) > 0 == cost["extrapolated_seconds"]
