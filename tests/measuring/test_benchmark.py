import asyncio
import itertools
import random

import pytest
from simulators import codes

from pytest_energy import benchmark, compare, stats
from pytest_energy.sources.pool import SourcePool


@pytest.fixture
def meter(powercap, clock):
    return SourcePool(clock).sensors(powercap.zone("intel-rapl:0", "package-0").source)


@pytest.fixture
def work(powercap, clock):
    def work(joules, seconds=0.005):
        powercap.add(joules)
        clock.sleep(seconds)

    return work


def test_figures_are_per_call_and_leave_out_the_cold_call(meter, work):
    calls = itertools.count()

    def function():
        work(2 if (call := next(calls)) else 500)
        return call

    result = benchmark(function, sources=meter, name="f", min_time=1)
    assert (result.joules, result.seconds) == pytest.approx((2, 0.005))
    assert result.calls * result.seconds == pytest.approx(1, rel=0.05)
    assert result.value == next(calls) - 1


def test_setup_gives_fresh_input_and_is_not_counted(meter, work):
    def setup():
        work(100)
        return [1, 2]

    result = benchmark(lambda items: work(1) or items.pop(), setup=setup, sources=meter, rounds=7)
    assert (result.joules, result.seconds) == pytest.approx((1, 0.005))
    assert (result.value, result.rounds) == (2, 7)


def test_the_interval_covers_the_truth(meter, work):
    noise = random.Random(1)
    runs = [
        benchmark(lambda: work(noise.uniform(0.5, 1.5)), sources=meter, min_time=0.2, memory=False)
        for _ in range(40)
    ]
    assert sum(abs(run.joules - 1) <= run.uncertainty for run in runs) >= 35
    assert stats.median([run.uncertainty for run in runs]) < 0.15


def test_compare_cancels_a_drift(meter, work, clock):
    def drifting(joules):
        return lambda: work(joules * clock.now() ** 3 / 1000)

    table = compare({"a": drifting(1), "b": drifting(1.1)}, sources=meter)
    ratio = table.ratio("b")
    assert 1.09 < ratio.low <= ratio.value <= ratio.high < 1.11
    assert list(table) == ["a", "b"]
    assert "1.1×" in str(table)


def test_an_async_function_is_awaited():
    async def inside_a_loop():
        return await benchmark(lambda: asyncio.sleep(0.01, "done"), min_time=0, rounds=2)

    outside = benchmark(lambda: asyncio.sleep(0.01, "done"), min_time=0, rounds=2)
    for result in (outside, asyncio.run(inside_a_loop())):
        assert result.seconds >= 0.0099
        assert result.value == "done"


def test_a_generator_is_flagged():
    assert "generator" in codes(benchmark(lambda: (x for x in ()), min_time=0))


@pytest.mark.parametrize("options", [{"rounds": 0}, {"rounds": 1.5}, {"min_time": -1}])
def test_bad_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        benchmark(int, **options)


def test_a_result_instead_of_a_function():
    with pytest.raises(TypeError, match="pass the function itself"):
        benchmark(42)


@pytest.mark.parametrize(
    ("freedom", "tail", "expected"),
    [(1, 0.025, 12.706), (2, 0.025, 4.303), (5, 0.005, 4.032), (30, 0.025, 2.042)],
)
def test_students_t_matches_the_tables(freedom, tail, expected):
    assert stats.student_t(freedom, tail) == pytest.approx(expected, abs=1e-3)
