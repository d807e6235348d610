from dataclasses import replace
from pathlib import Path

import pytest
from records import REGRESSED, record, run

from pytest_energy.cli import main
from pytest_energy.reports.comparison import compare_results
from pytest_energy.reports.history import merge_runs
from pytest_energy.results.file import read_results
from pytest_energy.results.rules import Rules


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command after saving each keyword's records as KEYWORD.json."""
    monkeypatch.chdir(tmp_path)

    def call(command, **files):
        for name, records in files.items():
            Path(f"{name}.json").write_text(run(*records).to_json())
        try:
            code = main(command.split())
        except SystemExit as exit:
            code = exit.code
        return code, "".join(capsys.readouterr())

    return call


COMPARE = "compare old.json new.json"


@pytest.mark.parametrize(
    ("joules", "options", "code", "text"),
    [
        (2, "--strict", 0, "verdicts: 1 pass"),
        (0.2, "", 0, "verdicts: 1 improved"),
        (20, "", 1, "Energy grew from 2.00 J to 20.0 J"),
        (20, "--tolerance 5000%", 0, "verdicts: 1"),
        (2, "--grid-intensity 360", 0, "200 µg CO2"),
    ],
)
def test_compare(cli, joules, options, code, text):
    found, output = cli(f"{COMPARE} {options}", old=[record()], new=[record(joules=joules)])
    assert found == code
    assert text in output


def test_new_results_fail_only_under_strict(cli):
    assert cli(COMPARE, old=[record()], new=[record(joules=0.2), record("added")])[0] == 0
    assert cli(f"{COMPARE} --strict")[0] == 1


@pytest.mark.parametrize(
    ("new", "text"),
    [
        ([record("renamed")], "none of these tests is in the baseline"),
        ([], "no gated test ran"),
        ([record(joules=20, gated=False)], "no gated test ran"),
        ([record(), record("u", machine="other")], "another machine"),
        ([record(provenance="estimated")], "was measured, and is estimated now"),
        ([record(), record("u", joules=0.1, outcome="failed")], "failed before it could be judged"),
    ],
)
def test_what_was_not_compared_is_not_green(cli, new, text):
    code, output = cli(COMPARE, old=[record(), record("u")], new=new)
    assert code == 1
    assert text in " ".join(output.split())


def test_a_run_that_was_cut_short_fails():
    cut_short = replace(run(record()), missing={"u": "the run was cut short"})
    judged = compare_results(run(record(), record("u")), cut_short)
    assert judged.failure() == "1 gated test gave no result"


@pytest.mark.parametrize(
    ("rules", "options", "code"),
    [
        (Rules(0.9, tolerance_is_own=True), "--tolerance 1%", 0),
        (Rules(0.9), "", 0),
        (Rules(0.9), "--tolerance 1%", 1),
        (Rules(0.9, budgets={"max_joules": 2.5}), "", 1),
        (Rules(accepted="--energy-accept t"), "", 0),
    ],
)
def test_a_result_is_held_to_its_own_rules(cli, rules, options, code):
    new = [record(joules=3, rules=rules)]
    assert cli(f"{COMPARE} {options}", old=[record()], new=new)[0] == code


def test_verdicts_in_the_files_do_not_count(cli):
    new = [record(check=REGRESSED, outcome="failed"), record("u", check=REGRESSED, gated=False)]
    assert cli(COMPARE, old=[record()], new=new)[0] == 0


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("compare old.json missing.json", "does not exist"),
        ("compare damaged.json new.json", "is damaged"),
        (f"{COMPARE} --tolerance 5", "like '5%'"),
        (f"{COMPARE} --grid-intensity nan", "not a number"),
        (f"{COMPARE} -o out.xls", "must end in"),
        (f"{COMPARE} -o ./old.json", "would overwrite"),
        ("report old.json damaged.json", "is damaged"),
    ],
)
def test_bad_input(cli, command, text):
    Path("damaged.json").write_text("{")
    code, output = cli(command, old=[record()], new=[record()])
    assert code == 2
    assert text in output


def test_reports_are_written_on_a_regression_too(cli):
    new = [record(joules=20, start=9)]
    assert cli(f"{COMPARE} -o a.md -o a.json", old=[record(), record("gone")], new=new)[0] == 1
    assert "disappeared: gone" in Path("a.md").read_text(encoding="utf-8")
    (judged,) = read_results("a.json").records
    assert (judged.verdict, [run["joules"] for run in judged.history]) == ("regressed", [2])


def test_repeats_are_pooled_by_their_calls():
    repeats = [record(joules=1, calls=3), record(joules=5, start=2), record(joules=None, start=4)]
    (judged,) = compare_results(run(*repeats), run(*repeats[::-1])).results.records
    assert judged.checks["joules"].old == judged.checks["joules"].new == 2
    assert judged.figures.uncertainty > 0
    assert "mean of 2 results with the same id; 1 more left out" in judged.figures.warnings[-1]


def test_report_shows_every_repeat_and_never_fails_on_a_verdict(cli):
    code, output = cli("report a.json", a=[record(joules=3), record(joules=7, check=REGRESSED)])
    assert code == 0
    assert "3.00 J" in output
    assert "7.00 J" in output


def test_report_merges_files_in_time_order(cli):
    files = {name: [record(joules=day, start=day * 86400)] for day, name in enumerate("abc", 1)}
    assert cli("report c.json a.json b.json a.json c.json -o all.json", **files) == (0, "")
    (merged,) = read_results("all.json").records
    assert merged.figures.joules == 3
    assert [run["joules"] for run in merged.history] == [1, 2]


def test_a_run_that_a_baseline_already_holds_is_entered_once():
    first, second = run(record(joules=1)), run(record(joules=2, start=9))
    stale = replace(first, notes=("about the first run",))
    merged = merge_runs([first.merged(second), stale])
    assert [run["joules"] for run in merged.records[0].history] == [1]
    assert merged.notes == ()


def test_a_history_holds_one_provenance():
    merged = merge_runs([run(record(provenance="estimated")), run(record(start=9))])
    assert [(r.figures.provenance, r.history) for r in merged.records] == [("measured", ())]
