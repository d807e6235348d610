"""What real tools and loggers write that a tidy sample does not show."""

import random
from datetime import datetime, timedelta
from itertools import accumulate, pairwise

import pytest

from pytest_energy import PowerLogError, read_power_log

EPOCH = 1741942800
HISTORY = "entity_id,state,last_changed\n"


def at(seconds):
    return datetime(2025, 3, 14, 9) + timedelta(seconds=seconds)


@pytest.fixture
def read(tmp_path):
    def read(*parts, **options):
        (tmp_path / "log.txt").write_text("".join(map("".join, parts)), encoding="utf-8")
        return read_power_log(tmp_path / "log.txt", timezone="UTC", **options)

    return read


def test_the_memory_lies_inside_the_whole_platform(read):
    perf = "{0}.0 50.00 Joules power/energy-psys/\n{0}.0 8.00 Joules power/energy-ram/\n"
    assert read(map(perf.format, (1, 2))).joules() == pytest.approx(100)
    rows = (f"{EPOCH + i}.000000\t8.00\t50.00\n" for i in range(3))
    assert read("Time_Of_Day_Seconds\tRAMWatt\tSysWatt\n", rows).joules() == pytest.approx(100)


def test_turbostat_at_fifty_rows_a_second(read):
    rows = (f"{EPOCH + i / 50:.6f}\t1.00\n" for i in range(101))
    assert read("Time_Of_Day_Seconds\tPkg_J\n", rows).joules() == pytest.approx(100)


def test_turbostats_packages_or_summaries_without_times(read):
    packages = "PkgWatt\n30.00\n10.00\n20.01\n"
    assert read(packages * 3, interval=1).joules() == pytest.approx(60)
    summaries = "10.00\n" * 5
    with pytest.raises(PowerLogError, match=r"line 4.*every header but the first"):
        read(("PkgWatt\n" + summaries) * 2, interval=1)
    assert read("PkgWatt\n", summaries * 2, interval=1).joules() == pytest.approx(90)


def test_two_rows_of_powerstat_in_each_second_both_count(read):
    rows = (f"{at(i / 2):%T} 0.1 0.0 0.2 99.7 0.0 {10 if i % 2 else 30}.00\n" for i in range(41))
    assert read("Time User Nice Sys Idle IO Watts\n", rows).joules() == pytest.approx(400)


def tegrastats(seconds, watts):
    return f"{at(seconds):%m-%d-%Y %T} RAM 20/70MB (lfb 2x4MB) CPU [5%@729] VDD_IN {watts}000/9\n"


def test_two_rows_of_tegrastats_in_each_second_keep_their_moments(read):
    log = read(tegrastats(i / 2, 1 + i) for i in range(20))
    assert log.joules(at(2), at(3)) == pytest.approx(6)


def test_tegrastats_goes_on_in_a_torn_line(read):
    with pytest.raises(PowerLogError, match="line 3 is damaged"):
        read(tegrastats(0, 5), tegrastats(1, 5), tegrastats(2, 5)[:50], tegrastats(600, 50))


def states(entity, rows):
    return [f"{entity},{state},{at(seconds):%FT%T}.000Z\n" for seconds, state in rows]


@pytest.mark.parametrize(
    ("name", "joules"),
    [
        ("plug_power_2", 20),
        ("ws_power", 20),
        ("plug_power_kw", 20_000),
        ("plug_kw_power", 20_000),
        ("power_strip_voltage", None),
        ("powerwall_charge", None),
        ("plug_apparent_power", None),
    ],
)
def test_an_entitys_name_must_end_in_its_quantity(read, name, joules):
    rows = states(f"sensor.{name}", [(0, 2), (10, 3)])
    if joules:
        assert read(HISTORY, rows).joules() == pytest.approx(joules)
    else:
        with pytest.raises(PowerLogError, match="unit="):
            read(HISTORY, rows)


def test_a_counter_that_is_unavailable(read):
    rows = states("sensor.pc_energy", [(0, 10), (60, 11), (70, "unavailable"), (900, 50)])
    log = read(HISTORY, rows, unit="Wh")
    assert log.joules(at(100), at(200)) is None
    assert log.joules() == pytest.approx(40 * 3600)


@pytest.mark.parametrize("seed", range(5))
def test_a_second_download_begins_with_the_state_in_force(read, seed):
    chance = random.Random(seed)
    times = accumulate(2 + round(chance.expovariate(1 / 30)) for _ in range(100))
    rows = [(seconds, chance.randint(10, 90)) for seconds in times]
    second = [(rows[40][0] + 1, rows[40][1]), *rows[41:]]
    log = read(HISTORY, states("sensor.power", rows[:70]), HISTORY, states("sensor.power", second))
    assert log.joules() == pytest.approx(sum((b[0] - a[0]) * a[1] for a, b in pairwise(rows)))


@pytest.mark.parametrize(
    ("columns", "other"),
    [
        (",hvac_action,temperature", "climate.hall,heat,2025-03-14T09:00:00.000Z,idle,21\n"),
        ("", "switch.pc_power,on,2025-03-14T09:00:00.000Z\n"),
    ],
)
def test_a_sensor_below_another_kind_of_entity(read, columns, other):
    parts = f"{HISTORY.strip()}{columns}\n", other * 9, states("sensor.power", [(0, 2), (10, 3)])
    with pytest.raises(PowerLogError, match="several devices"):
        read(*parts)
    assert read(*parts, where={"entity_id": "sensor.power"}).joules() == pytest.approx(20)


def test_a_tools_table_takes_the_decimal_mark_that_it_asks_for(read):
    text = "".join([HISTORY, *states("sensor.power", [(0, "1;234"), (10, "2;345")])])
    text = text.replace(",", "\t").replace(";", ",")
    with pytest.raises(PowerLogError, match="decimal="):
        read(text)
    assert read(text, decimal=",").joules() == pytest.approx(12.34)


def telemetry(form, plugs):
    return [
        form.replace("FIELDS", f'"Time":"{at(10 * i):%FT%T}","ENERGY":{{"Power":{watts}}}').replace(
            "PLUG", plug
        )
        + "\n"
        for i in range(9)
        for plug, watts in plugs.items()
    ]


@pytest.mark.parametrize(
    ("form", "where"),
    [
        ("MQT: tele/PLUG/SENSOR = {FIELDS} (retained)", {"topic": "a"}),
        ('{"topic":"PLUG","payload":{FIELDS}}', {"topic": "a"}),
        ('{"device":"PLUG",FIELDS}', {"device": "a"}),
        ("{FIELDS}", None),
    ],
)
def test_tasmota_as_it_is_passed_on(read, form, where):
    assert read(telemetry(form, {"a": 50})).joules() == pytest.approx(4000)
    both = telemetry(form, {"a": 50, "b": 500})
    with pytest.raises(PowerLogError, match="devices"):
        read(both)
    assert not where or read(both, where=where).joules() == pytest.approx(4000)


def test_power_gadgets_milliseconds_without_zeros(read):
    header = "System Time,RDTSC,Elapsed Time (sec),Processor Power_0 (Watt)\n"
    rows = (f"{at(i / 10):%T}:{i % 10 * 100 + 5},{i},{i / 10},10.0\n" for i in range(1, 31))
    assert read(header, rows).joules() == pytest.approx(30)


def test_energibridges_summary_below_its_rows(read):
    rows = (f"200,{EPOCH * 1000 + 200 * i},{5000 + 4 * i}\n" for i in range(11))
    summary = "Energy consumption in joules: 40 for 2.1 sec of execution.\n"
    assert read("Delta,Time,PACKAGE_ENERGY (J)\n", rows, summary).joules() == pytest.approx(40)


def table(name, cells, first=0):
    return [f"time,{name}\n", *(f"{at(i)},{cell}\n" for i, cell in enumerate(cells, first))]


@pytest.mark.parametrize("later", ["Power (mW)", "Current (A)"])
def test_a_later_header_with_another_unit(read, later):
    first = table("Power (W)", [5] * 4)
    assert read(first, table("Power (W)", [5] * 4, 4)).joules() == pytest.approx(35)
    with pytest.raises(PowerLogError, match="line 6: a later header"):
        read(first, table(later, [5000] * 4, 4))


def test_a_bare_number_is_in_the_headers_unit(read):
    log = read(table("Power (W)", ["1.5 kW", "500", "1.5 kW", "1.5 kW"]))
    assert log.joules() == pytest.approx(3500)


@pytest.mark.parametrize(("name", "joules"), [("powerkw", 4000), ("ws_power", 4)])
def test_units_in_terse_names(read, name, joules):
    assert read(table(name, [2, 2, 2])).joules() == pytest.approx(joules)


@pytest.mark.parametrize("name", ["Power (kJ/h)", "Power (kWh/day)", "POWERMW"])
def test_a_power_whose_unit_is_unknown(read, name):
    with pytest.raises(PowerLogError, match="unit="):
        read(table(name, [10, 12, 11, 10, 12, 10]))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("ip", ["10.0.0.1", "10.0.0.2"]),
        ("from", ["10.0.0.1", "10.0.0.2"]),
        ("name", ["pc", "pc", "pc", "fan", "pc", "pc", "pc", "pc", "fan"]),
    ],
)
def test_devices_by_address_or_at_uneven_rates(read, name, labels):
    rows = table(
        f"{name},W", [f"{label},{10 if label == labels[0] else 90}" for label in labels * 9]
    )
    with pytest.raises(PowerLogError, match="several devices"):
        read(rows)
    log = read(rows, where={name: labels[0]})
    assert log.joules() == pytest.approx(10 * (log.times[-1] - log.times[0]))


def test_a_file_that_is_cut_inside_a_whole_number(read):
    rows = [f"{EPOCH + i},1500\n" for i in range(8)]
    log = read("time,watts\n", rows, f"{EPOCH + 8},15")
    assert log.joules() == pytest.approx(7 * 1500)
    assert log.warnings
    assert read("time,watts\n", rows, f"{EPOCH + 8},500").joules() == pytest.approx(11500)


def test_gpus_with_numbers_of_two_digits_that_take_turns(read):
    rows = [f"{EPOCH + i},{10 + i % 2},{(100, 300)[i % 2]}\n" for i in range(40)]
    with pytest.raises(PowerLogError, match=r"several devices \(gpu: 10, 11\)"):
        read("time,gpu,watts\n", rows)
    assert read("time,gpu,watts\n", rows, where={"gpu": "11"}).joules() == pytest.approx(11400)
