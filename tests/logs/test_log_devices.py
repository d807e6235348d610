"""Logs that hold several devices, quantities or runs."""

import pytest
from log_shapes import EPOCH

from pytest_energy import PowerLogError, SourceError, read_power_log
from pytest_energy.sources.logfile import GrowingLog

NAMES = ("DCGM_FI_DEV_POWER_USAGE", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "DCGM_FI_DEV_GPU_TEMP")
ALL_GPUS = pytest.approx(10 * sum(100 + gpu for gpu in range(8)), rel=1e-3)


@pytest.fixture
def read(tmp_path):
    def read(header, rows, **options):
        (tmp_path / "log.csv").write_text("\n".join([header, *rows, ""]))
        return read_power_log(tmp_path / "log.csv", **options)

    return read


def long_table(fields, value=lambda second, gpu: 100 + gpu):
    """Eight GPUs for ten seconds, each asked a little after the one before."""
    return [
        f"{round((EPOCH + second) * 1e6) + 300 * gpu + index},{gpu},{field},"
        f"{4 if index else value(second, gpu)}"
        for second in range(11)
        for gpu in range(8)
        for index, field in enumerate(fields)
    ]


@pytest.mark.parametrize(
    ("column", "fields"),
    [("Field", NAMES), ("FieldId", (155, 112, 156)), ("name", ("power_usage", "gpu_temp"))],
)
def test_dcgms_long_table_gives_the_sum_of_the_gpus(read, column, fields):
    table = f"Timestamp,GPUId,{column},Value", long_table(fields)
    assert read(*table).joules() == read(*table, where={"GPUId": "*"}).joules() == ALL_GPUS
    assert [warning.code for warning in read(*table).warnings] == ["devices-added"]
    assert read(*table, where={"GPUId": 0}).joules() == pytest.approx(1000)
    assert read(*table, where={column: fields[0]}, column="Value", unit="W").joules() == ALL_GPUS


def test_dcgms_counters_and_blanks(read):
    header = "time,gpu,field_id,value"
    counters = long_table((156, 150), lambda second, gpu: 10**9 + 1000 * second * (100 + gpu))
    assert read(header, counters).joules() == ALL_GPUS
    blanks = long_table((155, 150), lambda second, gpu: 2**47 if second == 4 else 100 + gpu)
    assert read(header, blanks).joules() == ALL_GPUS


def test_the_advice_for_any_long_table_leads_to_the_sum(read):
    rows = long_table(("power_mw", "flags", "power_limit"), lambda second, gpu: 1000 * (100 + gpu))
    table = "time,gpu,metric,reading", rows
    for gpu in ("0", "*"):
        with pytest.raises(PowerLogError, match=r"several quantities.*'metric=power_mw'"):
            read(*table, column="reading", where={"gpu": gpu})
    with pytest.raises(PowerLogError, match="several quantities"):
        read(*table, column="reading", where={"gpu": "0", "metric": "*"})
    with pytest.raises(PowerLogError, match=r"several devices.*add them up with the value \*"):
        read(*table, column="reading", where={"metric": "power_mw"})
    assert read(*table, where={"metric": "power_mw", "gpu": "*"}).joules() == ALL_GPUS


def test_a_chosen_device_may_still_hold_several_series(read):
    rows = [row.rpartition(",x,")[::2] for row in long_table("xxx")]
    with pytest.raises(PowerLogError, match="3 rows at different levels"):
        read("time,gpu,W", map(",".join, rows), where={"gpu": 0})


def test_devices_inside_those_that_are_added(read):
    rows = [f"{EPOCH + i},{host},{gpu},10" for i in range(11) for host in "ab" for gpu in (0, 1)]
    with pytest.raises(PowerLogError, match="host: a, b"):
        read("time,host,gpu,W", rows, where={"gpu": "*"})
    assert read("time,host,gpu,W", rows, where={"gpu": "*", "host": "*"}).joules() == 400


def test_a_sum_is_unknown_where_one_device_is(read):
    rows = [f"{EPOCH + i},a,10" for i in range(60)]
    rows += [f"{EPOCH + i},b,30" for i in (*range(10, 25), *range(40, 60))]
    log = read("time,plug,W", rows, where={"plug": "*"})
    assert (log.times[0], log.joules(), log.known_joules()) == (EPOCH + 10, None, 33 * 40)
    assert log.joules(EPOCH + 45, EPOCH + 50) == 200


def test_devices_are_not_added_live(read):
    rows = [f"{EPOCH + i},{plug},10" for i in range(9) for plug in "ab"]
    log = read("time,plug,W", rows, where={"plug": "*"})
    with pytest.raises(SourceError, match="several devices") as refusal:
        GrowingLog(f"{log.path}?where=plug=*").open()
    assert "add them up" not in str(refusal.value)


@pytest.mark.parametrize(("first", "second"), [(10, 10), (4, 30), (9000, 5)])
def test_a_second_run_with_the_same_values_is_no_repeat(read, first, second):
    rows = [f"{i},5" for count in (first, second) for i in range(count)]
    with pytest.raises(PowerLogError, match=f"line {first + 2} begins a new run"):
        read("elapsed (s),W", rows)


def test_a_zone_is_not_advised_for_times_that_have_one(read):
    rows = [f"{EPOCH + i},{watts}" for watts in (5, 7) for i in range(20)]
    with pytest.raises(PowerLogError, match="split the file") as refusal:
        read("time,W", rows)
    assert "timezone" not in str(refusal.value)
