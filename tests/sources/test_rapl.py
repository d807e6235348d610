import os
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from simulators import RANGE_JOULES, Powercap, VirtualClock, codes, not_on_windows

from pytest_energy import SourceError, measure
from pytest_energy.runtime import system
from pytest_energy.sources import rapl
from pytest_energy.sources.pool import SourcePool

PACKAGE = "intel-rapl:0"


def joules(measurement):
    return {name: reading.joules for name, reading in measurement.domains.items()}


def test_a_wrap_does_not_disturb_the_next_window(powercap):
    powercap.zone(PACKAGE, "package-0", RANGE_JOULES - 5)
    with measure(sources=[powercap.source]) as first:
        powercap.set(PACKAGE, 5)
    with measure(sources=[powercap.source]) as second:
        powercap.add(3)
    assert (first.joules, second.joules) == pytest.approx((10, 3))
    assert first.provenance == "measured"


@given(st.lists(st.floats(1, 2000), min_size=1, max_size=12))
def test_a_window_of_any_length_sees_every_wrap(tmp_path_factory, watts):
    powercap = Powercap(tmp_path_factory.mktemp("cap")).zone(PACKAGE, "package-0", 0, wrap=4000)
    sensors = SourcePool(clock := VirtualClock())
    with measure(sources=sensors.sensors(powercap.source), memory=False) as result:
        for each in watts:
            powercap.add(each)
            clock.sleep(1)
    sensors.close()
    assert result.joules == pytest.approx(sum(watts), abs=1e-3)


def test_a_fall_without_a_range_is_unknown(powercap):
    powercap.zone(PACKAGE, "package-0", wrap=None)
    with measure(sources=[powercap.source]) as broken:
        powercap.set(PACKAGE, 5)
    with measure(sources=[powercap.source]) as later:
        powercap.set(PACKAGE, 7)
    assert broken.joules is broken.domains["cpu:0"].joules is broken.watts is None
    assert any("max_energy_range_uj" in warning for warning in broken.warnings)
    assert later.joules == pytest.approx(2)


def test_a_failed_read_is_unknown(powercap):
    powercap.zone(PACKAGE, "package-0").zone("intel-rapl:0:0", "dram")
    with measure(sources=[powercap.source]) as result:
        powercap.add(1)
        (powercap.path("intel-rapl:0:0") / "energy_uj").write_text("")
    assert joules(result) == {"cpu:0": pytest.approx(1), "dram:0": None}
    assert result.joules is None


def test_nothing_counts_twice(powercap):
    zones = {
        "intel-rapl:1": ("package-0", 3.78),
        "intel-rapl:1:0": ("core", 0.84),
        "intel-rapl:0": ("psys", 9.61),
        "intel-rapl-mmio:0": ("package-0", 3.78),
    }
    for folder, (name, _) in zones.items():
        powercap.zone(folder, name)
    with measure(sources=[powercap.source]) as result:
        for folder, (_, used) in zones.items():
            powercap.add(used, folder)
    assert joules(result) == pytest.approx({"cpu:0": 3.78, "core:0": 0.84, "platform": 9.61})
    assert result.joules == pytest.approx(3.78)


def test_every_socket_and_its_memory_in_the_nested_layout(powercap):
    folders = {}
    for socket in range(2):
        package = f"intel-rapl/intel-rapl:{socket}"
        folders |= {package: f"package-{socket}", f"{package}/intel-rapl:{socket}:0": "dram"}
    for folder, name in folders.items():
        powercap.zone(folder, name)
    with measure(sources=[powercap.source]) as result:
        for power, folder in enumerate(folders):
            powercap.add(2**power, folder)
    assert joules(result) == pytest.approx({"cpu:0": 1, "dram:0": 2, "cpu:1": 4, "dram:1": 8})
    assert result.joules == pytest.approx(15)


def test_platform_stands_in_when_it_is_alone(powercap):
    powercap.zone(PACKAGE, "psys")
    with measure(sources=[powercap.source]) as result:
        powercap.add(9)
    assert result.joules == pytest.approx(9)


@pytest.mark.parametrize(
    ("starts", "used", "total"),
    [((50, 50), (68, 68), 68), ((50, 900), (68, 68), 136), ((RANGE_JOULES - 1, 5), (3, 4), 7)],
)
def test_dies_add_up_unless_they_mirror_one_counter(powercap, starts, used, total):
    for die, start in enumerate(starts):
        powercap.zone(f"intel-rapl:{die}", f"package-0-die-{die}", start)
    with measure(sources=[powercap.source]) as result:
        for die, each in enumerate(used):
            powercap.add(each, f"intel-rapl:{die}")
    assert joules(result) == pytest.approx({"cpu:0": total})


@not_on_windows
def test_a_counter_file_that_is_replaced(powercap, tmp_path):
    powercap.zone(PACKAGE, "package-0", 1)
    with measure(sources=[powercap.source]) as result:
        (tmp_path / "next").write_text("5000000\n")
        os.replace(tmp_path / "next", powercap.root / PACKAGE / "energy_uj")
        time.sleep(0.001)
    assert result.joules == pytest.approx(4)


@not_on_windows
def test_an_unreadable_counter_names_the_fix(powercap, monkeypatch):
    powercap.zone(PACKAGE, "package-0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    real_open = system.os.open

    def refuse(path, *arguments, **options):  # root may read anything, so chmod would not do
        if str(path).endswith("energy_uj"):
            raise PermissionError(13, "Permission denied", str(path))
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(system.os, "open", refuse)
    monkeypatch.setattr(rapl, "POWERCAP", str(powercap.root))
    with measure() as result:
        pass
    assert result.domains["cpu"].provenance == "estimated"
    assert any("chmod a+r" in warning for warning in result.warnings)
    with pytest.raises(SourceError, match=r"chmod a\+r"), measure(sources=["rapl"]):
        pass


@not_on_windows
def test_auto_takes_rapl_only_if_it_moves(powercap, clock, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(rapl, "POWERCAP", str(powercap.zone(PACKAGE, "package-0").root))
    assert SourcePool(clock).sensors().counted == ["cpu"]
    clock.spawn(lambda: powercap.add(0.01) or 0.001)
    assert SourcePool(clock).sensors().counted == ["cpu:0"]


def test_the_estimate_is_not_added_to_a_sensor(powercap):
    powercap.zone(PACKAGE, "package-0")
    with measure(sources=["estimate:1000", powercap.source]) as result:
        powercap.add(2)
    assert (result.joules, result.provenance) == (pytest.approx(2), "measured")
    assert result.domains["cpu"].provenance == "estimated"


def test_a_short_window_says_so(powercap, clock):
    meter = SourcePool(clock).sensors(powercap.zone(PACKAGE, "package-0").source)
    with measure(sources=meter, memory=False) as short:
        pass
    with measure(sources=meter, memory=False) as long:
        powercap.add(3)
        clock.sleep(0.03)
    assert "too-short" in codes(short)
    assert (long.warnings, long.uncertainty) == ([], pytest.approx(0.1))


def test_idle_power_is_reported_beside_the_gross_figure(powercap, clock):
    meter = SourcePool(clock).sensors(powercap.zone(PACKAGE, "package-0").source)
    clock.spawn(lambda: powercap.add(0.1) or 0.01, 0.005)
    with measure(sources=meter, idle=True) as result:
        powercap.add(30)
        clock.sleep(2)
    assert (result.joules, result.net_joules) == pytest.approx((50, 30))
