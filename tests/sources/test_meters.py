"""Live meters, through the real pyserial."""

import re
import socket
import sys
import threading
import time
from pathlib import Path

import pytest

if sys.platform == "win32":
    pytest.skip("needs pseudo-terminals", allow_module_level=True)

from meters import Arduino, Pzem, Scpi, Simulated, SmartPower, WattsUp
from simulators import codes, eventually

from pytest_energy import SourceError, benchmark, close_sources, measure
from pytest_energy.sources import port
from pytest_energy.sources.lines import Lines
from pytest_energy.sources.wattsup import WattsUp as WattsUpSource

KINDS = [WattsUp, Scpi, Pzem, SmartPower, Arduino]
CAPTURE = Path(__file__).parents[3] / "shared/data/power-logs/wattsup_fan.raw"


@pytest.fixture
def plug(tmp_path):
    made = []

    def make(kind, watts=100.0):
        made.append(meter := kind(tmp_path, watts))
        return (
            meter,
            f"{getattr(kind, 'scheme', 'serial')}:{meter.port}{getattr(kind, 'options', '')}",
        )

    yield make
    close_sources()
    for meter in made:
        meter.unplug()


def window(source, seconds, during=lambda: None):
    with measure(sources=[source], memory=False) as result:
        time.sleep(seconds / 2)
        during()
        time.sleep(seconds / 2)
    return result


def known(result):
    return result.joules is not None


@pytest.mark.parametrize("kind", KINDS)
def test_a_known_load_within_one_percent(plug, kind):
    meter, source = plug(kind)

    def error():
        """A stall of the simulator around the step blurs the step, so such a try is repeated."""
        meter.draw(100.0)
        result = window(source, 1.6, lambda: meter.draw(115.0))
        assert (list(result.domains), result.provenance) == (["wall"], "measured")
        return abs((result.joules or 0) / meter.joules(*result.windows[0][:2]) - 1)

    assert eventually(error, lambda share: share < 0.01) < 0.01


@pytest.mark.parametrize("kind", KINDS)
def test_an_unplugged_meter_is_unknown_and_is_picked_up_again(plug, kind):
    meter, source = plug(kind)
    lost = window(source, 0.6, meter.unplug)
    assert lost.joules is None
    assert any("wall is unknown" in warning for warning in lost.warnings)
    assert benchmark(lambda: None, sources=source, min_time=0.01, memory=False).joules is None

    meter.plug()
    assert eventually(lambda: window(source, 0.1), known).watts == pytest.approx(100)


def test_a_meter_that_falls_silent_is_unknown(plug):
    meter, source = plug(Arduino)
    assert window(source, 2.4, lambda: setattr(meter, "muted", True)).joules is None


def test_the_port_is_opened_once_and_the_meter_is_stopped(plug):
    meter, source = plug(WattsUp)
    window(source, 0), window(source, 0)
    close_sources()
    eventually(lambda: meter.received.endswith(b"0;"))
    assert meter.received == b"#L,W,3,E,,1;#L,W,0;"


def test_a_benchmark_stretches_to_the_meters_rate(plug):
    _, source = plug(Scpi)
    result = benchmark(lambda: time.sleep(0.001), sources=source, min_time=0.001, memory=False)
    assert result.watts == pytest.approx(100, rel=0.01)
    assert result.windows[0].end - result.windows[0].start > 6 * 0.04


def test_pzem_power_has_its_low_word_first(plug):
    source = plug(Pzem, 7000.0)[1]
    assert eventually(lambda: window(source, 0.1), known).watts == pytest.approx(7000)


def with_bad_samples(source, spoil):
    """A window in which the meter is faulty for a while, and one of its faults has arrived."""

    def attempt():
        with measure(sources=source, memory=False) as result:
            spoil(True)
            time.sleep(0.3)
            spoil(False)
            time.sleep(0.1)
        return result

    return eventually(attempt, lambda result: known(result) and "samples-dropped" in codes(result))


@pytest.mark.parametrize("reply", [b"NAN", b"INF", b"9.91E+37", b"-1"])
def test_scpi_error_values_are_not_power(plug, reply):
    meter, source = plug(Scpi)
    result = with_bad_samples(source, lambda on: setattr(meter, "reply", reply if on else None))
    assert result.watts == pytest.approx(100)
    assert "samples-dropped" in codes(result)


def test_a_line_that_lacks_fields_is_dropped_and_counted(plug):
    meter, source = plug(SmartPower)
    window(source, 0.4)
    result = with_bad_samples(source, lambda on: setattr(meter, "short", on))
    assert result.watts == pytest.approx(100)
    assert "samples-dropped" in codes(result)


def read_for(source, seconds, at_least=0):
    end, samples = time.monotonic() + seconds, []
    while time.monotonic() < end + (60 if len(samples) < at_least else 0):
        samples += source.read()
    return [sample.value for sample in samples]


def test_half_a_line_is_not_joined_to_the_next(plug):
    meter, _ = plug(Simulated)
    source = Lines(str(meter.port))
    read_for(source, 0.1)
    meter.send(b"12.5\n6")
    first = read_for(source, 0, at_least=1) + read_for(source, 0.3) + read_for(source, 0.1)
    meter.send(b"18.0\n12.0\n")
    assert (first, read_for(source, 0.1, at_least=2)) == ([12.5], [None, 12.0])
    source.close()


@pytest.mark.parametrize(
    ("options", "line", "watts"),
    [
        ("", "41.5", [41.5]),
        ("?unit=mW", "618", [0.618]),
        ("", "Power: 618.00 mW", [0.618]),
        ("", "Power: ovf mW", [None]),
        ("", "Current: 123.00 mA", []),
        ("", "in 3 W out 2 W", [None]),
        (r"?pattern=P=(\d+\.\d+)&unit=kW", "V=230 P=1.5", [1500]),
        ("", "Power: 4.2e3 mW", [4.2]),
        ("", "Power: \N{MINUS SIGN}5 W", [None]),
        ("", "Sun: 800 W/m2", []),
        (r"?pattern=P=([\d.]+)", "P=618 mW", [0.618]),
        ("?field=1", "230,1;41,5;0,2", [41.5]),
        ("", "1 234.5 mW", [1.2345]),
        ("", "Power: 1,234.5 mW", [1.2345]),
        ("", "41,5 W", [41.5]),
        ("", "CH 1 234.5 mW", [None]),
        ("", "5000 234.5 mW", [0.2345]),
        ("", "12:00:01 234.5 mW", [0.2345]),
        ("", "1,234 W", [None]),
        ("?decimal=,", "1,234 W", [1.234]),
        ("?field=1", "12 7.5W 3", [7.5]),
        ("?field=1&fields=3", "12;7.5", [None]),
    ],
)
def test_lines(options, line, watts):
    assert Lines(f"port{options}").parse(line) == pytest.approx(watts)


def test_lines_of_two_channels_are_not_averaged():
    lines = ["CH1: 10 W", "CH2: 99 W"] * 2
    for options, watts in (("", [10, None, None, None]), ("?pattern=CH2: (.*)", [99, 99])):
        source = Lines(f"port{options}")
        assert [value for line in lines for value in source.parse(line)] == watts


def test_a_pyserial_url_is_a_port():
    def serve():
        with server.accept()[0] as connection:
            while not done.wait(0.02) and connection.send(b"42 W\n"):
                pass

    done = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=serve)).start()
        try:
            result = window(f"serial:socket://127.0.0.1:{server.getsockname()[1]}?baud=9600", 0.2)
        finally:
            done.set()
            thread.join()
    assert result.watts == pytest.approx(42)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("wattsup", "needs a port"),
        ("scpi:/no/such/port", "cannot be opened.*list_ports"),
        ("serial:x?colour=red", "no option 'colour'; the options are baud"),
        ("serial:x?unit=V", "unit=V: the units are"),
        ("serial:x?pattern=(", "pattern="),
        ("pzem:x?address=300", "from 1 to 248"),
    ],
)
def test_a_wrong_source_is_named(source, message):
    with pytest.raises(SourceError, match=message):
        window(source, 0)


def test_a_port_with_the_wrong_device_shows_what_it_sent(plug, monkeypatch):
    monkeypatch.setattr(port, "_PATIENCE_SECONDS", 0.2)
    meter, _ = plug(Arduino)

    def message():
        with pytest.raises(SourceError, match="baud=115200") as error:
            window(f"serial:{meter.port}?pattern=P=(.*)&interval=0.1", 0)
        return str(error.value)

    assert eventually(lambda: re.search("it last sent '.*(Power|Volt)", message()))


@pytest.mark.skipif(not CAPTURE.exists(), reason="needs the real capture")
def test_a_real_watts_up_capture(plug):
    meter, _ = plug(Simulated)
    source, data, watts = WattsUpSource(str(meter.port)), CAPTURE.read_bytes(), []
    source.read()
    for start in range(0, len(data), 2000):
        meter.send(data[start : start + 2000])
        watts += read_for(source, 0.001)
    watts += read_for(source, 0.1, at_least=1792 - len(watts))
    source.close()
    assert (len(watts), round(sum(watts) / len(watts), 3)) == (1792, 42.168)


def test_the_gate_reads_a_meter_that_one_process_owns(plug, project):
    meter, source = plug(Scpi)
    project.tests("import time\ndef test_it(energy): energy(time.sleep, 0.01)")
    project.run(f"--energy-source={source}", "--energy-save=base.json").assert_outcomes(passed=1)
    meter.draw(200.0)
    result = project.run(f"--energy-source={source}", "--energy-baseline=base.json")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["Energy grew*", "*measured*", "*from 2 processes*"])
