"""`pytest-energy doctor --check`, on a simulated machine in virtual time."""

import contextlib
import json
import re
from types import SimpleNamespace

import pytest
from devices import PlugServer, put
from simulators import Card, RecordedCard, Replayed, VirtualClock, nvml_driver

from pytest_energy import Domain, Sample, SourceError, measure
from pytest_energy.cli import main
from pytest_energy.sources import loads, plug, registry
from pytest_energy.sources.check import recording, run
from pytest_energy.sources.pool import SourcePool
from pytest_energy.sources.shared_state import this_process


@pytest.fixture
def machine(clock, monkeypatch, capsys):
    """Its `load` is what the check runs just now, and `gpus` the kind that its torch can use."""
    state = SimpleNamespace(load="rest", gpus="", cards=[], other_cpus=0)

    @contextlib.contextmanager
    def busy(load):
        clock.sleep(0.1)
        state.load = load or "rest"
        for card in state.cards if load == "cuda" else ():
            card.draw(600)
        yield load
        state.load = "rest"

    def doctor(*arguments):
        status = main(["doctor", *map(str, arguments)])
        return status, re.sub(r"\s+", " ", "".join(capsys.readouterr()))

    def check(source, *arguments):
        if not isinstance(source, str):
            factory, source = source, "mine:token=hunter2"
            monkeypatch.setattr(registry, "_factory", lambda scheme: lambda target: factory)
        return doctor("--check", "--source", source, *arguments)

    monkeypatch.setattr(run, "busy_cpus", lambda count: busy("cpu"))
    monkeypatch.setattr(run, "busy_gpus", lambda: busy(state.gpus))
    monkeypatch.setattr(run, "machine_cpu_seconds", lambda: state.other_cpus * clock.now())
    monkeypatch.setattr(this_process(), "clock", clock)
    state.doctor, state.check = doctor, check
    return state


class Sensor:
    """A source of one domain, whose value a function gives."""

    name = "mine"

    def __init__(self, value, name="wall", unit="watts", seconds=1.0, **details):
        self.value, self.domain = value, Domain(name, unit, seconds, **details)

    def open(self):
        return [self.domain]

    def read(self):
        return [Sample(self.domain.name, self.value())]

    def close(self):
        pass


@pytest.fixture
def counter(machine, clock):
    """A processor's counter that draws 5 W at rest, and `busy` watts under load."""

    def make(step=0.001, busy=50, **details):
        joules = [0.0]

        def tick():
            joules[0] += step * (busy if machine.load == "cpu" else 5)
            return step

        clock.spawn(tick)
        wrap = details.get("wrap_joules", 1e9)
        return Sensor(lambda: joules[0] % wrap, "cpu:0", "joules", 0.001, **details)

    return make


def test_a_counter_is_proven_across_its_wraps(machine, counter):
    status, output = machine.check(counter(wrap_joules=70), "--seconds", 3)
    assert status == 0
    assert re.search(r"cpu:0 5.0\d W (50|49).\d W 1.00 ms counter alone rose: proven", output)


@pytest.mark.parametrize(
    ("details", "others", "verdict", "cause"),
    [
        ({"busy": 5}, 0, "Failed", "it did not rise: it does not see this machine"),
        ({"busy": 5}, 3, "Not proven", "other programs kept 3.0 CPUs busy at rest"),
        ({"busy": 0}, 0, "Failed", "its counter stood still"),
        ({"busy": 1e9}, 0, "Failed", "more than the device can draw"),
        ({"step": 0.25}, 0, "Failed", "ms, and not every 1.00 ms"),
    ],
)
def test_a_counter_that_is_not_proven(machine, counter, details, others, verdict, cause):
    machine.other_cpus = others
    status, output = machine.check(counter(**details), "--seconds", 2)
    assert (status, f"{verdict}: cpu:0." in output, cause in output) == (1, True, True)


def test_a_dead_zone_fails_only_if_it_is_in_the_total(machine, powercap, clock):
    powercap.zone("intel-rapl:0", "package-0").zone("intel-rapl:0:0", "uncore")
    clock.spawn(lambda: powercap.add(0.003 * (50 if machine.load == "cpu" else 5)) or 0.0025)
    status, output = machine.check(powercap.source, "--seconds", 0.5)
    assert (status, "uncore:0 (not in the total): its counter did not move" in output) == (0, True)
    assert "Proven: cpu:0. Not proven: uncore:0." in output
    powercap.zone("intel-rapl:0:1", "dram")
    assert machine.check(powercap.source, "--seconds", 0.5)[0] == 1


def test_the_recording_of_an_h200(machine, clock):
    clock.time, machine.gpus = 0.3, "cuda"  # its load begins at 4 s
    with nvml_driver([RecordedCard(clock)]):
        status, output = machine.check("nvml", "--seconds", 1.8)
    assert status == 0
    assert re.search(r"gpu:0 12\d W 6\d\d W (99|100|101)\S* ms (0.9|1.0)\d rose: proven", output)


def test_a_counter_that_disagrees_with_its_power(machine, clock):
    machine.gpus, machine.cards = "cuda", [Card(clock)]
    machine.cards[0].counter_share = 0.57
    with nvml_driver(machine.cards):
        status, output = machine.check("nvml")
    assert (status, "0.57 rose: failed" in output, "shows 57% of" in output) == (1, True, True)


@pytest.mark.parametrize("gpus", ["", "xpu"])
def test_a_gpu_that_no_load_reaches_is_not_blamed(machine, clock, gpus):
    machine.gpus = gpus
    card = Card(clock)
    clock.spawn(lambda: card.draw(300), 9)  # another program's doing
    with nvml_driver([card]):
        status, output = machine.check("nvml")
    assert (status, "Not proven: gpu:0." in output, "a build of torch" in output) == (1, True, True)


@pytest.mark.parametrize(("watts", "verdict"), [(200, "Proven"), (21, "Failed")])
def test_an_amd_card_is_loaded_through_rocm(machine, clock, tmp_path, watts, verdict):
    machine.gpus, card = "rocm", put(tmp_path / "hwmon1", name="amdgpu", power1_input=21_000_000)
    clock.spawn(
        lambda: put(card, power1_input=10**6 * (watts if machine.load == "rocm" else 21)) and 0.1
    )
    assert f"{verdict}: gpu:hwmon0." in machine.check(f"hwmon:{tmp_path}", "--seconds", 1)[1]


def test_a_meter_that_reads_a_constant(machine):
    status, output = machine.check(Sensor(lambda: 36.0))
    assert (status, "its power never changed" in output) == (1, True)


def test_the_advice_for_a_slow_meter_works(machine, clock):
    watts = [20.0]
    clock.spawn(lambda: watts.append(80.0 if machine.load == "cpu" else 20.0) or 30.0)
    slow = Sensor(lambda: watts[-1], seconds=30)
    status, output = machine.check(slow)
    assert (status, "Not proven: wall." in output) == (1, True)
    assert machine.check(slow, *re.findall(r"give (--seconds) (\d+)", output)[0])[0] == 0


def test_a_machine_without_a_sensor(machine, clock, monkeypatch, tmp_path):
    monkeypatch.setattr("pytest_energy.sources.rapl.POWERCAP", str(tmp_path))
    schemes = {
        "rapl": registry.Scheme("rapl:Rapl", ("cpu",)),
        "estimate": registry.SCHEMES["estimate"],
    }
    monkeypatch.setattr("pytest_energy.cli.doctor.SCHEMES", schemes)
    began = clock.now()
    status, output = machine.doctor("--check")
    assert (status, clock.now()) == (1, began)
    assert "rapl: not on this machine" in output
    assert "Nothing was proven" in output
    assert "has no sensor to check" in machine.check("estimate")[1]


def test_a_saved_check_replays(machine, counter, tmp_path):
    path = tmp_path / "check.json"
    _, output = machine.check(counter(wrap_joules=70), "--seconds", 3, "-o", path)
    status, replayed = machine.doctor("--replay", path)
    assert status == 0
    assert replayed.removeprefix("other:") in output
    saved = recording.load(path)
    clock = VirtualClock(saved.phases[1].start + 0.5)
    sensors = SourcePool(clock).sensors(Replayed(saved.tracks[0], clock))
    with measure(sources=sensors, memory=False) as result:
        clock.sleep(2)
    assert result.joules == pytest.approx(100, rel=0.02)


def test_the_file_holds_no_secret(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(plug, "_TIMEOUT_SECONDS", 60)
    path, server = tmp_path / "check.json", PlugServer("gen2", password="hunter2")
    login = server.source.replace("://", "://admin:hunter2@")
    sources = [f"{server.source}?password=hunter22", f"x{login}", f"{login}?pass=hunter2"]
    try:
        options = [f"--source={source}" for source in sources]
        _, output = machine.check(login, *options, "--seconds", 1, "-o", path)
    finally:
        server.unplug()
    saved = recording.load(path)
    assert (len(saved.tracks), len(saved.refusals)) == (1, 3)
    assert "hunter2" not in output + path.read_text()

    def fail():
        raise SourceError("GET /?key=hunter2 failed")

    status, output = machine.check(Sensor(fail), "-o", path)
    assert (status, "reads gave no valid value; GET" in output) == (1, True)
    assert "hunter2" not in path.read_text()


@pytest.mark.parametrize("content", ["{}", "notes", json.dumps({"format": "pytest-energy x 1"})])
def test_another_file_is_neither_replaced_nor_replayed(machine, clock, tmp_path, content):
    (path := tmp_path / "mine.json").write_text(content)
    began = clock.now()
    status, output = machine.check(Sensor(lambda: 1.0), "-o", path)
    assert (status, path.read_text(), clock.now()) == (2, content, began)
    assert "is no sensor check" in output
    status, output = machine.doctor("--replay", path)
    assert (status, "is not a file from" in output) == (2, True)


def test_options_of_the_check_need_it(machine, tmp_path):
    assert machine.doctor("-o", tmp_path / "check.json")[0] == 2


FAKE_TORCH = """
from types import SimpleNamespace
print("a driver's greeting")
cuda = SimpleNamespace(is_available=lambda: {0}, device_count=lambda: 2)
version = SimpleNamespace(hip={1})
class Matrix:
    __matmul__ = __getitem__ = item = lambda self, *other: self
def randn(*shape, device): return Matrix()
"""


@pytest.mark.parametrize(
    ("has_gpu", "hip", "kind"), [(True, None, "cuda"), (True, 6, "rocm"), (False, None, "")]
)
def test_the_load_on_gpus_tells_their_kind_and_ends(site, monkeypatch, has_gpu, hip, kind):
    (site / "torch.py").write_text(FAKE_TORCH.format(has_gpu, hip))
    monkeypatch.setattr(loads, "find_spec", bool)
    with loads.busy_gpus() as found:
        assert found == kind
