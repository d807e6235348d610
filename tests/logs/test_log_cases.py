"""The logs in `data/logs`, each of which stands for its kind."""

from datetime import timezone
from pathlib import Path

import pytest

from pytest_energy import PowerLogError, read_power_log
from pytest_energy.cli import main

LOGS = Path(__file__).parents[1] / "data/logs"


def read(name, **options):
    return read_power_log(LOGS / name, **{"timezone": "UTC", **options})


@pytest.mark.parametrize(
    ("name", "format", "joules", "seconds"),
    [
        ("perf_stat_interval.csv", "perf", 100, 3.0024),
        ("home_assistant_steps.csv", "home-assistant", 92_520, 540),
        ("downloads_overlap.csv", "table", 907_200, 14_400),
        ("codecarbon_two_runs.csv", "codecarbon", 144_000, 4200),
        ("power_gadget.csv", "power-gadget", 50, 5),
        ("turbostat_with_time.txt", "turbostat", 340, 15),
        ("tegrastats.log", "tegrastats", 24, 4),
        ("powerstat.txt", "powerstat", 48, 4),
        ("powermetrics.txt", "powermetrics", 15, 3),
        ("tasmota.jsonl", "tasmota", 2400, 40),
        ("volts_and_amps.csv", "table", 10, 5),
        ("energibridge_usage.csv", "energibridge", 25, 1),
        ("milliwatts.csv", "table", 0.02, 5),
        ("hwinfo-wide.csv", "table", 880, 8),
    ],
)
def test_with_no_options(name, format, joules, seconds):
    log = read(name)
    assert (log.format, log.joules()) == (format, pytest.approx(joules))
    assert log.times[-1] - log.times[0] == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("name", "options", "joules"),
    [
        ("home_assistant_steps.csv", {"column": "state"}, 92_520),
        ("codecarbon_two_runs.csv", {"unit": "kWh"}, 144_000),
        ("codecarbon_two_runs.csv", {"unit": "kWh", "kind": "interval"}, 144_000),
        ("codecarbon_two_runs.csv", {"where": {"run_id": "bbbb"}}, 108_000),
        ("turbostat_with_time.txt", {"column": "PkgWatt"}, 340),
        ("turbostat_with_time.txt", {"column": "SysWatt"}, 600),
        ("energibridge_usage.csv", {"column": "SYSTEM_POWER"}, 25),
        ("energibridge_usage.csv", {"format": "table"}, 25),
        ("power_gadget.csv", {"column": 4, "time_column": "Elapsed Time"}, 40),
        ("tegrastats.log", {"column": "VDD_CPU_GPU_CV+VDD_SOC"}, 10.8),
    ],
)
def test_with_options(name, options, joules):
    assert read(name, **options).joules() == pytest.approx(joules)


def test_gpus_in_batches():
    with pytest.raises(PowerLogError, match=r"several devices \(gpu: 0, 1, 2\).*'gpu': '0'"):
        read("gpus_in_batches_named.csv")
    each = [read("gpus_in_batches_named.csv", where={"gpu": n}).joules() for n in range(3)]
    assert sum(each) == pytest.approx(4200)


def test_perfs_counter_of_nanoseconds_is_no_date():
    with pytest.raises(PowerLogError, match="power/energy-pkg/"):
        read("perf_stat_interval.csv", column=1)
    assert read("perf_stat_interval.csv", column=1, format="table", unit="J").start is None


def test_a_state_holds_until_the_next_row():
    log = read("home_assistant_steps.csv")
    assert log.joules("2025-03-14 09:03", "2025-03-14 09:07") == pytest.approx(2400)
    assert not log.gaps


def test_between_two_runs_nothing_is_known():
    log = read("codecarbon_two_runs.csv")
    assert log.joules("2025-03-14 09:05", "2025-03-14 09:10") is None
    assert log.joules("2025-03-14 09:30", "2025-03-14 09:40") == pytest.approx(36_000)


@pytest.mark.parametrize("zone", [None, "Europe/Amsterdam"])
def test_a_zone_in_the_header(zone):
    log = read("header_says_utc.csv", timezone=zone)
    assert log.joules("2025-01-15 10:00Z", "2025-01-15 10:50Z") == pytest.approx(901_080)
    assert zone or log.zone == timezone.utc


def test_a_garbled_unit():
    assert read("microwatts_cp1252.csv", encoding="cp1252").joules() == pytest.approx(0.049)
    for encoding in ("cp932", "utf-8", None):
        with pytest.raises(PowerLogError, match="--encoding"):
            read("microwatts_cp1252.csv", encoding=encoding)


def test_current_alone_asks_for_volts(capsys):
    for options in ({}, {"unit": "uA"}, {"unit": "uW"}, {"column": 1}, {"column": 1, "unit": "uW"}):
        with pytest.raises(PowerLogError, match="--volts"):
            read("ppk2-current-only.csv", **options)
    for options in ({"volts": "3300 mV"}, {"volts": 3.3, "unit": "uA", "column": "Current"}):
        assert read("ppk2-current-only.csv", **options).joules() == pytest.approx(3.3e-3)
    assert main(["log", str(LOGS / "ppk2-current-only.csv"), "--volts", "3.3"]) == 0
    assert "3.30 mJ" in capsys.readouterr().out


def test_appended_runs_are_split_where_the_message_says(tmp_path):
    with pytest.raises(PowerLogError, match="line 12 begins a new run") as refusal:
        read("appended-runs.log", column=3)
    assert "timezone" not in str(refusal.value)
    lines, joules = (LOGS / "appended-runs.log").read_text().splitlines(True), 0
    for part in (lines[:11], lines[11:]):
        (tmp_path / "part.log").write_text("".join(part))
        joules += read(tmp_path / "part.log", column=3).joules()
    assert joules == pytest.approx(35)


def test_one_moment():
    with pytest.raises(PowerLogError, match="Sensor_Name"):
        read("one_moment.csv")
    with pytest.raises(PowerLogError, match="holds one sample"):
        read("one_moment.csv", where={"Sensor_Name": "CPU Package"})


@pytest.mark.parametrize(
    ("name", "lines"),
    [("milliwatts.csv", ["a plain table", "20 mJ"]), ("tegrastats.log", ["tegrastats", "VDD_IN"])],
)
def test_the_command_says_what_it_took_the_file_for(capsys, name, lines):
    assert main(["log", str(LOGS / name)]) == 0
    output = capsys.readouterr().out
    assert all(line in output for line in lines)
