"""The options of pytest-benchmark and pytest-codspeed that set up a gate."""

import sys

import pytest

from pytest_energy.adapters.options import notes_on_options, refuse_idle_gates, tolerance_asked

FAIL = "--benchmark-compare-fail"


@pytest.fixture(params=[[], ["-p", "pytest_benchmark.plugin"]], ids=["alone", "installed"])
def parse(request, pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("CODSPEED_ENV", raising=False)
    # pytest warns of a plugin that was imported before it could rewrite its asserts.
    monkeypatch.delitem(sys.modules, "pytest_benchmark.plugin", raising=False)
    start = ["-p", "energy", *request.param, "--energy-benchmarks"]
    return lambda *arguments: pytester.parseconfig(*start, *arguments)


def test_the_strictest_percentage_is_the_tolerance(parse, pytester):
    assert tolerance_asked(parse()) is None
    assert tolerance_asked(parse(f"{FAIL}=mean:5%")) == 0.05
    assert tolerance_asked(parse(FAIL, "mean:20%", "min:0%")) == 0
    pytester.makeini(f"[pytest]\naddopts = {FAIL}=median:8%")
    assert tolerance_asked(parse(f"{FAIL}=mean:30%")) == 0.08


@pytest.mark.parametrize("limit", ["mean:0.001", "max:5%", "stddev:5%"])
def test_a_limit_that_no_tolerance_stands_for_is_refused(parse, limit):
    with pytest.raises(pytest.UsageError, match=f"{limit}.*--energy-tolerance.*max_seconds"):
        tolerance_asked(parse(FAIL, "mean:5%", limit))


def test_a_limit_needs_something_to_compare_with(parse, pytester):
    with pytest.raises(pytest.UsageError, match=r"--energy-against.*--energy-baseline"):
        refuse_idle_gates(parse(f"{FAIL}=mean:5%", "--benchmark-compare=0001"))
    refuse_idle_gates(parse(f"{FAIL}=mean:5%", "--energy-against=main"))
    pytester.makeini("[pytest]\nenergy_baseline = base.json")
    refuse_idle_gates(parse(f"{FAIL}=mean:5%"))


def test_a_misspelt_option_is_not_accepted(parse):
    with pytest.raises(pytest.UsageError, match="--benchmark-compare-fial"):
        parse("--benchmark-compare-fial=mean:5%")


# Earlier versions of pytest-benchmark empty the file themselves.
@pytest.mark.parametrize("parse", [[]], ids=["alone"], indirect=True)
def test_no_other_tool_is_left_with_old_results_or_none(parse, pytester, monkeypatch):
    config = parse("--benchmark-json=times.json")
    refuse_idle_gates(config)
    assert ["--energy-report" in note for note in notes_on_options(config)] == [True]
    (pytester.path / "times.json").write_text("{}")
    with pytest.raises(pytest.UsageError, match=r"times\.json.*--energy-report"):
        refuse_idle_gates(config)
    monkeypatch.setenv("CODSPEED_ENV", "runner")
    with pytest.raises(pytest.UsageError, match="--no-energy"):
        refuse_idle_gates(parse())
