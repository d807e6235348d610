import asyncio
import io
import itertools
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest
from simulators import codes

from pytest_energy import EnergyError, benchmark, compare, stats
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


def items_of(value):
    async def gather():
        return [item async for item in value]

    return asyncio.run(gather()) if hasattr(value, "__anext__") else list(value)


class Lazy:
    def __init__(self, make):
        self.make, self.numbers = make, iter(range(3))

    def __iter__(self):
        return self

    def __next__(self):
        return self.make(next(self.numbers))


def generator(make):
    yield from map(make, range(3))


async def stream(make):
    for number in range(3):
        await asyncio.sleep(0)
        yield make(number)


async def gives_a_generator(make):
    return generator(make)


LAZY = [generator, stream, gives_a_generator, Lazy, lambda make: map(make, range(3))]


@pytest.mark.parametrize("item", [int, lambda number: [number]], ids=["kept", "made again"])
@pytest.mark.parametrize("lazy", LAZY)
def test_what_is_lazy_is_run_to_its_end(meter, work, lazy, item):
    def function():
        work(1)
        return lazy(lambda number: work(2) or item(number))

    result = compare({"lazy": function}, sources=meter, min_time=0.1)["lazy"]
    assert (result.joules, result.first_call.joules) == pytest.approx((7, 7))
    assert result.seconds == pytest.approx(0.02)
    assert items_of(result.value) == [item(0), item(1), item(2)]


def test_a_pools_future_is_waited_for(meter, work):
    with ThreadPoolExecutor(1) as pool:
        result = benchmark(lambda: pool.submit(work, 3), sources=meter, min_time=0.05)
    assert (result.joules, result.first_call.joules) == pytest.approx((3, 3))
    assert result.value.done()


def test_dropped_items_are_neither_a_peak_nor_a_leak():
    size = 2_000_000
    result = benchmark(lambda: (b"x" * size for _ in range(40)), min_time=0, rounds=2)
    assert size <= result.peak_allocated < 1.01 * size and result.leaked_bytes == 0
    assert max(result.peak_memory, result.first_call.peak_memory) < 10 * size
    assert sum(map(len, result.value)) == 40 * size


def test_an_endless_iterator_is_refused(meter, work):
    async def ticks():
        while True:
            yield work(0, 0.3)

    for endless in (itertools.count, ticks, lambda: iter(lambda: [work(0, 0.3)], None)):
        with pytest.raises(EnergyError, match=r"has not ended.*islice"):
            benchmark(endless, sources=meter)


def test_calls_that_would_do_no_work_are_refused(meter, work):
    lines, calls = iter("abc"), itertools.count()
    with pytest.raises(EnergyError, match="used up its input"):
        benchmark(lambda: map(str.upper, lines), sources=meter)
    with pytest.raises(EnergyError, match="a later call returned something to iterate"):
        benchmark(lambda: work(1) or (iter([]) if next(calls) else []), sources=meter)


def test_an_iterator_with_other_uses_is_left_as_it_is():
    file = benchmark(lambda: io.StringIO("text"), min_time=0)
    assert file.value.read() == "text" and "generator" not in codes(file)
    database = sqlite3.connect(":memory:")
    cursor = benchmark(lambda: database.execute("select 7"), min_time=0)
    assert cursor.value.fetchone() == (7,) and "generator" in codes(cursor)
    database.close()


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
