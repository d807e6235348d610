import json
import os
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import record, run

from pytest_energy import ResultsFileError
from pytest_energy.results import file as results_file
from pytest_energy.results.blame import Blame
from pytest_energy.results.checks import Check
from pytest_energy.results.file import merge_into, read_results
from pytest_energy.results.metrics import BUILT_IN, Metric
from pytest_energy.results.record import FIELDS
from pytest_energy.results.rules import Rules
from pytest_energy.results.session import SessionCost
from pytest_energy.warning import CodedWarning

RECORD = {
    "id": "tests/test_x.py::test_layer[cp]", "name": None, "machine": "m", "joules": 0.0123,
    "uncertainty": 0.0002, "provenance": "estimated", "seconds": 0.004, "peak_memory": 1048576,
    "domains": {}, "params": {"method": "cp"}, "extra": {}, "history": [], "verdict": "pass",
    "windows": [["2026-01-01T00:00:00Z", "2026-01-01T00:00:01+00:00", 250]],
    "checks": {"joules": {"verdict": "pass", "old": 0.0121, "low": 0.99, "high": 1.04}},
}  # fmt: skip


def write(path, *records, encoding="utf-8", **top):
    data = {"format": 1, "machines": {"m": {"cpu": "x"}}, "results": list(records), **top}
    path.write_text(json.dumps(data), encoding=encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_survives_a_round_trip_with_fields_it_does_not_know(tmp_path, encoding):
    path = write(tmp_path / "a.json", {**RECORD, "later": 1}, encoding=encoding, owner="us")
    first = read_results(path)
    path.write_text(first.to_json())
    assert read_results(path) == first
    data = json.loads(path.read_text())
    assert (data["owner"], data["results"][0]["later"]) == ("us", 1)
    assert first.records[0].figures.windows[0] == (1767225600, 1767225601, 250)


def test_merging_keeps_other_machines_and_a_bounded_history(tmp_path):
    path = write(tmp_path / "base.json", {**RECORD, "machine": "other"})
    for joules in range(25):
        merge_into(path, read_results(write(tmp_path / "new.json", {**RECORD, "joules": joules})))
    own, other = read_results(path).records
    assert (own.figures.joules, other.figures.joules) == (24, 0.0123)
    assert [entry["joules"] for entry in own.history] == list(range(4, 24))


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    path = write(tmp_path / "base.json", RECORD)
    before = path.read_bytes()

    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(ResultsFileError, match="No space"):
        merge_into(path, read_results(path))
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[]", "no format number"),
        ("[" * 100_000, "damaged"),
        ('{"format": 2}', "upgrade"),
        ('{"format": 1}', "missing required field `results`"),
        ('{\n<<<<<<< HEAD\n"format": 1}', "merge conflict"),
    ],
    ids=range(6),
)
def test_bad_files_are_named_and_left_alone(tmp_path, text, message):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(ResultsFileError, match=message):
        merge_into(path, read_results(write(tmp_path / "new.json", RECORD)))
    assert path.read_text() == text


def test_a_file_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(results_file, "LARGEST_FILE_BYTES", 10)
    with pytest.raises(ResultsFileError, match="limit"):
        read_results(write(tmp_path / "big.json", RECORD))


JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@given(st.sampled_from(sorted(FIELDS)), JSON)
def test_any_damage_to_a_field_reads_or_is_explained(tmp_path_factory, key, value):
    path = write(tmp_path_factory.mktemp("fuzz") / "a.json", {**RECORD, key: value})
    try:
        assert json.loads(read_results(path).to_json())["results"]
    except ResultsFileError as error:
        assert "result 1" in str(error)


@pytest.mark.parametrize(
    ("damage", "field"),
    [
        ({"joules": -1}, "joules"),
        ({"macs": "many"}, "macs"),
        ({"checks": {"joules": {"verdict": "pass", "old": float("nan")}}}, "checks.*old"),
        ({"rules": {"tolerance": "5%"}}, "rules.tolerance"),
        ({"history": [{"first_call.joules": True}]}, "history.*first_call.joules"),
        ({"commit": {"id": "a1", "code": 3}}, "commit.code"),
        ({"windows": [["noon", "later", 1]]}, "windows"),
    ],
    ids=range(7),
)
def test_the_error_names_the_result_and_the_field(damage, field, tmp_path):
    with pytest.raises(ResultsFileError, match=f"result 2: .*{field}"):
        read_results(write(tmp_path / "a.json", RECORD, RECORD | damage))


def test_every_kind_of_record_is_read_as_it_was_written(tmp_path):
    rules = Rules(0.1, True, {"max_queries": 3}, accepted="--energy-accept t")
    note = CodedWarning("a subclass of str", "code")
    full = record(
        "t\udc80",
        others={"queries": 2, "own_seconds": 0.25},
        metrics=BUILT_IN | {"queries": Metric("queries", "SQL queries", budget="max_queries")},
        checks={"queries": Check("new", None, 2, note=note, remedy="save again", blocks=True)},
        blame=(Blame("joules", "parse", "shop.py", 3, None, 1.5),),
        commit={"id": "a1", "code": "b2", "later": True},
        rules=rules,
    )
    results = replace(
        run(full, notes=("a note",)),
        session=SessionCost(3.0, "measured", 2.0, {"tests": 3.0}, {}),
        compared_with="main",
        missing={"u": "it crashed"},
        problems=("nothing was judged",),
    )
    (path := tmp_path / "a.json").write_text(results.to_json())
    assert read_results(path) == results


def test_a_file_without_rules_gives_the_budgets_of_its_checks():
    *gated, ungated = read_results(
        Path(__file__).parents[1] / "data/release-2/results.json"
    ).records
    assert [each.rules for each in gated] == [
        Rules(budgets={"max_joules": 1e3, "max_memory": 1e9})
    ] * 2
    assert ungated.rules is None
