"""The estimate's limits, its term for wall time, and its calibration."""

import contextlib
import json
import random

import pytest
from sampling import against_stored, in_pairs
from simulators import codes

from pytest_energy import SourceError, compare, measure
from pytest_energy.cli import main
from pytest_energy.measuring import calibration
from pytest_energy.results.record import Record
from pytest_energy.sources import loads, own_share
from pytest_energy.sources.estimate import twin_name
from pytest_energy.sources.pool import SourcePool
from pytest_energy.sources.processor import this_processor
from pytest_energy.sources.shared_state import this_process
from pytest_energy.sources.terms import Run, Terms, fit


@pytest.fixture
def machine(clock):
    """Gives the sensors, and a way to spend CPU time and wall time on them."""

    def open_it(source="estimate"):
        sensors, used = SourcePool(clock).sensors(source), [0.0]
        sensors.cpu.seconds = lambda on_tick=False: used[0]

        def work(cpu, wall):
            used[0] += cpu
            clock.sleep(wall)

        return sensors, work

    return open_it


@pytest.mark.parametrize(
    ("source", "cpu", "wall", "winner", "line"),
    [
        ("estimate", 0.014, 0.002, None, "inconclusive. For b beside a, CPU time is 1.4"),
        ("estimate", 0.008, 0.030, None, "but wall time 3.0×"),
        ("estimate", 0.020, 0.020, "a", "winner: a"),
        ("estimate", 0.005, 0.001, "b", "winner: b"),
        ("estimate", 0.010, 0.010, None, "too close to call"),
        ("estimate:dedicated", 0.012, 0.0015, "b", "winner: b"),
    ],
)
def test_the_winner(machine, monkeypatch, source, cpu, wall, winner, line):
    monkeypatch.setattr("pytest_energy.runtime.system.os.cpu_count", lambda: 8)
    monkeypatch.setattr("pytest_energy.measuring.compare.for_console", str)
    sensors, work = machine(source)
    noise = random.Random(1)
    candidates = {
        "a": lambda: work(0.01 * noise.uniform(0.9, 1.1), 0.01),
        "b": lambda: work(cpu * noise.uniform(0.9, 1.1), wall),
    }
    monkeypatch.setattr("pytest_energy.measuring.schedules.Random", lambda: random.Random(0))
    table = compare(candidates, sources=sensors, memory=False)
    assert table.winner == winner
    assert line in str(table)
    assert (table.ratio("b").low < 1 < table.ratio("b").high) == (winner is None)


def record(cpu, wall, source="estimate"):
    reading = {"joules": 2 * cpu, "uncertainty": 0, "provenance": "estimated", "source": source}
    figures = {"joules": 2 * cpu, "seconds": wall, "cpu_seconds": cpu, "provenance": "estimated"}
    return Record.from_dict({"id": "t", "machine": "m", "domains": {"cpu": reading}, **figures})


def side_by_side(cpu, wall, waits=lambda: 1.0, source="estimate"):
    sides = record(1, 1, source), record(cpu, wall, source)

    def figures(side):
        seconds, factor = sides[side].figures.seconds, waits()
        return {
            "joules": sides[side].value("joules"),
            "seconds": seconds * factor,
            "own_seconds": seconds,
        }

    return in_pairs(lambda: [(side, figures(side)) for side in (0, 1, 1, 0) * 4], *sides)[0]


def stored(cpu, wall):
    return against_stored(record(1, 1), [record(cpu, wall)] * 3).record


@pytest.mark.parametrize("judge", [side_by_side, stored])
@pytest.mark.parametrize(
    ("cpu", "wall", "energy", "time", "fails"),
    [
        (1.6, 0.3, "inconclusive", "improved", True),
        (0.6, 2.0, "inconclusive", "regressed", True),
        (1.0, 4.0, "inconclusive", "regressed", True),
        (1.6, 1.0, "regressed", "pass", True),
        (1.6, 5.0, "regressed", "regressed", True),
        (1.0, 0.2, "pass", "improved", False),
        (0.6, 0.2, "improved", "improved", False),
    ],
)
def test_verdicts(judge, cpu, wall, energy, time, fails):
    found = judge(cpu, wall)
    assert [found.checks[name].verdict for name in ("joules", "seconds")] == [energy, time]
    assert found.fails == fails


def test_going_parallel_passes_if_it_adds_little_cpu_time():
    found = side_by_side(1.15, 0.6)
    assert (found.verdict, found.fails) == ("inconclusive", False)


def test_waits_for_a_cpu_turn_no_verdict():
    chance = random.Random(0)

    def waits():
        return chance.choice([1, 1, chance.uniform(1, 3)])

    assert {side_by_side(1, 1, waits).verdict for _ in range(20)} == {"pass"}
    assert {side_by_side(1.1, 1.1, waits).verdict for _ in range(20)} == {"regressed"}


def test_an_estimate_with_a_wall_term_is_not_second_guessed():
    assert side_by_side(1.6, 0.3, source="estimate:dedicated").verdict == "regressed"


def test_dedicated_pays_for_the_whole_machine_even_while_it_waits(machine, monkeypatch):
    monkeypatch.setattr("pytest_energy.runtime.system.os.cpu_count", lambda: 8)
    idle, busy = this_processor().idle_watts, this_processor().busy_watts
    sensors, work = machine("estimate:dedicated")
    for cpu, wall, joules in ((8, 1, 8 * busy), (1, 1, 7 * idle + busy), (1, 9, 71 * idle + busy)):
        with measure(sources=sensors, idle=True, memory=False) as result:
            work(cpu, wall)
        assert (result.joules, result.net_joules) == pytest.approx((joules, cpu * (busy - idle)))


@pytest.mark.parametrize("terms", [Terms(19.4, 1.7), Terms(10, 0), Terms(0, 3), Terms(20, 2, 8)])
def test_the_fit_finds_both_terms(terms):
    runs = [Run(2, cpu, terms.joules(2, cpu)) for cpu in (2, 16, 15.5, 1.5)]
    assert fit(runs, terms.idle_watts) == pytest.approx(terms, abs=1e-6)


@pytest.fixture
def calibrate(machine, clock, powercap, monkeypatch, tmp_path, capsys):
    """Calibrates a simulated machine of 8 CPUs, and gives the file and the output."""

    def run(watts_a_cpu=3, other_cpus=0):
        busy, used = [0], [0.0]
        powercap.zone("intel-rapl:0", "package-0")
        sensors, _ = machine(powercap.source)

        def tick():
            powercap.add((20 + watts_a_cpu * (busy[0] + other_cpus) if busy[0] else 0.5) / 100)
            used[0] += busy[0] / 100
            return 0.01

        @contextlib.contextmanager
        def load(cpus):
            busy[0] = cpus
            yield
            busy[0] = 0

        sensors.cpu.seconds = lambda on_tick=False: used[0]
        clock.spawn(tick)
        monkeypatch.setattr(calibration, "busy_cpus", load)
        monkeypatch.setattr(calibration, "usable_cpus", lambda: 8)
        monkeypatch.setattr(
            own_share, "machine_cpu_seconds", lambda: used[0] + other_cpus * clock.now()
        )
        monkeypatch.setattr(this_process().pool, "sensors", lambda sources: sensors)
        path = tmp_path / "twin.json"
        assert main(["calibrate", "--seconds", "1", "-o", str(path)]) == 0
        return path, capsys.readouterr().out

    return run


def test_calibrate_warns_of_a_meter_that_ignores_the_load(calibrate):
    assert "drew no more power" in calibrate(watts_a_cpu=0)[1]


def test_calibrate_warns_of_other_programs(calibrate):
    assert "other programs kept 2.0 CPUs busy" in calibrate(other_cpus=2)[1]


def test_calibrate_then_estimate(calibrate, machine, monkeypatch):
    path, output = calibrate()
    assert "warning" not in output
    monkeypatch.undo()
    twin, work = machine(f"estimate:{path}")
    with measure(sources=twin, memory=False) as result:
        work(8, 2)
    assert (result.joules, result.warnings) == (pytest.approx(2 * 20 + 8 * 3, rel=0.02), [])
    with measure(sources=twin, idle=True, memory=False) as result:
        work(1, 101)
    assert (result.joules, result.net_joules) == pytest.approx((23 + 50, 22.5), rel=0.03)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"machine": "another"}))
    assert machine(f"estimate:{path}")[0].notes[0].code == "other-machine"


def test_a_calibration_without_the_power_at_rest_still_opens(machine, tmp_path):
    stored = {"format": "pytest-energy calibration 1", "wall_watts": 20, "cpu_watts": 3}
    (path := tmp_path / "c.json").write_text(json.dumps({**stored, "machine": twin_name()}))
    sensors, work = machine(f"estimate:{path}")
    with measure(sources=sensors, memory=False) as result:
        work(1, 5)
    assert (result.joules, codes(result)) == (pytest.approx(23), ["no-idle-power"])
    # This is in the machine key, so the baselines that were saved with the file still hold.
    assert sensors.channels[0].domains[0].device == "3 W for each busy CPU, and 20 W while any is"


@pytest.mark.skipif("sys.platform == 'win32'", reason="Wine does not tell a child's CPU time")
def test_the_real_load_uses_the_cpu_and_ends():
    cpu = this_process().pool.sensors("estimate").cpu
    before = cpu.children_seconds()
    with loads.busy_cpus(2):
        pass
    assert cpu.children_seconds() > before


def test_calibrate_needs_a_sensor_and_spares_other_files(tmp_path, capsys):
    path = tmp_path / "energy.json"
    assert main(["calibrate", "--source", "estimate", "-o", str(path)]) == 2
    assert "needs a sensor" in capsys.readouterr().err
    path.write_text("{}")
    assert main(["calibrate", "-o", str(path)]) == 2
    assert (path.read_text(), "is no calibration" in capsys.readouterr().err) == ("{}", True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "or `dedicated`, or a file"),
        ("[1", "is not a file from"),
        ('{"format": 1}', "its format is 1"),
        ('{"format": "pytest-energy calibration 1"}', "lacks 'wall_watts'"),
        ('{"format": "pytest-energy calibration 1", "wall_watts": NaN, "cpu_watts": 1}', "watts"),
    ],
)
def test_a_bad_calibration(machine, tmp_path, content, message):
    if content:
        (tmp_path / "c.json").write_text(content)
    with pytest.raises(SourceError, match=message):
        machine(f"estimate:{tmp_path / 'c.json'}")
