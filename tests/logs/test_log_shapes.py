"""A known load in every shape gives its joules or a refusal, and never another number."""

import ast
import random
import re
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from log_shapes import EPOCH, START, TABLES, TOOLS, lines

from pytest_energy import PowerLogError, SourceError
from pytest_energy.reports.join import join, read_windows
from pytest_energy.sources.logfile import GrowingLog

SHAPES = TOOLS | TABLES
LOAD = [20.5, 31.25, 1200.0, 47.75, 33.0, 28.5, 61.25, 20.5]
JOULES = sum(LOAD[1:])
LOADS = st.lists(st.integers(4, 8000).map(lambda n: n / 4), min_size=3, max_size=20).map(
    lambda watts: [*watts, watts[0]]
)


def examples(count):
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


def advice(error):
    """The first option that a refusal gives with a value."""
    match = re.search(r"(\w+)=(\{.*?\}|'[^']+')", str(error))
    return {match[1]: ast.literal_eval(match[2])}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_needs_no_option(read, name):
    log = read(SHAPES[name](LOAD))
    assert log.format == (name.split()[0] if name in TOOLS else "table")
    assert log.joules() == pytest.approx(JOULES)
    assert log.times[-1] - log.times[0] == pytest.approx(len(LOAD) - 1)


@examples(150)
@given(st.sampled_from(sorted(SHAPES)), LOADS, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_load_in_any_shape(read, name, load, encoding):
    text = SHAPES[name](load).replace("\n", "\r\n" if encoding != "utf-8" else "\n")
    assert read(text, encoding).joules() == pytest.approx(sum(load[1:]))


@examples(150)
@given(st.sampled_from(sorted(TOOLS)), st.floats(0.5, 1))
def test_a_cut_file_is_right_as_far_as_it_goes_or_names_the_line(read, name, share):
    text = TOOLS[name](LOAD)
    whole, cut = read(text), text[: int(share * len(text))]
    try:
        log = read(cut)
    except PowerLogError as error:
        assert re.search(r"line \d+", str(error))
    else:
        assert log.joules() == pytest.approx(whole.joules(log.times[0], log.times[-1]))


@pytest.mark.parametrize(
    ("name", "end"), [("tegrastats", r"SWAP \d+/\d"), ("dcgm through ts", r" 47\.")]
)
def test_a_cut_inside_a_figure_names_the_line(read, name, end):
    text = TOOLS[name](LOAD)
    *_, last = re.finditer(end, text)
    with pytest.raises(PowerLogError, match=r"line \d+"):
        read(text[: last.end()])


@examples(200)
@given(
    st.sampled_from(sorted(SHAPES)),
    st.lists(
        st.tuples(st.floats(0, 1), st.integers(0, 9), st.sampled_from('\n,: "{-x9.\0')), max_size=3
    ),
)
def test_damage_gives_no_crash(read, name, edits):
    text = SHAPES[name](LOAD)
    for place, length, piece in edits:
        text = text[: int(place * len(text))] + piece + text[int(place * len(text)) + length :]
    try:
        assert 0 <= (read(text).joules() or 0) < float("inf")
    except PowerLogError as error:
        assert "log.txt" in str(error)


@pytest.mark.parametrize("name", TOOLS)
def test_a_damaged_value_names_its_line(read, name):
    text = TOOLS[name]([20.5, 31.25, 777.0, 47.75, 33.0, 28.5, 61.25, 20.5])
    value = {"power-gadget": "808.2", "codecarbon": "0.00022", "energibridge": "764.2"}
    pattern = (value | {"dcgm": "5808"}).get(name, "77[67]")
    with pytest.raises(PowerLogError, match=r"line \d+"):
        read(re.sub(pattern, "7x7", text))


@examples(150)
@given(
    st.sampled_from(["gpu", "device", "outlet", "which", "n", None]),
    st.sampled_from(["in turns", "in batches", "one after the other", "shuffled"]),
    st.sampled_from([0, 0.02, 0.5]),
    st.integers(0, 99),
)
@example(None, "shuffled", 0, 65)
def test_two_devices_are_never_mixed(read, column, order, offset, seed):
    chance = random.Random(seed)
    rows = [(i, d, 100 + 200 * d + chance.randint(0, 9)) for i in range(24) for d in (0, 1)]
    key = {"in batches": lambda r: (r[0] // 4, r[1]), "one after the other": lambda r: r[1]}
    rows.sort(key=key.get(order, lambda r: chance.random() if order == "shuffled" else 0))
    labels = ("left", "right") if column == "which" else "01"
    header = f"ts,{column},W\n" if column else "ts,W\n"
    text = header + "".join(
        f"{EPOCH + i + offset * d},{f'{labels[d]},' * bool(column)}{w}\n" for i, d, w in rows
    )
    if column in ("n", None) and offset == 0.5 and order in ("in turns", "shuffled"):
        return  # nothing tells that from one device with twice the rate
    with pytest.raises(PowerLogError, match="device") as refusal:
        read(text)
    if column:
        first = [w for _, d, w in sorted(rows) if not d]
        joules = sum(first) - (first[0] + first[-1]) / 2
        assert read(text, **advice(refusal.value)).joules() == pytest.approx(joules)
    if column and seed < 15:
        both = read(text, where={column: "*"})
        assert both.joules() / (23 - offset) == pytest.approx(409, abs=9)


def test_a_second_device_far_down_the_file(read):
    rows = [
        f"{EPOCH + i},{name},{w}\n" for name, w in (("a", 10), ("b", 30)) for i in range(11_000)
    ]
    with pytest.raises(PowerLogError, match="label: a, b"):
        read("ts,label,W\n" + "".join(rows))


@pytest.mark.parametrize(
    "label",
    [lambda i: f"phase {i // 7 % 2}", lambda i: "yes" if i % 10 else "no", lambda i: 230 + i % 2],
)
def test_a_label_that_is_no_device(read, label):
    text = "ts,note,W\n" + "".join(f"{EPOCH + i},{label(i)},10\n" for i in range(101))
    assert read(text).joules() == 1000


@pytest.mark.parametrize("name", ["nvidia-dmon", "dcgm", "home-assistant", "tasmota"])
def test_several_devices_in_a_tools_log(read, name):
    text = TOOLS[name](LOAD)
    other = re.sub(r"(?<= {7})0(?= )|(?<=GPU )0|pc", "x" if "pc" in text else "1", text)
    with pytest.raises(PowerLogError, match="several devices") as refusal:
        read(text + other)
    assert read(text + other, **advice(refusal.value)).joules() == pytest.approx(JOULES)
    every = dict.fromkeys(advice(refusal.value)["where"], "*")
    assert read(text + other, where=every).joules() == pytest.approx(2 * JOULES)


@examples(60)
@given(LOADS, st.integers(1, 20), st.integers(1, 20), st.sampled_from(["W", "interval J"]))
def test_overlapping_downloads_count_once(read, load, end, overlap, column):
    rows = lines("", "{t},{w}", load).splitlines(True)
    end = min(end, len(rows))
    text = "".join([f"time,{column}\n", *rows[:end], *rows[max(0, end - overlap) :]])
    if column == "W" or len(set(load)) > 1:
        assert read(text).joules() == pytest.approx(sum(load[column == "W" :]))


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (lines("time,Volts,Amps", "{t},250,{half}e-2", [x * 0.8 for x in LOAD]), "mains", None),
        (lines("time,U1 (V),U2 (V),I (A)", "{t},20,5,{amps}", LOAD), "to multiply", None),
        (lines("time,W", "{ms},{w}", LOAD), "time_unit", {"time_unit": "ms"}),
        (lines("uptime,W", "1{i}000000000,{w}", LOAD), "time_unit", {"time_unit": "ns"}),
        (lines("Time (CET),W", "{t},{w}", LOAD), "timezone=", {"timezone": "+01:00"}),
        (lines("# gpu   pwr gtemp", "0 {w} 50", LOAD), "-o DT", {"interval": 1}),
        (lines("#Entity POWER", "GPU 0 {w} ", LOAD), "interval=", {"interval": "1s"}),
        (lines("PkgWatt\tCorWatt", "{w:.2f}\t1.00", LOAD), "--enable", {"interval": 1}),
        (
            lines("entity_id,state,last_changed", "sensor.x,{big},{t}Z", LOAD),
            "unit=",
            {"unit": "J"},
        ),
        (lines("time,Power (dW)", "{t},{w}", LOAD), "unit=", {"unit": "W"}),
        (lines("time,Power (PS)", "{t},{w}", LOAD), "unit=", {"unit": "W"}),
        (lines("time,power_nW", "{t},{w}", LOAD), "unit=", {"unit": "W"}),
        (lines("time,Power (W/kg)", "{t},{w}", LOAD), "unit=", {"unit": "W"}),
        (lines("time,host,W", "{t},h{i},{w}", LOAD), "with the value", {"where": {"host": "*"}}),
        (lines("time,host,W", "{t},h{i},{w}", LOAD), r"value \?", {"where": {"host": "?"}}),
    ],
)
def test_the_advice_of_a_refusal_works(read, text, message, options):
    with pytest.raises(PowerLogError, match=message) as refusal:
        read(text, timezone=None)
    assert read(text, **options or advice(refusal.value)).joules() == pytest.approx(JOULES)


def test_a_small_number_is_no_date(read):
    log = read("time,W\n" + "".join(f"{40000 + i / 100:.6f},10\n" for i in range(101)))
    assert (log.start, log.joules()) == (None, pytest.approx(10))


def test_milliseconds_in_their_own_column(read):
    moments = [START + timedelta(milliseconds=ms) for ms in (900, 1000, 1100, 1900, 2000)]
    text = "time,msec,W\n" + "".join(f"{t:%F %T},{t.microsecond // 1000},10\n" for t in moments)
    assert read(text, max_gap=1).joules() == pytest.approx(11)


def test_a_zone_in_the_header_is_that_of_its_rows(read):
    log = read(TABLES["zone in the header"](LOAD), timezone=None)
    assert log.start == datetime(2025, 3, 14, 7, tzinfo=timezone.utc)


def test_an_unavailable_state_is_a_gap(read):
    text = TOOLS["home-assistant"](LOAD).replace("47.75", "unavailable")
    assert read(text).joules() is None
    assert read(text).known_joules() == pytest.approx(JOULES - 47.75)


def test_runs_side_by_side_are_not_added(read):
    text = "timestamp,project_name,run_id,duration,energy_consumed\n"
    text += "2025-03-14T09:00:00,a,1,600.0,0.01\n2025-03-14T09:01:00,b,2,600.0,0.01\n"
    with pytest.raises(PowerLogError, match=r"line 3 begins before.*run_id"):
        read(text)


def test_skipped_lines_and_errors_name_the_line(read):
    text = TABLES["commas"](LOAD)
    assert "first line 4" in read(text.replace("1200.0", "oops")).warnings[0]
    with pytest.raises(PowerLogError, match="line 10: a later header"):
        read(lines("time,W,V", "{t},{w},230", LOAD) + "time,V,W\n")


@pytest.mark.parametrize("options", [{"format": "perf"}, {"format": "x"}, {"encoding": "rot13"}])
def test_a_wrong_format_or_encoding(read, options):
    with pytest.raises(PowerLogError, match=next(iter(options))):
        read(TABLES["commas"](LOAD), **options)


def test_a_tools_log_joins_windows_but_is_not_read_live(read, tmp_path):
    log = read(TOOLS["perf"](LOAD))
    runs = tmp_path / "runs.log"
    runs.write_text("2025-03-14 09:00:01 INFO start a\n2025-03-14 09:00:03 INFO end a\n")
    (record,) = join(read_windows(runs, timezone="UTC"), log).records
    assert record.figures.joules == pytest.approx(1247.75)
    with pytest.raises(SourceError, match="join it"):
        GrowingLog(str(log.path)).open()
