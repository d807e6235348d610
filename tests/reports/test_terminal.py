from dataclasses import replace

import pytest
from records import AWKWARD, PASSED, REGRESSED, UNBUILT, as_terminal, record, run

from pytest_energy.reports import terminal
from pytest_energy.results.checks import Check
from pytest_energy.results.session import SessionCost
from pytest_energy.text.tables import printable

COUNTS = {"macs": 1.5e6, "operations": 2.5e6, "peak_tensor_memory": 3 * 2**20}
RECORDED = {"recorded": {"count": 77, "joules": 4.5, "joules_per_unit": 5.5e-3, "cost": 0.0625}}


def rows(results):
    return [line.split() for line in as_terminal(results).splitlines()]


def test_the_table_leads_with_what_failed_and_shows_old_beside_new():
    results = run(record("a.py::fine", 1.0, check=PASSED), record("b.py::slow", check=REGRESSED))
    assert as_terminal(replace(results, compared_with="main")).splitlines()[:6] == [
        "energy of one call, against main (measured):",
        "test    old     new     change   time    verdict",
        "b.py",
        "  slow  1.00 J  2.00 J  +100.0%  1.00 s  regressed",
        "a.py",
        "  fine  1.00 J  1.00 J  +0.0%    1.00 s  pass",
    ]


@pytest.mark.parametrize("name", ["t", "test_" + "x" * 50, *AWKWARD], ids=lambda t: ascii(t)[:12])
@pytest.mark.parametrize("check", [None, REGRESSED, UNBUILT], ids=["alone", "slow", "unbuilt"])
def test_everything_fits_80_columns_and_no_name_or_sum_is_lost(name, check):
    first = record(
        f"{name}.py::{name}", check=check, others=COUNTS | RECORDED, group=name, machine=name,
        peak_memory=2**30, net_joules=1.0, uncertainty=0.123, warnings=["a long warning " * 20],
    )  # fmt: skip
    second = record("u", provenance="estimated", machine="m" * 40, check=check and PASSED)
    text = as_terminal(run(first, second, record(name, gated=False), notes=(name,)))
    assert max(map(len, text.splitlines())) <= 80
    figures = ["1.50 M", "2.50 M", "3.00 MiB", " 77 ", "4.50 J", "5.50 mJ", "0.0625", "estimated"]
    table = text.partition("hungriest")[0].replace("\n", " \n")
    assert [figure for figure in figures if figure not in table] == []
    assert "".join(table.split()).count(printable(name)) >= 3  # the file, machine and test
    assert "m" * 40 in table


def test_another_metric_that_moved_gets_a_row_of_its_own():
    checks = {
        "joules": PASSED,
        "peak_allocated": Check("regressed", 2**20, 2**22),
        "max_macs": Check("regressed", 100, 200),
        "peak_memory": Check("pass", 2**30, 2**30),
    }
    assert rows(run(record("t" * 30, 1.0, checks=checks)))[3:6] == [
        ["peak", "allocated", "1.00", "MiB", "4.00", "MiB", "4.0×", "regressed"],
        ["MACs", "200", "over", "budget"],
        [],
    ]


def test_only_an_inconclusive_row_that_fails_is_red():
    wide = replace(PASSED, verdict="inconclusive", high=1.2)
    lines = list(terminal.summary(run(record("wide", check=wide), record("u", check=UNBUILT))))
    assert [(text.split()[-1], colour) for text, colour in lines[2:4]] == [
        ("(fails)", "red"),
        ("inconclusive", "yellow"),
    ]
    assert ("each result that passed rules out energy growth above +20.0%", None) in lines


def test_a_failure_that_pytest_has_printed_is_not_repeated_unless_its_cause_is_shared():
    results = run(record("slow", check=REGRESSED), record("u", check=UNBUILT))
    assert "Energy grew" in as_terminal(results, shown={"u"})
    text = as_terminal(results, shown={"slow", "u"})
    assert "Energy grew" not in text and UNBUILT.note not in text
    shared = run(record("u", check=UNBUILT), record("v", check=UNBUILT))
    assert as_terminal(shared, shown={"u", "v"}).count(UNBUILT.note) == 1


def test_the_verdict_comes_last_and_a_gate_has_one_line_of_totals():
    session = SessionCost(9.0, "measured", 3.0, {"tests": 9.0}, {"database": 5.0})
    lines = as_terminal(replace(run(record(check=REGRESSED)), session=session)).splitlines()
    assert lines[-2:] == ["verdicts: 1 regressed", "the gate fails: 1 of 1 result regressed"]
    assert sum("kWh" in line or "database" in line for line in lines) == 1
    assert "database" in as_terminal(replace(run(record()), session=session))
