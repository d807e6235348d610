"""A new instrument is one file. The gate and the reports work from what it declares."""

import csv
import subprocess
import sys

import pytest
from repositories import commit

from pytest_energy import EnergyError, Instrument, Metric, benchmark, measure, register_instrument
from pytest_energy.instruments import registry
from pytest_energy.instruments.protocol import Observation, Round, Setting, Turn
from pytest_energy.measuring.panel import Panel
from pytest_energy.sources.shared_state import this_process

TOY = """
    from pytest_energy import Instrument, Metric, Observation, register_instrument

    @register_instrument
    class Queries(Instrument):
        metrics = (Metric("queries", "SQL queries", noise=NOISE, budget="max_queries"),)
        watches = WATCHES

        def start(self):
            import shop  # late, since its `load` steadies the pace only once the plugin measures
            self.before = shop.queries

        def stop(self):
            import shop
            return Observation({"queries": shop.queries - self.before})
"""
SHOP = """
    from load import spend
    queries = 0

    def checkout():
        global queries
        queries += EACH
        spend(1)
"""
TESTS = """
    import shop

    def test_call(energy): energy(shop.checkout)

    @pytest.mark.energy
    def test_body(): shop.checkout()

    def test_block(energy):
        shop.checkout()
        with energy.measure():
            shop.checkout()
"""


@pytest.mark.parametrize(
    ("noise", "watches", "gate"),
    [
        ("exact", ("window", "rounds"), "--energy-baseline=base.json"),
        ("paired", ("window", "rounds"), "--energy-against=main"),
        ("floor", ("own pass",), "--energy-against=main"),
    ],
)
def test_a_toy_instrument_is_measured_saved_gated_and_shown(project, noise, watches, gate):
    project.write(
        "conftest.py", TOY.replace("NOISE", repr(noise)).replace("WATCHES", repr(watches))
    )
    project.write("shop.py", SHOP.replace("EACH", "3"))
    project.tests(TESTS)
    project.run("--energy-save=base.json").assert_outcomes(passed=3)
    assert [result["queries"] for result in project.results("base.json")] == [3, 3, 3]

    commit(project)
    project.write("shop.py", SHOP.replace("EACH", "12"))
    reports = [f"--energy-report=out.{kind}" for kind in ("json", "md", "html", "csv")]
    result = project.run(gate, *reports, "--junitxml=out.xml")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["SQL queries grew from 3 to 12 *", "    SQL queries *3 *12 *"])
    for kind in ("md", "html", "xml"):
        assert "SQL queries grew from 3" in (project.path / f"out.{kind}").read_text()
    with (project.path / "out.csv").open() as file:
        assert [float(row["queries"]) for row in csv.DictReader(file)] == [12, 12, 12]

    # The file declares the metric, so a command that never saw the instrument judges it too.
    command = [sys.executable, "-m", "pytest_energy", "compare", "base.json", "out.json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "SQL queries grew from 3 to 12" in done.stdout

    project.tests(TESTS + "\n    pytestmark = pytest.mark.energy(max_queries=5)")
    result = project.run("--energy")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(["SQL queries of 12 is over its budget of 5 (max_queries)."])


def test_a_new_metric_leaves_an_old_baseline_valid(project):
    project.write("shop.py", SHOP.replace("EACH", "3"))
    project.tests("import shop\ndef test_call(energy): energy(shop.checkout)")
    project.run("--energy-save=base.json")
    project.write("conftest.py", TOY.replace("NOISE", "'exact'").replace("WATCHES", "['rounds']"))
    assert project.run("--energy-baseline=base.json", "--energy-strict").ret == 0


@pytest.fixture
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "ADDED", [])


def broken(*arguments):
    return 1 / 0


@pytest.mark.parametrize(
    "members",
    [
        {"__init__": broken},
        {"start": broken},
        {"stop": broken},
        {"stop": lambda self: {"toy": 1}},
        {"stop": lambda self: None},
        {"stop": lambda self: Observation({"toy": "many"})},
        {"stop": lambda self: Observation({"toy": 1}, ["plain text"])},
    ],
)
def test_an_instrument_that_breaks_gives_unknown_and_spares_the_rest(own_registry, members):
    register_instrument(
        type("Broken", (Instrument,), {"metrics": [Metric("toy", "toy")]} | members)
    )
    with measure(sources="estimate") as window:
        pass
    for result in (window, benchmark(int, min_time=0, sources="estimate")):
        assert result.joules > 0 and result.figure("toy") is None and "toy" in result.unseen
        assert "the instrument Broken failed" in str(result)


def test_an_instrument_that_cannot_say_whether_it_is_wanted_fails_nothing(own_registry):
    members = {"metrics": [Metric("toy", "toy")], "is_wanted": broken}
    register_instrument(type("Broken", (Instrument,), members))
    with measure(sources="estimate") as window:
        pass
    assert window.unseen == {"toy": None}


@pytest.mark.parametrize("method", ["is_wanted", "during", "wants_more", "next_calls", "summarize"])
def test_a_panel_drops_an_instrument_whichever_method_breaks(method):
    kind = type("Broken", (Instrument,), {"metrics": [Metric("toy", "toy")], method: broken})
    panel = Panel(Setting(this_process().pool.sensors("estimate")), "rounds", [kind])
    with panel.during("turn", Turn("timed")):
        assert not panel.wants_more() and not panel.next_calls()
    seen = panel.summarize([Round(0)])
    assert seen.unseen == {"toy": None} and "ZeroDivisionError" in seen.warnings[0]


@pytest.mark.parametrize(
    "metric", [Metric("joules", "x"), Metric("id", "x"), Metric("toy", "x", noise="loud")]
)
def test_a_wrong_declaration_is_refused(own_registry, metric):
    with pytest.raises(EnergyError, match="Wrong: "):
        register_instrument(type("Wrong", (Instrument,), {"metrics": [metric]}))
