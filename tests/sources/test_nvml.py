import sys

import pytest
from simulators import Card, RecordedCard, codes, read_table

from pytest_energy import SourceError, benchmark, compare, measure

PHASES = read_table("h200-phases.csv")


@pytest.mark.parametrize("phase", [0.0, 0.031, 0.062, 0.093])
@pytest.mark.parametrize("counter", [True, False])
def test_benchmark_of_a_short_call(gpu_sensors, clock, phase, counter):
    meter = gpu_sensors(card := Card(clock, counter=counter))
    clock.sleep(phase)
    start = clock.now()
    result = benchmark(lambda: card.run(0.005, 300) or card.draw(300), sources=meter, memory=False)
    assert result.joules == pytest.approx(1.5, rel=0.005)
    assert not codes(result)
    assert clock.now() - start < 2


def test_following_the_counter_does_not_poll_all_the_time(gpu_sensors, clock):
    meter = gpu_sensors(card := Card(clock))
    benchmark(lambda: card.run(0.005, 300), sources=meter, min_time=5)
    assert card.counter_reads * 0.003 < 0.2 * 5


def test_setup_is_taken_out_of_a_coarse_figure(gpu_sensors, clock):
    meter = gpu_sensors(card := Card(clock))
    result = benchmark(
        lambda: card.run(0.002, 600), setup=lambda: card.run(0.003, 200), sources=meter
    )
    assert result.joules == pytest.approx(1.2, rel=0.02)


def test_compare_gives_each_candidate_its_own_steps(gpu_sensors, clock):
    meter = gpu_sensors(card := Card(clock))
    table = compare(
        {"a": lambda: card.run(0.004, 200), "b": lambda: card.run(0.004, 600)}, sources=meter
    )
    assert table.ratio("b").value == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("start", [4.1 + 1.07 * i for i in range(13)])
def test_benchmark_on_the_recording(gpu_sensors, clock, start):
    clock.time = start
    begin, end, calls = PHASES[0]
    meter = gpu_sensors(RecordedCard(clock))
    result = benchmark(lambda: clock.sleep(100 * (end - begin) / calls), sources=meter)
    assert result.joules / 100 == pytest.approx(RecordedCard.JOULES_A_CALL, rel=0.02)
    assert clock.now() - start < 2


@pytest.mark.parametrize(("begin", "end", "calls"), PHASES[9:17])
def test_a_settled_burst_on_the_recording(gpu_sensors, clock, begin, end, calls):
    clock.time = begin - 0.47
    with measure(sources=gpu_sensors(RecordedCard(clock)), settle=True) as result:
        # The recording cannot wait for us, so the window also holds the idle time until the burst.
        waited = begin - clock.now()
        assert 0 < waited < 0.2
        clock.sleep(end - clock.now())
    # The card's own counter puts one of these bursts 15.1% above the long run's rate.
    assert result.joules - 126 * waited == pytest.approx(calls * 0.01898, rel=0.152)
    assert set(codes(result)) <= {"lower-bound"}  # of memory, on some systems


def test_a_settled_burst(gpu_sensors, clock):
    with measure(sources=gpu_sensors(card := Card(clock)), settle=True, idle=True) as result:
        card.run(0.03, 500)
    assert result.joules == pytest.approx(15, abs=result.uncertainty)
    assert result.joules == pytest.approx(15, rel=0.02)
    assert result.net_joules == pytest.approx(12, rel=0.05)


def test_a_short_window_warns_and_stays_in_proportion(gpu_sensors, clock):
    meter = gpu_sensors(Card(clock))
    for seconds in (0.03, 0.06):
        with measure(sources=meter) as result:
            clock.sleep(seconds)
        assert result.joules == pytest.approx(100 * seconds)
        assert "settle=True" in str(result)


@pytest.mark.parametrize("counter", [True, False])
def test_a_long_window(gpu_sensors, clock, counter):
    with measure(sources=gpu_sensors(Card(clock, counter=counter))) as result:
        clock.sleep(2)
    assert result.joules == pytest.approx(200, abs=10 if counter else 0.01)
    assert set(codes(result)) <= {"lower-bound"}  # of memory, on some systems


def test_a_lost_gpu_is_unknown(gpu_sensors, clock):
    meter = gpu_sensors(card := Card(clock), sources=["estimate", "nvml"])
    with measure(sources=meter) as result:
        card.lost = True
        clock.sleep(2)
    assert (result.joules, result.provenance) == (None, "mixed")
    assert "GPU is lost" in str(result)
    assert benchmark(lambda: clock.sleep(0.01), sources=meter).joules is None


@pytest.mark.parametrize(
    ("visible", "expected"),
    [
        (None, ["gpu:0", "gpu:1", "gpu:2"]),
        ("2,0", ["gpu:2", "gpu:0"]),
        ("GPU-1abc", ["gpu:1"]),
        ("0,7,1", ["gpu:0"]),
        ("1,-1,2", ["gpu:1"]),
    ],
)
def test_the_gpus_that_cuda_sees(gpu_sensors, clock, monkeypatch, visible, expected):
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpu_sensors(*(Card(clock) for _ in range(3))).counted == expected


def test_cuda_counts_by_bus(gpu_sensors, clock, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    first, second = Card(clock), Card(clock)
    first.bus, second.bus = "0:9", "0:3"
    assert gpu_sensors(first, second).counted == ["gpu:1"]


@pytest.mark.parametrize(
    ("visible", "source", "message"),
    [
        ("", "nvml", "no GPU visible"),
        ("MIG-1234", "nvml", "MIG slice"),
        ("0", "nvml", "CUDA_DEVICE_ORDER"),
        ("0", "nvml:5", "numbered 0 to 1"),
    ],
)
def test_unclear_gpus_are_refused(gpu_sensors, clock, monkeypatch, visible, source, message):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with pytest.raises(SourceError, match=message):
        gpu_sensors(Card(clock), Card(clock, model="Other"), sources=source)


def test_gpu_memory_from_nvml(gpu_sensors, clock, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    card = Card(clock)
    card.used_bytes = 10**9
    with measure(sources=gpu_sensors(card)) as result:
        card.used_bytes += 5 * 10**8
    assert result.peak_gpu_memory == 5 * 10**8
