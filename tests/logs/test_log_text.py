"""One log as it is saved in other encodings, spacings and spellings."""

import json
import plistlib
import re
import time
from datetime import datetime, timedelta, timezone

import pytest
from log_shapes import START, TOOLS, lines, plists

from pytest_energy import PowerLogError
from pytest_energy.cli import main
from pytest_energy.reports.join import read_windows

LOAD = [20.5, 31.25, 1200.0, 47.75, 33.0, 28.5, 61.25, 20.5]
JOULES = pytest.approx(sum(LOAD[1:]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_names_the_encoding(read, encoding):
    text = lines("\ufeffZeit;Leistung (µW)", "{t};{mw}000", LOAD)
    assert read(text, encoding).joules() == JOULES


@pytest.mark.parametrize(
    ("header", "encoding"),
    [("Zeit;Leistung (W);Gerät °C", "cp1252"), ("時刻;電力(W);温度", "cp932")],
)
def test_a_code_page_reads_where_numbers_and_units_are_plain(read, header, encoding):
    assert read(lines(header, "{t};{comma};21", LOAD), encoding).joules() == JOULES


@pytest.mark.parametrize(
    ("header", "row", "encoding", "options"),
    [
        ("time;Power (µW)", "{t};{mw}000", "cp1252", {}),
        ("time;Power", "{t};{mw}000 µW", "cp1252", {}),
        ("time;Current (µA)", "{t};{mw}000", "cp1252", {"volts": 1}),
        ("time;U (V);I (µA)", "{t};1;{mw}000", "cp1252", {}),
        ("Время;Мощность (мВт)", "{t};{mw}", "cp1251", {}),
        ("Время;Мощность, мВт", "{t};{mw}", "cp1251", {"column": 1}),
        ("time;W", "{t};{w}", "utf-16-le", {}),
    ],
)
def test_a_unit_that_cannot_be_read_asks_for_the_encoding(read, header, row, encoding, options):
    text = lines(header, row, LOAD)
    with pytest.raises(PowerLogError, match="--encoding"):
        read(text, encoding, **options)
    assert read(text, encoding, encoding=encoding, **options).joules() == JOULES


def test_thousands_that_cannot_be_read_are_not_left_out(read):
    text = lines("time;W", "{t};{comma}", LOAD).replace("1200", "1\xa0200")
    with pytest.raises(PowerLogError, match=r"line 4.*--encoding"):
        read(text, "cp1252")
    assert read(text, "cp1252", encoding="cp1252").joules() == JOULES


def test_a_logging_file_in_a_code_page(read, tmp_path, capsys):
    log, runs = read(lines("time,W", "{t},{w}", LOAD)), tmp_path / "runs.log"
    runs.write_text("2025-03-14 09:00:01 start Büro\n2025-03-14 09:00:05 end Büro\n", "cp1252")
    assert "--windows-encoding" in read_windows(runs).notes[0]
    assert main(["join", str(runs), str(log.path), "--windows-encoding", "cp1252"]) == 0
    assert "Büro" in capsys.readouterr().out


PADDINGS = [
    *((f"{mark}{a}", f"{mark}{b}") for mark in ",;|" for a, b in [(" ", "\t"), ("\t", " ")]),
    (",", "\t,"), (" , ", ",\t"), ("\t", "   "), ("   ", "\t"), (" ", "\t"), ("\t\t", "\t"),
    ("\t", "\t\t"), (" \t", "\t "), (",", ";"),
]  # fmt: skip


@pytest.mark.parametrize("clock", ["{t}", "{e}"])
@pytest.mark.parametrize(("in_header", "in_rows"), PADDINGS)
def test_a_header_that_is_padded_unlike_its_rows(read, clock, in_header, in_rows):
    header, row = in_header.join(["time", "Power (mW)", "V"]), in_rows.join([clock, "{mw}", "5"])
    log = read(lines(header, row, LOAD))
    assert (log.column, log.joules(), log.warnings) == ("Power (mW)", JOULES, [])


HEADERS = {
    "power-gadget": "System Time", "energibridge": "Delta", "codecarbon": "project_name",
    "home-assistant": "entity_id", "dcgm-table": "GPUId", "turbostat": "PkgWatt",
    "powerstat": "Nice", "nvidia-dmon": "pwr", "dcgm": "Entity",
}  # fmt: skip


@pytest.mark.parametrize("case", [str.upper, str.lower])
@pytest.mark.parametrize("name", HEADERS)
def test_a_tools_header_in_another_case(read, name, case):
    log = read(re.sub(f".*{HEADERS[name]}.*", lambda line: case(line[0]), TOOLS[name](LOAD)))
    assert (log.format, log.joules()) == (name, JOULES)


@pytest.mark.parametrize("name", list(HEADERS)[:5])
def test_a_tools_columns_in_another_order(read, name):
    log = read("\n".join(",".join(r.split(",")[::-1]) for r in TOOLS[name](LOAD).split("\n")))
    assert (log.format, log.joules()) == (name, JOULES)


@pytest.mark.parametrize("name", ["tasmota", "perf as JSON"])
def test_keys_in_another_order(read, name):
    def turned(match):
        found = json.loads(match[0], object_pairs_hook=lambda pairs: dict(pairs[::-1]))
        return json.dumps(found)

    log = read(re.sub(r"\{.*", turned, TOOLS[name](LOAD)))
    assert (log.format, log.joules()) == (name.split()[0], JOULES)


@pytest.mark.parametrize("name", ["turbostat", "nvidia-dmon", "energibridge"])
def test_a_header_in_colour(read, name):
    log = read(TOOLS[name](LOAD).replace(HEADERS[name], f"\x1b[32m{HEADERS[name]}\x1b[0m"))
    assert (log.format, log.joules()) == (name, JOULES)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("turbostat", "RAMWatt", "RAMWatt (?)", "line 2 is damaged"),
        ("perf as JSON", "1.000000000", "null", "line 1 is damaged"),
        ("perf as JSON", '{"interval" : 1.', '[{"interval" : 1.', "line 1 is damaged"),
    ],
)
def test_a_damaged_beginning_is_not_passed_over(read, name, old, new, message):
    with pytest.raises(PowerLogError, match=message):
        read(TOOLS[name](LOAD).replace(old, new, 1))


def test_one_json_array(read):
    with pytest.raises(PowerLogError, match="an object a line"):
        read(json.dumps([{"time": i, "watts": 5} for i in range(9)], indent=1))


def test_elapsed_times_with_their_unit(read):
    assert read(lines("time,W", "{ms} ms,{w}", LOAD)).joules() == JOULES


def test_powermetrics_with_the_gpus_sampler_alone(read):
    def with_section(name, figures):
        samples = [plistlib.loads(each.encode()) for each in plists(LOAD).split("\0")[:-1]]
        for sample in samples:
            sample[name] = figures(sample.pop("processor")["combined_power"])
        return "\0".join(plistlib.dumps(sample).decode() for sample in samples)

    gpu = with_section("gpu", lambda mw: {"freq_hz": 444.0, "gpu_energy": round(mw)})
    assert read(gpu).joules() == JOULES
    with pytest.raises(PowerLogError, match=r"holds no power.*cpu_power"):
        read(with_section("network", lambda mw: {"ibytes": 1}))


@pytest.mark.parametrize("unit", ["M A", "MA", "0.1 A", "A x10", "p A", "counts"])
@pytest.mark.parametrize(("header", "volts"), [("Main Voltage (V)", None), ("Load", 20)])
def test_a_unit_of_current_that_is_not_understood(read, unit, header, volts):
    text = lines(f"time,{header},Main Current ({unit})", "{t},20,{amps}e3", LOAD)
    with pytest.raises(PowerLogError, match=r"unit of the current.*--unit"):
        read(text, volts=volts)
    assert read(text, volts=volts, unit="mA").joules() == JOULES


@pytest.mark.parametrize(
    ("name", "exponent"),
    [("I (m A)", 3), ("currentmA", 3), ("micro amps", 6), ("I [A rms]", 0), ("Phase A (mA)", 3)],
)
def test_spellings_of_current(read, name, exponent):
    text = lines(f"time,U (V),{name}", f"{{t}},20,{{amps}}e{exponent}", LOAD)
    assert read(text).joules() == JOULES


def test_a_current_on_the_mains_is_noted(read):
    log = read(lines("time,Current (A)", "{t},2", LOAD), volts=230)
    assert (log.joules(), log.warnings[0].code) == (7 * 460, "power-factor-assumed")


def days(row):
    """Ten watts, noted at noon on four days."""
    moments = [datetime(2024, 3, 4, 12) + timedelta(days=day) for day in range(4)]
    return "".join(f"{row.format(t=t, n=45355 + i)},10\n" for i, t in enumerate(moments))


@pytest.mark.parametrize(
    "row", ["{n},{t:%T}", "{n}.0,{t:%T}", "{t:%Y%m%d},{t:%T}", "{n},0.5", "{t:%F} 00:00:00,{t:%T}"]
)
@pytest.mark.parametrize("options", [{}, {"time_column": "Time"}])
def test_a_date_as_a_spreadsheet_keeps_it(read, row, options):
    log = read("Date,Time,W\n" + days(row), **options)
    assert (log.start.isoformat(), log.joules()) == ("2024-03-04T12:00:00+00:00", 30 * 86400)


@pytest.mark.parametrize("header", ["", "Time,data"])
def test_a_value_is_not_taken_for_a_day_number(read, header):
    log = read(lines(header, "{t:%T},45355", LOAD), unit="mW")
    assert (log.start, log.joules()) == (None, pytest.approx(7 * 45.355))


def test_a_date_that_is_not_understood_is_not_dropped(read):
    text = lines("Date,Time,W", "Fri 14th,{t:%T},{w}", LOAD)
    with pytest.raises(PowerLogError, match=r"'Fri 14th'.*time_column='Time'"):
        read(text)
    assert read(text, time_column="Time").joules() == JOULES


@pytest.mark.parametrize(
    ("header", "row"),
    [("time,W", "{t} PST,{w}"), ("time,tz,W", "{t},PST,{w}"), ("", "{t} PST {w}")],
)
def test_the_abbreviation_of_a_zone(read, monkeypatch, header, row):
    text = lines(header, row, LOAD)
    monkeypatch.setattr(time, "tzname", ("CET", "CEST"))
    with pytest.raises(PowerLogError, match=r"PST.*--timezone.*-08:00"):
        read(text, timezone=None)
    assert read(text, timezone="-08:00").start == START.replace(hour=17, tzinfo=timezone.utc)
    monkeypatch.setattr(time, "tzname", ("PST", "PDT"))
    assert read(text, timezone=None).joules() == JOULES


def test_summer_and_winter_time_need_a_named_zone(read):
    text = "time,W\n2025-03-09 01:59:59 PST,10\n2025-03-09 03:00:00 PDT,10\n"
    with pytest.raises(PowerLogError, match="America/Los_Angeles"):
        read(text, timezone="-08:00")
    assert read(text, timezone="America/Los_Angeles").joules() == 10


def test_the_zone_of_a_logging_file(tmp_path, monkeypatch):
    runs, text = tmp_path / "runs.log", "2025-03-14 09:00:00 {0} start\n2025-03-14 09:00:05 {0} end"
    monkeypatch.setattr(time, "tzname", ("CET", "CEST"))
    runs.write_text(text.format("PST"))
    with pytest.raises(PowerLogError, match="--timezone"):
        read_windows(runs)
    runs.write_text(text.format("UTC"))
    (record,) = read_windows(runs, timezone="+05:00").records
    assert record.figures.windows[0].start == START.replace(tzinfo=timezone.utc).timestamp()
