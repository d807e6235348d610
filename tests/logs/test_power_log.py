"""Reading logs as they are really saved."""

import csv
from datetime import datetime, time, timedelta, timezone
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_energy import PowerLogError, read_power_log
from pytest_energy.logs.windows import read_runs
from pytest_energy.reports.join import average_runs, join, read_windows

DATA = Path(__file__).parents[3] / "shared/data"
real = pytest.mark.skipif(not DATA.exists(), reason="needs the real logs")
START = datetime(2024, 6, 13, 12, 59, 58)
WATTS = [1000.5, 1200.25, 1100.0, 900.75, 1000.5]
JOULES = 4201.5


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return read_power_log(tmp_path / "log.csv", **{"timezone": "UTC", **options})

    return read


def rows(line, values=WATTS, start=START, step=1):
    moments = [start + timedelta(seconds=i * step) for i in range(len(values))]
    return "".join(
        line.format(
            t=t,
            w=w,
            c=str(w).replace(".", ","),
            mw=w * 1000,
            e=t.replace(tzinfo=timezone.utc).timestamp(),
        )
        + "\n"
        for t, w in zip(moments, values, strict=True)
    )


PLAIN = "time,power (W)\n" + rows("{t},{w}")
FORMS = {
    "plain": PLAIN,
    "no header": rows("{t},{w}"),
    "lines around": f"Meter X\nStart,2024-06-13 12:00\nLimit (W),3680\n\n{PLAIN}\nTotal,5202\n",
    "units row": "time,power,U\n,kW,V\n" + rows("{t},{w}e-3,230"),
    "keyed": rows("Time,{t:%m-%d-%Y %T}.000,Watts,{w},Volts,230,Ch1,Watts,1"),
    "german": "Datum;Zeit;Leistung [W];°C\n" + rows("{t:%d.%m.%Y};{t:%T};{c};21,5"),
    "tabs": "t\tP (mW)\n" + rows("{t:%Y/%m/%d %T}\t{mw}"),
    "thousands": "time,watts\n" + rows('{t:%m/%d/%Y %I:%M:%S %p},"{w:,}"'),
    "cell units": "timestamp, load [%], draw\n" + rows("{t}, 3 %, {w} W"),
    "epoch": "ts,activePower\n" + rows("{e},{w}"),
    "epoch ms": rows("{e:.0f}000;{c}"),
    "zoned": "time,W\n" + rows("{t:%FT%T}+00:00,{w}"),
    "date command": "time,W\n" + rows("{t:%a %b %e %T} UTC 2024,{w}"),
    "month name": "time,W\n" + rows("{t:%d %b %Y %T},{w}"),
    "newest first": "time,W\n" + "".join(reversed(rows("{t},{w}").splitlines(True))),
    "spelled unit": "Time,Power in kilo watts\n" + rows("{t},{w}e-3"),
    "broken cell": "time,note,W\n" + rows('{t},"two\nlines",{w}'),
    "HWiNFO": "Date,Time,W\n" + rows("{t:%d.%m.%Y},{t.hour}:{t.minute}:{t.second}.000,{w}"),
    "finnish": "Aika;Teho (W)\n" + rows("{t:%d.%m.%Y %H.%M.%S};{c}"),
    "digits only": "time,W\n" + rows("{t:%Y%m%d%H%M%S},{w}"),
    "others beside": "time,Power supply (V),Sun (W/m²),power\n" + rows("{t},12,800,{w}"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "limits beside": "time,power.limit [W],power factor,power.draw [W]\n" + rows("{t},450,0.9,{w}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_one_log_in_many_forms(read, form):
    log = read(FORMS[form])
    assert log.joules() == pytest.approx(JOULES)
    assert log.start == START.replace(tzinfo=timezone.utc)


@pytest.mark.parametrize(
    ("header", "unit"),
    [
        ("Energy (kW·h)", "kWh"),
        ("Energy (W-hr)", "Wh"),
        ("Energy (kWhr)", "kWh"),
        ("Energy (W·s)", "J"),
        ("Энергия (кВт·ч)", "kWh"),
        ("Мощность (кВт)", "kW"),
        ("功率(千瓦)", "kW"),
        ("電力（ｋＷ）", "kW"),
        ("Power (J/s)", "W"),
        ("PowermW", "mW"),
        ("power_microwatts", "uW"),
    ],
)
def test_spellings_of_units(read, header, unit):
    assert read(f"time,{header}\n" + rows("{t},{w}", [1, 2, 3, 4])).unit == unit


@pytest.mark.parametrize(
    "unit", ["0.1 W", "M W", "G W", "nano watts", "W x10", "BTU/h", "watt-minutes"]
)
def test_a_unit_with_a_factor_is_not_read_as_watts(read, unit):
    with pytest.raises(PowerLogError, match="unit="):
        read(f"time,Power ({unit})\n" + rows("{t},{w}"))


@pytest.mark.parametrize(
    ("header", "first", "seconds"),
    [
        ("Time (hr)", 0, 3600),
        ("Time (mins)", 0, 60),
        ("time_usec", 0, 1e-6),
        ("millis", 10**9, 1e-3),
    ],
)
def test_units_of_elapsed_time(read, header, first, seconds):
    log = read(f"{header},W\n{first},1\n{first + 100},1\n{first + 200},1\n")
    assert (log.joules(), log.start) == (pytest.approx(200 * seconds), None)


def test_two_parts_of_a_time_are_said_to_be_hours_and_minutes(read):
    assert "hours and minutes" in read("Elapsed,W\n00:01,5\n00:02,5\n").warnings[0]


def test_a_spreadsheet_that_drops_the_seconds(read):
    text = "time,W\n" + rows("{t:%F %H:%M},{w}", [10] * 121, START.replace(second=30))
    assert read(text).joules() == pytest.approx(1200)


def test_a_half_written_last_line_is_no_sample(read):
    text = "time,W\n" + rows("{t},{w}", [100.5] * 10)
    assert (read(text[:-1]).joules(), read(text[:-5]).joules()) == (904.5, 804)


def test_a_later_header_with_other_columns(read):
    later = rows("{t},230,{w}", start=START + timedelta(seconds=5))
    with pytest.raises(PowerLogError, match="later header"):
        read("time,W,V\n" + rows("{t},{w},230") + "time,V,W\n" + later)


@pytest.mark.parametrize("moment", ["0001-01-01", "9999-12-31T23:59:59.9", 1.7e12])
def test_a_moment_far_from_any_log(read, moment):
    with pytest.raises(PowerLogError):
        read(PLAIN, timezone=None).joules(moment)
    with pytest.raises(PowerLogError):
        read("elapsed,W\n0,1\n1,1\n", origin=moment)


def test_a_window_between_samples(read):
    log = read("time,W\n" + rows("{t},{w}", [0, 100, 100, 0], step=10))
    start = START + timedelta(seconds=5)
    assert log.joules(start, start + timedelta(seconds=10)) == pytest.approx(375 + 500)
    assert log.joules(start.isoformat()) == pytest.approx(1875)
    assert log.joules(method="median") == pytest.approx(100 * 30)
    assert log.joules(START - timedelta(seconds=1), start) is None


def test_a_clock_that_is_off(read):
    window = START + timedelta(hours=1), START + timedelta(hours=1, seconds=4)
    with pytest.raises(PowerLogError, match=r"from 2024-06-13 12:59:58.*13:59:58.*offset="):
        read(PLAIN).joules(*window)
    assert read(PLAIN, offset=3600).joules(*window) == pytest.approx(JOULES)
    utc = [moment.replace(tzinfo=timezone.utc) for moment in window]
    assert read(PLAIN, timezone="-01:00").joules(*utc) == pytest.approx(JOULES)


def test_a_gap_is_unknown_unless_it_is_bridged(read):
    later = START + timedelta(seconds=109)
    text = "time,W\n" + rows("{t},{w}", [10] * 10) + rows("{t},{w}", [10] * 10, later)
    log = read(text)
    assert log.joules() is None
    assert "gap of 100 s" in log.stretch().cause
    assert (log.joules(later), log.known_joules()) == (90, 180)
    assert read(text, max_gap=100).joules() == 1180


@pytest.mark.parametrize("bad", ["NAN", "INF", "9.91E+37", "-1", "-2.000", "", "n/a", '"oops'])
def test_error_values_are_missing_samples(read, bad):
    log = read("time,W\n" + rows("{t},{w}", [10.5, 10.5, bad, 10.5, 10.5]))
    assert (log.joules(), log.skipped) == (42, 1)


def test_a_row_that_lacks_fields_is_dropped(read):
    text = "time,V,W,A\n" + rows("{t},230,{w},1", [10] * 5).replace(":00,230,10,1", ":00,230,1")
    assert (read(text).joules(), read(text).skipped) == (40, 1)


@pytest.mark.parametrize(
    ("header", "values", "watt_hours"),
    [
        ("Energy (Wh)", [100, 101, 103, 104], 4),
        ("Energy (Wh)", [100, 101, 102, 0, 1, 2], 4),
        ("Total Wh", [100, 101, 0, 103, 104], 4),
        ("Total Wh", [100, 101, 102, 9999, 104, 105], 5),
        ("Total Wh", [100, 101, 102, 10, 104, 105], 5),
        ("Total Wh", [0, 90001, 90002, 90003], 2),
        ("Total Wh", [1231, 1232, 1233, 123], 2),
        ("Total Wh", [9001, 9002, 9003, 4000, 4001], 3),
        ("Total Wh", [0, 1, 2, 3], 3),
        ("Energy (Wh)", [3, 2, 4, 3, 2, 3], 17),
    ],
)
def test_counters_and_intervals(read, header, values, watt_hours):
    log = read(f"time,{header}\n" + rows("{t},{w}", values, step=900))
    assert log.joules() == pytest.approx(watt_hours * 3600)


def test_import_comes_before_export(read):
    log = read("time,Export kWh,Import kWh\n" + rows("{t},0.5,{w}", [7.25, 7.5, 8.25]))
    assert log.joules() == pytest.approx(3.6e6)


@pytest.mark.parametrize(("step", "count"), [(600, 25), (3600, 5)])
def test_the_hour_that_repeats_in_autumn(read, step, count):
    from zoneinfo import ZoneInfo

    zone, first = ZoneInfo("Europe/Amsterdam"), datetime(2024, 10, 26, 23, tzinfo=timezone.utc)
    moments = [(first + timedelta(seconds=i * step)).astimezone(zone) for i in range(count)]
    text = "time,W\n" + "".join(f"{moment:%F %T},10\n" for moment in moments)
    assert read(text, timezone="Europe/Amsterdam").joules() == 10 * 4 * 3600
    if step < 3600:
        with pytest.raises(PowerLogError, match=r"goes back.*timezone="):
            read(text)


def test_the_date_order_comes_from_evidence(read):
    def log(start, form, **options):
        return read(
            "time,W\n" + rows("{t:" + form + " %T},{w}", start=start), **options
        ).start.date()

    noon, midnight = datetime(2024, 6, 1, 12), datetime(2024, 6, 1, 23, 59, 58)
    with pytest.raises(PowerLogError, match=r"01-06-2024 may have.*dayfirst="):
        log(noon, "%d-%m-%Y")
    assert log(noon, "%d-%m-%Y", dayfirst=True) == noon.date()
    assert log(midnight, "%d/%m/%Y") == log(midnight, "%m/%d/%y") == noon.date()
    with pytest.raises(PowerLogError, match="cannot have its month first"):
        log(START, "%d-%m-%Y", dayfirst=False)


def test_times_of_day_pass_midnight(read):
    text = "time,W\n" + rows("{t:%T},{w}", start=datetime(2024, 6, 1, 23, 59, 58))
    log = read(text)
    assert log.joules() == log.joules(time(23, 59, 58), time(0, 0, 2)) == pytest.approx(JOULES)
    assert read(text, origin="2024-06-01").end == datetime(2024, 6, 2, 0, 0, 2, tzinfo=timezone.utc)


def test_elapsed_times_and_spreadsheet_days(read):
    assert read("elapsed (ms),W\n0,10\n500,10\n1000,10\n").joules(0.25, 1) == 7.5
    log = read("Date,W\n45456.5,10\n45456.50069444,10\n")
    assert (log.joules(), log.start.isoformat()) == (600, "2024-06-13T12:00:00+00:00")


GPUS = "timestamp, index, power.draw [W]\n" + rows("{t}.000, 0, 10 W\n{t}.002, 1, {w} W")


@pytest.mark.parametrize(
    ("text", "message", "option"),
    [
        (
            "time,A (W),B (W)\n" + rows("{t},1,{w}"),
            r"'A \(W\)', 'B \(W\)'.*column=",
            {"column": "b"},
        ),
        (rows("{t},230,{w}"), "1, 2.*column=", {"column": 2}),
        ("time,U (V),X\n" + rows("{t},230,{w}"), "no column of power.*'X'", {"column": "X"}),
        ("a,b,W\n" + rows("{t},{t},{w}"), "time_column=", {"time_column": "a"}),
        (GPUS, "several devices.*where=", {"where": {"index": 1}}),
        ("time,Outlet,W\n" + rows("{t},1,9\n{t},2,{w}"), "Outlet: 1, 2", {"where": {"Outlet": 2}}),
        ("time,POWER MW\n" + rows("{t},{mw}"), "unit=", {"unit": "mW"}),
    ],
)
def test_an_ambiguous_log_names_the_option_that_settles_it(read, text, message, option):
    with pytest.raises(PowerLogError, match=message):
        read(text)
    assert read(text, **option).joules() == pytest.approx(JOULES)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,W\n", "no row with a time"),
        ("time,W\n" + rows("{t},{w}", [1]), "needs two"),
        ("time,power\n" + rows("{t},{c}"), "header has 2 columns and its rows have 3"),
        ("time\tW\n" + rows("{t}\t{w}", ["1,234", "1,300"]), "decimal="),
        ("time,Energy (Wh)\n" + rows("{t},{w}", [5, 5, 5]), "kind="),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(PowerLogError, match=message):
        read(text)


PIECES = st.sampled_from([*',;\t\n":.-/ 0159eWT+\0', "99999999999999999999", "", "1e999", "µ"])


@settings(
    max_examples=400,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(
    st.sampled_from(sorted(FORMS)), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), PIECES))
)
def test_a_damaged_log_gives_energy_or_a_message(read, form, edits):
    text = FORMS[form]
    for place, length, piece in edits:
        at = int(place * len(text))
        text = text[:at] + piece + text[at + length :]
    try:
        log = read(text)
    except PowerLogError as error:
        assert "log.csv" in str(error)
    else:
        assert list(log.times) == sorted(log.times)
        assert 0 <= (log.joules() or 0) < float("inf")


@real
@pytest.mark.parametrize(
    ("name", "options", "joules"),
    [
        ("ptd_wt310e_spl.txt", {}, 15_989.9),
        ("nvidia_smi_header.csv", {}, 124_881.8),
        ("shelly_plug_mqtt.csv", {"max_gap": 720}, 337_724.7),
        ("homewizard_kwh_counter.csv", {}, 583_200),
    ],
)
def test_real_logs(name, options, joules):
    log = read_power_log(DATA / "power-logs" / name, **options)
    assert log.joules() == pytest.approx(joules, abs=0.06)
    if name.startswith("ptd"):
        window = "2023-02-12 22:52:18.544", "2023-02-12 23:03:07.733"
        assert log.joules(*window) == pytest.approx(14_620.0, abs=0.06)


@real
def test_a_real_log_without_power():
    with pytest.raises(PowerLogError, match="'Datum', 'Spannung', 'Strom', 'Phi', 'Quelldatei'"):
        read_power_log(DATA / "power-logs/voltcraft_el4000_converted.csv")


@real
def test_the_thesis():
    log = read_power_log(DATA / "thesis/sem5000.csv")
    assert (log.rows, len(log.gaps)) == (34_483, 13)
    assert max(gap.end - gap.start for gap in log.gaps) / 3600 == pytest.approx(45.7, abs=0.05)
    names = ("in-channels", "out-channels", "feature-size")
    windows = [read_windows(DATA / f"thesis/{name}.log") for name in names]
    assert [len(each.records) for each in windows] == [234, 208, 197]
    assert sum("start without an end" in note for note in windows[2].notes) == 1
    joined = join(windows[0], log)
    assert sum(r.figures.joules for r in joined.records) == pytest.approx(7_358_541, abs=1)
    with (DATA / "thesis/in-channels-expected.tsv").open() as file:
        table = {
            r["config"]: float(r["trapezoid_joules"]) for r in csv.DictReader(file, delimiter="\t")
        }
    means = {record.id: record.figures.joules for record in average_runs(joined).records}
    assert means == pytest.approx(table, rel=1e-3)


def test_a_decimal_comma_that_only_the_semicolons_suggest_is_noted(read):
    text = "time;power (W)\n" + rows("{t};1,200")
    assert read(text).joules() == pytest.approx(4.8)
    assert "1,200 is read with a decimal comma" in read(text).warnings[0]
    assert read(text, decimal=".").joules() == pytest.approx(4800)
    assert not read(text, decimal=".").warnings


def counter(*values):
    return "time,Total Wh\n" + rows("{t},{w}", values, step=900)


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        (PLAIN, ""),
        (FORMS["no header"], "unit-assumed"),
        (FORMS["lines around"], "lines-skipped"),
        ("time;W\n" + rows("{t};1,200"), "decimal-assumed"),
        ("time,W\n" + rows("01.06.2024 {t:%T},{w}"), "date-order-assumed"),
        ("Elapsed,W\n00:01,5\n00:02,5\n", "time-format-assumed"),
        ("time (s),W\n" + "".join(f"{t},5\n" for t in (*range(20), 21, 20, 22)), "rows-sorted"),
        ("time,W\n" + rows("{t:%F %H:%M},{w}", [10] * 121), "rows-spread"),
        ("time,Wh\n" + rows("{t},{w}", [3, 2, 4, 3, 2]), "kind-assumed interval-edge-assumed"),
        (counter(100, 101, 102, 0, 1, 2), "counter-reset"),
        (counter(9001, 9002, 9003, 4000, 4001), "counter-jump"),
        (counter(100, 101, 102, 9999, 104, 105), "counter-outliers"),
    ],
)
def test_warnings_have_codes(read, text, codes):
    assert [warning.code for warning in read(text).warnings] == codes.split()


@pytest.mark.parametrize(
    ("messages", "starts", "ends"),
    [
        (["start a", "end a"], 0, 0),
        (["start a", "start a", "end a", "start b"], 2, 0),
        (["start a", "end b", "an idle line"], 1, 1),
    ],
)
def test_marks_without_a_partner_are_counted(tmp_path, messages, starts, ends):
    (tmp_path / "runs.log").write_text(
        "".join(f"2024-06-13 12:0{i}:00 - INFO - {text}\n" for i, text in enumerate(messages))
    )
    found = read_runs(tmp_path / "runs.log", timezone.utc)
    assert (found.starts_without_end, found.ends_without_start) == (starts, ends)


def test_a_date_that_could_have_its_year_first_is_noted(read):
    log = read("time,power (W)\n" + rows("{t:%y/%m/%d %X},{w}"))
    assert log.warnings == ["24/06/13 is read with the year last, as 2013"]
    assert not read("time,power (W)\n" + rows("{t:%d/%m/%Y %X},{w}")).warnings
