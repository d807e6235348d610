import asyncio
import json
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time

import pytest
from simulators import burn

from pytest_energy import Domain, EnergyError, Measurement, Sample, SourceError, measure
from pytest_energy.clock import Clock
from pytest_energy.sources.processor import identify

ESTIMATE = ["estimate:10"]


def test_the_estimate_is_cpu_time_times_watts():
    with measure("work", sources=ESTIMATE) as result:
        burn(0.05)
        time.sleep(0.1)
    assert isinstance(result, Measurement)
    assert result.cpu_seconds == pytest.approx(0.05, abs=0.02)
    assert result.joules == pytest.approx(10 * result.cpu_seconds)
    assert result.seconds >= 0.15
    assert str(result).startswith("work: 5") and "mJ (estimated)" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["domains"]["cpu"]["source"] == "estimate"
    assert pickle.loads(pickle.dumps(result)) == result


def test_living_pool_workers_count_once():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(burn, [0.1])
        with measure(sources=ESTIMATE) as living:
            pool.apply(burn, [0.2])
        with measure(sources=ESTIMATE) as ending:
            pool.close()
            pool.join()
    assert living.cpu_seconds == pytest.approx(0.2, abs=0.05)
    assert ending.cpu_seconds < 0.2


def test_ended_children_count():
    code = "import time\nwhile time.process_time() < 0.3: pass"
    with measure(sources=ESTIMATE) as result:
        subprocess.run([sys.executable, "-c", code], check=True)
    assert 0.29 < result.cpu_seconds < 0.5


def test_the_instruments_threads_are_not_the_users():
    done = threading.Event()
    with measure(sources=ESTIMATE) as result:
        stop = Clock().spawn(lambda: burn(0.1) or done.set())
        done.wait()
        stop()
    assert result.cpu_seconds < 0.03


def test_nested_and_overlapping_windows(powercap):
    sources = [powercap.zone("intel-rapl:0", "package-0").source]
    shared, results = measure(sources=sources), []
    opened, finish = threading.Event(), threading.Event()

    def other_thread():
        with shared as result:
            opened.set()
            finish.wait()
        results.append(result)

    with shared as outer:
        powercap.add(1)
        with measure(sources=sources) as inner:
            powercap.add(2)
        (thread := threading.Thread(target=other_thread)).start()
        opened.wait()
        powercap.add(4)
    powercap.add(8)
    finish.set()
    thread.join()
    assert (inner.joules, outer.joules, results[0].joules) == pytest.approx((2, 7, 12))


def test_decorated_functions_of_every_kind():
    seen = []
    decorate = measure(sources=ESTIMATE, on_result=seen.append)

    @decorate
    def plain(x):
        time.sleep(0.02)
        return x

    @decorate
    async def coroutine(x):
        return await asyncio.sleep(0.02, x)

    @decorate
    def generator(x):
        yield x
        time.sleep(0.02)

    assert plain.measurement is None
    assert (plain(1), asyncio.run(coroutine(2)), list(generator(3))) == (1, 2, [3])
    assert seen == [plain.measurement, coroutine.measurement, generator.measurement]
    assert all(result.seconds > 0.019 for result in seen)
    assert plain.measurement.name.endswith("plain")


def test_an_exception_passes_through_and_leaves_a_result():
    with pytest.raises(KeyError), measure(sources=ESTIMATE) as result:
        with pytest.raises(EnergyError, match="still open"):
            _ = result.joules
        raise KeyError
    assert result.joules >= 0


def test_an_empty_window_does_not_sleep(gpu_meter, clock, powercap):
    meter = gpu_meter(sources=powercap.zone("intel-rapl:0", "package-0").source)
    start = clock.now()
    with measure(sources=meter):
        pass
    assert clock.now() == start


def test_a_users_own_source():
    class Plug:
        name, joules, opened = "plug", 0.0, 0

        def open(self):
            self.opened += 1
            return [Domain("wall", "joules", 0.001, wrap_joules=100)]

        def read(self):
            return [Sample("wall", self.joules % 100)]

        def close(self):
            pass

    plug = Plug()
    for _ in range(2):
        with measure(sources=[plug, "estimate"]) as result:
            plug.joules += 70
        assert (result.joules, result.provenance) == (70, "measured")
    assert plug.opened == 1


def test_a_scheme_from_an_entry_point(tmp_path, monkeypatch, powercap):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text(
        "[pytest_energy.sources]\nmine = pytest_energy.sources.rapl:Rapl\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    powercap.zone("intel-rapl:0", "package-0")
    with measure(sources=[f"mine:{powercap.root}"]) as result:
        powercap.add(3)
    assert result.joules == pytest.approx(3)


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["rpal"], "the sources are auto, rapl"),
        (["estimate:lots"], "watts above zero"),
        (["estimate:-1"], "watts above zero"),
        (["rapl:/no/such/folder"], "no zones in /no/such/folder"),
        (["estimate:1", "estimate:2"], "two sources report cpu"),
        ([3], "not a source"),
    ],
)
def test_a_named_source_that_fails_is_an_error(sources, message):
    with pytest.raises(SourceError, match=message), measure(sources=sources):
        pass


@pytest.mark.parametrize(
    ("vendor", "name", "family", "model", "stepping", "watts"),
    [
        ("AuthenticAMD", "AMD EPYC", 25, 1, 1, 1.96),
        ("AuthenticAMD", "AMD EPYC 9654", 25, 17, 1, 2.28),
        ("AuthenticAMD", "AMD Ryzen 7 5800X", 25, 33, 0, 3.5),
        ("GenuineIntel", "Intel(R) Xeon(R) CPU @ 2.00GHz", 6, 85, 4, 4.10),
        ("GenuineIntel", "Intel(R) Xeon(R) CPU @ 2.80GHz", 6, 85, 7, 4.06),
    ],
)
def test_watts_follow_the_processor(vendor, name, family, model, stepping, watts):
    processor = identify(
        f"vendor_id\t: {vendor}\ncpu family\t: {family}\nmodel\t\t: {model}\n"
        f"model name\t: {name}\nstepping\t: {stepping}\n"
    )
    assert processor.busy_watts == watts
    assert "GHz" not in processor.model
