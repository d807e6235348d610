import asyncio
import contextlib
import copy
import dataclasses
import json
import multiprocessing
import pickle
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from simulators import burn, codes, not_on_windows

from pytest_energy import Domain, EnergyError, Measurement, Sample, SourceError, measure
from pytest_energy.sources.pool import SourcePool
from pytest_energy.sources.processor import identify
from pytest_energy.sources.shared_state import this_process

ESTIMATE = ["estimate:10"]


def test_the_estimate_is_cpu_time_times_watts():
    with measure("work", sources=ESTIMATE) as result:
        burn(0.05)
        time.sleep(0.1)
    assert isinstance(result, Measurement)
    assert result.cpu_seconds == pytest.approx(0.05, abs=0.02 + result.uncertainty / 5)
    assert result.joules == pytest.approx(10 * result.cpu_seconds)
    assert result.seconds >= 0.12  # a coarse CPU clock may end the burn early
    assert str(result).startswith("work: ") and "(estimated)" in str(result)
    assert json.loads(json.dumps(result.to_dict()))["domains"]["cpu"]["source"] == "estimate"
    assert pickle.loads(pickle.dumps(result)) == result


@not_on_windows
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


@not_on_windows
def test_ended_children_count():
    import resource

    code = "import time\nwhile time.process_time() < 0.3: pass"
    before, own = resource.getrusage(resource.RUSAGE_CHILDREN), time.process_time()
    with measure(sources=ESTIMATE) as result:
        subprocess.run([sys.executable, "-c", code], check=True)
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert result.cpu_seconds > 0.29
    assert result.cpu_seconds < sum(reaped[:2]) - sum(before[:2]) + time.process_time() - own


def test_the_instruments_threads_are_not_the_users():
    done = threading.Event()
    with measure(sources=ESTIMATE) as result:
        stop = this_process().clock.spawn(lambda: burn(0.1) or done.set())
        done.wait()
        stop()
    assert result.cpu_seconds < 0.03


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
def test_the_instruments_threads_take_no_signal_and_step_aside_for_a_fork():
    code = """
import os, signal, threading
threads = []
os.register_at_fork(before=lambda: threads.append(len(os.listdir("/proc/self/task"))))
from pytest_energy import measure
from pytest_energy.sources.shared_state import this_process

def fork():
    os.waitpid(os.fork() or os._exit(0), 0)

with measure(sources="estimate"): pass
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.kill(os.getpid(), signal.SIGTERM)
assert signal.sigwait([signal.SIGTERM]) == signal.SIGTERM
fork()
assert len(os.listdir("/proc/self/task")) == 1
with measure(sources="estimate"):
    this_process().clock.spawn(lambda: stepped.set() or 0.01, 0.01)
    fork()
    assert (stepped := threading.Event()).wait(60)
assert threads == [1, 1]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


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


def test_an_empty_window_does_not_sleep(gpu_sensors, clock, powercap):
    meter = gpu_sensors(sources=powercap.zone("intel-rapl:0", "package-0").source)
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


def test_a_measurement_is_a_plain_record():
    with measure("work", sources=ESTIMATE) as result:
        pass
    assert type(result) is Measurement and dataclasses.is_dataclass(result)
    assert dataclasses.replace(result, name="other").name == "other"
    assert dataclasses.replace(result) == copy.deepcopy(result) == result
    assert dataclasses.asdict(result)["domains"]["cpu"]["source"] == "estimate"
    with pytest.raises(TypeError, match="'Measurement' and 'Measurement'"):
        result + result
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.joules = 0
    for wrong in (["wall"], ["wall", "watts", *range(19)]):
        with pytest.raises(TypeError):
            Domain(*wrong)


@pytest.mark.parametrize("through_a_stack", [False, True])
def test_tasks_that_share_one_object_get_their_own_windows(powercap, through_a_stack):
    shared = measure(sources=[powercap.zone("intel-rapl:0", "package-0").source])

    async def task(pauses):
        async with contextlib.AsyncExitStack() if through_a_stack else shared as entered:
            result = await entered.enter_async_context(shared) if through_a_stack else entered
            for _ in range(pauses):
                await asyncio.sleep(0)
            powercap.add(pauses)
        return result.joules

    async def both():
        return await asyncio.gather(task(1), task(4))

    assert asyncio.run(both()) == pytest.approx([1, 5])


class Plug:
    """A user's source, whose next read can be made to fail."""

    name, joules, failures, is_open = "plug", 0.0, 0, False

    def __init__(self, unit):
        self.unit = unit

    def open(self):
        self.is_open = True
        return [Domain("wall", self.unit, 0.001, wrap_joules=4000)]

    def read(self):
        if self.failures:
            self.failures -= 1
            raise KeyError("a bug in the source")
        return [Sample("wall", self.joules % 4000 if self.unit == "joules" else 100)]

    def close(self):
        self.is_open = False


@pytest.mark.parametrize(("failures", "joules"), [(1, 12_000), (20, None)])
def test_the_background_reader_goes_on_after_an_error(clock, failures, joules):
    sensors = SourcePool(clock).sensors(plug := Plug("joules"))
    with measure(sources=sensors, memory=False) as result:
        plug.failures = failures
        for _ in range(12):
            plug.joules += 1000
            clock.sleep(1)
    assert result.joules == joules


def test_background_work_goes_on_after_an_error():
    steps = iter([lambda: 1 / 0, (done := threading.Event()).set])
    stop = this_process().clock.spawn(lambda: next(steps)())
    assert done.wait(60)
    stop()


def test_a_new_source_for_each_window_leaves_no_poller(clock):
    pool, plugs = SourcePool(clock), [Plug("watts") for _ in range(30)]
    for plug in [*plugs, plugs[-1]]:
        with measure(sources=pool.sensors(plug), memory=False) as result:
            clock.sleep(0.1)
        assert result.joules == pytest.approx(10)
    clock.sleep(1)
    assert not clock.has_tasks()
    assert sum(plug.is_open for plug in plugs) < 10


@pytest.mark.parametrize("works", [True, False])
def test_jaxs_queue_is_waited_for_or_a_warning_says_that_it_was_not(monkeypatch, powercap, works):
    queue = []

    def drain(array):
        assert works
        while queue:
            powercap.add(queue.pop())

    jax = SimpleNamespace(
        local_devices=lambda: ["cpu"], device_put=lambda x, device: x, block_until_ready=drain
    )
    bridge = SimpleNamespace(backends_are_initialized=lambda: True)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(sys.modules, "jax._src.xla_bridge", bridge)
    with measure(sources=powercap.zone("intel-rapl:0", "package-0").source) as result:
        powercap.add(1)  # a counter that stands still would be unknown, on a slow machine
        queue.append(132)
    assert (result.joules, "not-awaited" in codes(result)) == (1 + 132 * works, not works)
