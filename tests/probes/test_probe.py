"""The `energy` fixture on a probe of its own, in virtual time."""

import asyncio

import pytest
from simulators import codes

from pytest_energy import Benchmark, EnergyError
from pytest_energy.instruments.protocol import Setting
from pytest_energy.measuring.schedules import Plan, standard
from pytest_energy.probes.fixture import EnergyFixture
from pytest_energy.probes.marker import Marker
from pytest_energy.probes.probe import Probe
from pytest_energy.sources.pool import SourcePool


@pytest.fixture
def new_probe(powercap, clock):
    sensors = SourcePool(clock).sensors(powercap.zone("intel-rapl:0", "package-0").source)

    def new_probe(known=None, schedule=standard, **setting):
        plan = Plan(min_time=0.05)
        return Probe(Setting(sensors, **setting), plan, Marker(), schedule, False, known or {})

    return new_probe


@pytest.fixture
def work(powercap, clock):
    def work(joules):
        powercap.add(joules)
        clock.sleep(0.005)

    return work


def test_a_test_is_written_alike_with_and_without_measuring(new_probe, work):
    async def stream():
        yield work(2) or "item"

    def numbers(source):
        yield source[0]
        return work(2) or "end"

    async def in_a_loop(energy, other):
        assert [item async for item in energy(stream)] == ["item"]
        assert await anext((await other.benchmark(stream)).value) == "item"

    probes = [new_probe() for _ in range(3)]
    for first, second, third in ([None] * 3, probes):
        asyncio.run(in_a_loop(EnergyFixture(first), EnergyFixture(second)))
        generator = EnergyFixture(third)(numbers, [1])
        assert next(generator) == 1
        with pytest.raises(StopIteration, match="end"):
            generator.send("ignored")
    assert [probe.results()[0].joules for probe in probes] == pytest.approx([2] * 3)


def test_input_that_can_be_read_only_once(new_probe, work):
    probe, lines = new_probe(), iter("ab")
    assert list(EnergyFixture(probe)(map, lambda line: work(1) or line, lines)) == ["a", "b"]
    (result,) = probe.results()
    assert result.joules == pytest.approx(2) and "called-once" in codes(result)
    with pytest.raises(EnergyError, match="used up its input"):
        EnergyFixture(new_probe())(map, list, iter("ab"))


def test_known_figures_need_only_the_first_call(new_probe, work):
    measured = EnergyFixture(new_probe()).benchmark(lambda: work(1), name="a")
    probe, calls = new_probe({"a": measured.figures()}), []
    result = EnergyFixture(probe).benchmark(lambda: calls.append(work(5)) or 7, name="a")
    assert isinstance(result, Benchmark) and len(calls) == 1
    assert (result.value, result.calls, result.joules) == (7, measured.calls, measured.joules)
    assert probe.results() == [measured.figures()]
    assert probe.first_calls["a"]["joules"] == pytest.approx(5)

    probe = new_probe({"a": measured.figures()}, first_call=False)
    EnergyFixture(probe).benchmark(int, name="a")
    assert probe.first_calls == {}


def test_a_single_call_is_also_a_first_call_so_that_like_is_compared_with_like(new_probe, work):
    once = [7]
    result = EnergyFixture(new_probe()).benchmark(lambda: work(3) or once.pop())
    assert "called-once" in codes(result) and result.first_call.joules == pytest.approx(3)
    assert result.unseen["leaked_bytes"] is result.unseen["peak_allocated"] is None


def test_a_call_that_raises_in_the_search_for_leaks_leaves_them_unknown(new_probe, work):
    def schedule(drivers, plan):
        for driver, turn in standard(drivers, plan):
            if turn.kind == "own passes":
                errors.append(MemoryError())
            yield driver, turn

    def function():
        work(1)
        if errors:
            raise errors.pop()

    errors = []
    result = EnergyFixture(new_probe(schedule=schedule)).benchmark(function)
    assert result.joules == pytest.approx(1) and result.unseen["leaked_bytes"] is None


def test_an_error_of_ours_is_not_taken_for_the_functions(new_probe, work):
    def broken(drivers, plan):
        yield 1 / 0

    with pytest.raises(EnergyError, match=r"internal error.*ZeroDivisionError"):
        EnergyFixture(new_probe(schedule=broken))(work, 1)
