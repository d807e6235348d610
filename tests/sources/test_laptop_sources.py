"""Apple silicon, Windows' energy meters and a battery, in virtual time."""

import sys

import pytest
from devices import AppleChip, EnergyMeter, put
from simulators import codes

from pytest_energy import SourceError, benchmark, measure
from pytest_energy.runtime import system
from pytest_energy.sources import apple, emi, registry
from pytest_energy.sources.pool import SourcePool
from pytest_energy.sources.processor import Processor


@pytest.fixture
def window(clock, monkeypatch):
    monkeypatch.setattr(system.time, "perf_counter", clock.now)
    monkeypatch.setattr(system.time, "sleep", clock.sleep)

    def measure_it(sources, seconds=10, half_way=lambda: None):
        with measure(sources=SourcePool(clock).sensors(sources), memory=False) as result:
            clock.sleep(seconds / 2)
            half_way()
            clock.sleep(seconds / 2)
        return result

    return measure_it


def joules(result):
    return {name: reading.joules for name, reading in result.domains.items()}


def only_for_auto(monkeypatch, name):
    """As on the platform that has this source."""
    schemes = {key: registry.SCHEMES[key] for key in (name, "estimate")}
    monkeypatch.setattr("pytest_energy.sources.pool.SCHEMES", schemes)
    monkeypatch.setattr(registry.Scheme, "is_for_this_platform", True)


@pytest.fixture
def mac(clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "zeus_apple_silicon", (chip := AppleChip(clock.now)).module)
    monkeypatch.setattr(apple, "this_processor", lambda: Processor("Apple M3"))
    only_for_auto(monkeypatch, "apple")
    return chip


def test_a_mac_adds_its_parts_once(mac, window):
    result = window("auto")
    assert joules(result) == pytest.approx({"cpu:0": 80, "gpu:0": 0, "dram:0": 20}, abs=0.02)
    assert (result.joules, result.provenance) == (pytest.approx(100, abs=0.05), "measured")


def test_a_mac_whose_counters_move_every_two_seconds(mac, window, clock):
    mac.step = 2.1
    result = window("auto")
    assert result.provenance == "estimated"
    assert "--source apple" in str(result)
    sensors = SourcePool(clock).sensors("apple")
    result = benchmark(lambda: clock.sleep(0.1), sources=sensors, memory=False)
    assert result.joules == pytest.approx(1, rel=0.02)


def test_a_mac_whose_counters_freeze(mac, window, clock):
    result = window("apple", half_way=lambda: setattr(mac, "frozen_at", clock.now()))
    assert result.joules is None
    assert "cpu:0 is unknown: its counter stood still" in str(result)
    with pytest.raises(SourceError, match="did not move"):
        window("apple")


def test_apple_without_its_library(monkeypatch, window):
    monkeypatch.setitem(sys.modules, "zeus_apple_silicon", None)
    monkeypatch.setattr(apple, "this_processor", lambda: Processor("Apple M3"))
    with pytest.raises(SourceError, match="pip install zeus-apple-silicon"):
        window("apple")


PACKAGE, CORE = ("RAPL_Package0_PKG", 15, 900), ("RAPL_Package0_Core0_CORE", 4, 70)
INTEL = [PACKAGE, ("RAPL_Package0_DRAM", 2, 50), ("RAPL_Package0_PP0", 9, 400)]


@pytest.mark.parametrize(
    ("devices", "version", "expected"),
    [
        ([[*INTEL, ("RAPL_Package0_PP1", 0, 0)]], 2, 170),
        ([[CORE], [PACKAGE, CORE], [CORE]], 2, 150),
        ([[PACKAGE], [("RAPL_Package1_PKG", 15, 900)]], 2, 150),
        ([[PACKAGE], [("RAPL_Package1_PKG", 15, 333)]], 2, 300),
        ([[PACKAGE, ("RAPL_Package0_DRAM", 0, 0)]], 2, 150),
        ([[PACKAGE]], 1, 150),
    ],
    ids=["Intel", "AMD", "mirrored dies", "two sockets", "no DRAM sensor", "version 1"],
)
def test_windows_meters(clock, window, monkeypatch, devices, version, expected):
    meters = [EnergyMeter(clock.now, *channels, version=version) for channels in devices]
    monkeypatch.setattr(emi, "open_devices", lambda: meters)
    only_for_auto(monkeypatch, "emi")
    result = window("auto")
    assert (result.joules, result.provenance) == (pytest.approx(expected, abs=0.1), "measured")


def test_windows_meters_without_a_package(clock, window, monkeypatch):
    meter = EnergyMeter(clock.now, ("DISPLAY", 3, 1))
    monkeypatch.setattr(emi, "open_devices", lambda: [meter])
    with pytest.raises(SourceError, match="only DISPLAY"):
        window("emi")
    assert meter.closed


def test_the_real_list_of_windows_meters():
    if sys.platform == "win32":
        assert all(hasattr(device, "ask") for device in emi.open_devices())
    else:
        with pytest.raises(SourceError, match="only Windows"):
            emi.open_devices()


@pytest.fixture
def laptop(tmp_path):
    put(tmp_path / "AC", type="Mains", online=0)
    put(tmp_path / "mouse", type="Battery", scope="Device", status="Discharging", power_now=10**6)
    put(tmp_path / "BAT1", type="Battery", status="Not charging", power_now=0)
    return put(tmp_path / "BAT0", type="Battery", status="Discharging")


@pytest.mark.parametrize(
    "files",
    [
        {"power_now": 12_000_000},
        {"current_now": -800_000, "voltage_now": 15_000_000},
        {"power_now": 0, "current_now": 800_000, "voltage_now": 15_000_000},
    ],
)
def test_a_battery_is_the_whole_total(laptop, window, files):
    result = window([f"battery:{put(laptop, **files).parent}", "auto"])
    assert (result.joules, result.provenance) == (pytest.approx(120), "measured")


@pytest.mark.parametrize("change", [{"BAT0__status": "Charging"}, {"AC__online": 1}])
def test_a_battery_says_nothing_beside_a_charger(laptop, window, change):
    source = f"battery:{put(laptop, power_now=12_000_000).parent}"
    result = window(source, half_way=lambda: put(laptop.parent, **change))
    assert (result.joules, "unknown" in codes(result)) == (None, True)
    with pytest.raises(SourceError, match="unplug it"):
        window(source)


def test_slow_firmware_is_learned(laptop, clock):
    put(laptop, power_now=12_000_000)
    clock.spawn(lambda: put(laptop, power_now=12_000_000 + round(clock.now())) and 15.0)
    sensors = SourcePool(clock).sensors(f"battery:{laptop.parent}")
    clock.sleep(120)
    with measure(sources=sensors, memory=False) as result:
        clock.sleep(30)
    assert sensors.channels[0].resolution_seconds == pytest.approx(15, abs=1)
    assert (result.joules, codes(result)) == (pytest.approx(360, rel=1e-3), ["too-short"])
