from dataclasses import replace

import pytest
from records import PASSED, REGRESSED, TIMED, UNBUILT, record

from pytest_energy.reports.sentences import (
    change_and_interval,
    explain,
    failure_lines,
    shared_causes,
)
from pytest_energy.results.blame import Blame
from pytest_energy.results.checks import Check
from pytest_energy.results.rules import Rules


@pytest.fixture(autouse=True)
def _any_console(monkeypatch):
    monkeypatch.setattr("sys.__stdout__", object())


def test_a_failure_starts_with_what_grew_by_how_much_and_where():
    check = Check("regressed", 572e-6, 8.07e-3, 13.2, 15.0, 0.05, note="from 2 processes")
    blame = (Blame("joules", "unique", "shop.py", 1, 1e-4, 7.6e-3, "list.count"),)
    assert failure_lines(record(check=check, blame=blame)) == [
        "Energy grew from 572 µJ to 8.07 mJ (14.1×), in unique (shop.py:1).",
        "Interval 13.2× to 15.0×; tolerance 5%; measured.",
        "Note: from 2 processes",
        "  unique (shop.py:1): 100 µJ -> 7.60 mJ, mostly in list.count",
    ]


@pytest.mark.parametrize(
    ("name", "check", "sentence"),
    [
        (
            "max_memory",
            Check("regressed", 50e6, 100e6),
            "Peak memory of 95.4 MiB is over its budget of 47.7 MiB (max_memory).",
        ),
        ("macs", Check("regressed", 590_000, 590_256), "MACs grew from 590 k to 590 k (+256)."),
        ("leaked_bytes", Check("regressed", 0, 5120), "Leak grew from 0 B to 5.00 KiB."),
    ],
)
def test_other_kinds_of_failure(name, check, sentence):
    assert failure_lines(record(checks={"joules": PASSED, name: check})) == [sentence]


@pytest.mark.parametrize("verdict", ["pass", "improved", "new", "inconclusive", "accepted"])
def test_what_does_not_fail_has_no_lines(verdict):
    assert failure_lines(record(check=replace(REGRESSED, verdict=verdict), warnings=["w"])) == []


@pytest.mark.parametrize(
    ("ratios", "texts"),
    [
        ((1.1, 1.08, 1.125), ("+10.0%", "+8.0% to +12.5%")),
        ((3.3, 2.93, 3.8), ("3.3×", "2.93× to 3.8×")),
        ((2.5, 0.5, 1e99), ("2.50×", "0.50× to 1e+99×")),
    ],
)
def test_a_change_and_its_interval_have_one_notation(ratios, texts):
    assert change_and_interval(Check("regressed", 1, *ratios)) == texts


def test_time_that_grew_as_energy_did_is_the_same_problem():
    checks = {"seconds": replace(REGRESSED, new=2.1), "joules": REGRESSED}
    blame = (Blame("seconds", "f", "a.py", 3, None, 1.0),)
    assert failure_lines(record(checks=checks, metrics=TIMED, blame=blame)) == [
        "Energy grew from 1.00 J to 2.00 J (+100.0%), in f (a.py:3).",
        "Interval +80.0% to +120.0%; tolerance 5%; measured.",
        "Time grew with it, from 1.00 s to 2.10 s (+110.0%).",
        "  f (a.py:3): 1.00 s, from too little to tell",
    ]


def test_a_wait_leads_where_energy_grew_much_less():
    checks = {"joules": REGRESSED, "seconds": Check("regressed", 0.001, 0.05)}
    lines = failure_lines(record(checks=checks, metrics=TIMED))
    assert [line[:11] for line in lines[:2]] == ["Time grew f", "Energy grew"]


def test_a_cause_is_told_once_for_all_checks_that_share_it():
    assert failure_lines(record(checks={"joules": UNBUILT, "peak_memory": UNBUILT})) == [
        "Not compared: main did not build its extension.",
        "Remedy: pass --energy-build",
        "Or let a test through by naming it in --energy-accept.",
    ]


def test_a_cause_keeps_its_figures_and_names_the_metrics_that_it_concerns():
    wide = replace(UNBUILT, old=1.0, new=1.1, low=0.8, high=1.5)
    assert "(+10.0%). Interval -20.0% to +50.0%" in failure_lines(record(check=wide))[-1]
    lines = failure_lines(record(checks={"joules": PASSED, "peak_memory": UNBUILT}))
    assert lines[-1] == "This concerns peak memory."


def test_a_cause_beside_a_regression_is_told_once_and_without_every_small_figure():
    noted = replace(REGRESSED, note=f"{UNBUILT.note}: {UNBUILT.remedy}")
    small = replace(UNBUILT, old=0, new=0)
    hindered = dict.fromkeys(("peak_memory", "leaked_bytes", "first_call.peak_memory"), small)
    text = "\n".join(failure_lines(record(checks={"joules": noted, **hindered})))
    assert text.count(UNBUILT.note) == 1 and "within the noise" not in text


@pytest.mark.parametrize("check", [Check("new", note="n"), replace(PASSED, verdict="inconclusive")])
def test_a_failure_that_is_only_strictness_says_so(check):
    assert "--energy-strict" in failure_lines(record(check=replace(check, blocks=True)))[-1]


def test_warm_up_is_suggested_where_only_the_first_call_grew():
    alone = {"joules": PASSED, "first_call.joules": REGRESSED}
    assert "first_call=False" in failure_lines(record(checks=alone))[-1]
    assert "first_call=False" not in str(
        failure_lines(record(checks=alone | {"joules": REGRESSED}))
    )


@pytest.mark.parametrize("check", [REGRESSED, UNBUILT])
def test_what_was_accepted_says_by_what(check):
    accepted = replace(check, verdict="accepted", blocks=False)
    entry = record(check=accepted, rules=Rules(accepted="--energy-accept t"))
    assert explain(entry, "joules").endswith("Accepted by --energy-accept t.")


def test_shared_causes_lead_with_those_that_fail():
    records = [record(f"n{i}", check=Check("new", note="main lacks it")) for i in range(3)]
    records += [record(f"u{i}", checks={"joules": UNBUILT, "macs": UNBUILT}) for i in range(2)]
    causes = shared_causes([*records, record(check=REGRESSED)])
    assert [(len(cause.records), cause.fails) for cause in causes] == [(2, True), (3, False)]
