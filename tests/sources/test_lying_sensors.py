"""A sensor that stands still, resets, jumps or contradicts itself gives no silent figure."""

import glob
import shlex

import pytest
from simulators import RANGE_JOULES, Card, codes, not_on_windows

from pytest_energy import Domain, Sample, SourceError, benchmark, measure
from pytest_energy.runtime import system
from pytest_energy.sources import own_share
from pytest_energy.sources.diagnosis import diagnose
from pytest_energy.sources.pool import SourcePool

PACKAGE = "intel-rapl:0"


@pytest.fixture
def rapl(powercap, clock):
    return SourcePool(clock).sensors(powercap.zone(PACKAGE, "package-0", 90_000).source)


def draw(clock, powercap, watts=20, folders=(PACKAGE,), every=0.01):
    return clock.spawn(lambda: [powercap.add(watts * every, each) for each in folders] and every)


@pytest.mark.parametrize(("before", "seconds"), [(0, 0.02), (0, 3), (1, 0.0001)])
def test_a_counter_that_stands_still(rapl, clock, before, seconds):
    clock.sleep(before)
    with measure(sources=rapl) as result:
        clock.sleep(seconds)
    assert result.joules is None
    assert "did not move" in str(result)
    assert benchmark(lambda: clock.sleep(0.001), sources=rapl).joules is None


def test_it_meets_no_budget_and_is_not_saved_as_zero(project):
    project.tests(
        """
        @pytest.mark.energy(max_joules=5)
        def test_body(): pass
        @pytest.mark.energy(max_joules=5)
        def test_benchmark(energy): energy(sum, range(99))
        """
    )
    project.write("conftest.py", "import time\ndef pytest_collection(): time.sleep(0.02)")
    assert project.run("--energy-save=out.json").ret == 1
    assert not (project.path / "out.json").exists()


def test_a_counter_that_freezes_half_way(rapl, clock, powercap):
    stop = draw(clock, powercap)
    with measure(sources=rapl) as good:
        clock.sleep(3)
    with measure(sources=rapl) as frozen:
        clock.sleep(3)
        stop()
        clock.sleep(3)
    assert (good.joules, frozen.joules) == (pytest.approx(60, abs=0.3), None)
    assert "stood still" in str(frozen)


def test_a_counter_that_starts_late(rapl, clock, powercap):
    with measure(sources=rapl) as late:
        clock.sleep(8)
        draw(clock, powercap)
        clock.sleep(2)
    with measure(sources=rapl, memory=False) as later:
        clock.sleep(2)
    assert (late.joules, "stood still" in str(late)) == (None, True)
    assert (later.joules, later.warnings) == (pytest.approx(40, abs=0.3), [])


def test_a_counter_that_stops_before_it_was_seen_to_run(rapl, clock, powercap):
    with measure(sources=rapl, memory=False) as result:
        powercap.add(2)
        clock.sleep(10)
    assert (result.joules, codes(result)) == (pytest.approx(2), ["counter-paused"])
    assert "stood still" in str(result)
    assert result.unseen["joules"] is None


def test_a_benchmark_keeps_the_warning_of_a_counter_that_pauses(rapl, clock, powercap):
    def call():
        powercap.add(2)
        clock.sleep(3)

    result = benchmark(call, sources=rapl)
    assert (codes(result).count("counter-paused"), result.unseen["joules"]) == (1, None)


def test_rounds_after_a_counter_froze_are_not_free(rapl, clock, powercap):
    def calls_until(last):
        calls = []

        def call():
            calls.append(1)
            powercap.add(0.02 if len(calls) <= last else 0)
            clock.sleep(0.001)

        return benchmark(call, sources=rapl, min_time=0.4), len(calls)

    _, calls = calls_until(float("inf"))
    assert calls_until(calls - 150)[0].joules == pytest.approx(0.02, rel=0.05)


@pytest.mark.parametrize(
    ("seconds", "may_rest", "joules"), [(5, False, None), (5, True, 50), (0.5, False, 95)]
)
def test_power_that_reads_zero_for_a_part_of_the_window(clock, seconds, may_rest, joules):
    class Meter:
        name, watts = "mine", 10.0

        def open(self):
            return [Domain("wall", "watts", 0.1, may_rest=may_rest)]

        def read(self):
            return [Sample("wall", self.watts)]

        def close(self):
            pass

    sensors = SourcePool(clock).sensors(meter := Meter())
    with measure(sources=sensors, memory=False) as result:
        for meter.watts, each in ((10.0, 2), (0.0, seconds), (10.0, 8 - seconds)):
            clock.sleep(each)
    assert result.joules == (joules and pytest.approx(joules, abs=1.5))
    assert ("reads zero" in str(result)) == (joules is None)


@pytest.mark.parametrize("value", [0.5, 150_000])
def test_a_reset_or_a_jump(rapl, clock, powercap, value):
    draw(clock, powercap)
    with measure(sources=rapl) as broken:
        clock.sleep(0.3)
        powercap.set(PACKAGE, value)
        clock.sleep(0.2)
    with measure(sources=rapl) as later:
        clock.sleep(0.5)
    assert (broken.joules, later.joules) == (None, pytest.approx(10, abs=0.3))
    assert "more than the device can draw" in str(broken)


def test_a_source_of_ones_own_is_held_to_its_limit(clock):
    class Meter:
        name, value = "mine", 0.0

        def open(self):
            return [Domain("fpga", "joules", 0.001, max_watts=10)]

        def read(self):
            return [Sample("fpga", self.value)]

        def close(self):
            pass

    sensors = SourcePool(clock).sensors(meter := Meter())
    for joules, expected in ((1, 1), (100, None)):
        with measure(sources=sensors) as result:
            clock.sleep(0.1)
            meter.value += joules
        assert result.joules == expected


def test_dies_over_several_wraps(powercap, clock):
    folders = [f"intel-rapl:{die}" for die in range(2)]
    for die, folder in enumerate(folders):
        powercap.zone(folder, f"package-0-die-{die}", 100 * die, wrap=RANGE_JOULES / 100)
    draw(clock, powercap, 350, folders, every=0.1)
    with measure(sources=SourcePool(clock).sensors(powercap.source), memory=False) as result:
        clock.sleep(30)
    assert result.joules == pytest.approx(21_000, rel=0.01)


def test_one_die_that_freezes(powercap, clock):
    for die in range(2):
        powercap.zone(f"intel-rapl:{die}", f"package-0-die-{die}", 100 * die)
    draw(clock, powercap)
    stop = draw(clock, powercap, folders=["intel-rapl:1"])
    with measure(sources=SourcePool(clock).sensors(powercap.source), memory=False) as result:
        clock.sleep(3)
        stop()
        clock.sleep(3)
    assert (result.joules, "stood still" in str(result)) == (None, True)


def test_a_gpu_counter_that_disagrees_with_its_power(gpu_sensors, clock):
    card = Card(clock)
    card.counter_share = 0.57
    sensors = gpu_sensors(card)
    with measure(sources=sensors, memory=False) as window:
        card.run(2, 600)
    repeated = benchmark(
        lambda: card.run(0.005, 600) or card.draw(600), sources=sensors, memory=False
    )
    for warnings in (window.warnings, repeated.warnings, diagnose("nvml", clock).warnings):
        assert [warning.code for warning in warnings] == ["counter-disagrees"]


def test_bursts_are_no_disagreement(gpu_sensors, clock):
    sensors = gpu_sensors(card := Card(clock))
    with measure(sources=sensors, memory=False) as result:
        for index in range(60):
            card.run(0.011 * (index % 5 + 1), 690)
            clock.sleep(0.023)
    assert not result.warnings


@pytest.mark.parametrize("trouble", ["forbidden", "no power"])
def test_one_bad_gpu_leaves_the_others(gpu_sensors, clock, trouble):
    good, bad = Card(clock), Card(clock)
    bad.forbidden, bad.lost = trouble == "forbidden", trouble == "no power"
    with measure(sources=gpu_sensors(bad, good), memory=False) as result:
        clock.sleep(2)
    assert (result.joules, list(result.domains)) == (pytest.approx(200), ["gpu:1"])
    assert "gpu:0 cannot be read" in str(result)
    with pytest.raises(SourceError, match="gpu:0 cannot be read"):
        gpu_sensors(bad, good, sources="nvml:0,1")


def test_a_card_in_slices_says_so(gpu_sensors, clock):
    card = Card(clock)
    card.mig = True
    with measure(sources=gpu_sensors(card), memory=False) as result:
        clock.sleep(2)
    assert codes(result) == ["mig"]


def test_power_stands_in_for_a_counter_that_is_not_ready(gpu_sensors, clock):
    sensors = gpu_sensors(card := Card(clock))
    with measure(sources=sensors, memory=False) as result:
        for card.not_ready in (False, True, False, True):
            card.run(2.5, 300)
    assert (result.joules, codes(result)) == (pytest.approx(3000, rel=0.02), ["power-used"])
    result = benchmark(
        lambda: card.run(0.005, 300) or card.draw(300), sources=sensors, memory=False
    )
    assert (result.joules, codes(result)) == (pytest.approx(1.5, rel=0.02), ["power-used"])


def test_doctor_checks_under_load(powercap, clock):
    powercap.zone(PACKAGE, "package-0").zone("intel-rapl:0:0", "dram")
    draw(clock, powercap)
    found = diagnose(powercap.source, clock)
    assert [watts for _, watts in found.domains] == [pytest.approx(20, rel=0.05), None]
    assert found.problem == "dram:0 is unknown: its counter did not move"


@not_on_windows
def test_the_chmod_hint_names_every_counter(tmp_path, powercap, monkeypatch):
    for folder, name in (("intel-rapl:0", "package-0"), ("intel-rapl:0/intel-rapl:0:0", "dram")):
        powercap.zone(f"intel-rapl/{folder}", name)  # as a container mounts it
    real_open = system.os.open

    def refuse(path, *arguments):
        if path.endswith("energy_uj"):
            raise PermissionError(13, "Permission denied", path)
        return real_open(path, *arguments)

    monkeypatch.setattr(system.os, "open", refuse)
    with pytest.raises(SourceError) as caught, measure(sources=powercap.source):
        pass
    command = shlex.split(str(caught.value).split("`")[1])
    assert sorted(command[3:]) == sorted(glob.glob(f"{tmp_path}/**/energy_uj", recursive=True))


def test_own_joules_is_a_share_by_busy_time(rapl, clock, powercap, monkeypatch):
    monkeypatch.setattr(own_share, "machine_cpu_seconds", lambda: 4 * clock.now())
    monkeypatch.setattr(rapl.cpu, "seconds", lambda on_tick=False: clock.now())
    draw(clock, powercap)
    with measure(sources=rapl) as result:
        clock.sleep(2)
    assert result.own_joules == pytest.approx(result.joules / 4)
    assert "this process's share 10." in str(result)
    repeated = benchmark(lambda: clock.sleep(0.05), sources=rapl)
    assert repeated.own_joules == pytest.approx(0.25, rel=0.05)
    with measure(sources=rapl) as short, measure(sources="estimate") as estimated:
        clock.sleep(0.03)
    assert short.own_joules is estimated.own_joules is None
