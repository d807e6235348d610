import gc
import logging
import multiprocessing
import os
import subprocess
import sys
import time
import tracemalloc
import warnings
from subprocess import check_output
from types import SimpleNamespace

import pytest
from simulators import codes, not_on_windows

from pytest_energy import benchmark, measure
from pytest_energy.instruments.memory import gauges, heap, recycled
from pytest_energy.sources.shared_state import this_process

MB = 10**6
linux = pytest.mark.skipif(sys.platform != "linux", reason="exact peaks need Linux")


@pytest.fixture(autouse=True)
def _no_free_heap_from_earlier_tests():
    if libc := heap.glibc():
        libc.malloc_trim(0)


def spike(megabytes, seconds=0):
    block = b"x" * (megabytes * MB)
    time.sleep(seconds)
    return len(block)


def about(megabytes):
    return pytest.approx(megabytes * MB, abs=3 * MB)


@linux
def test_nested_spikes_that_hold_the_gil():
    with measure() as outer:
        spike(80)
        with measure() as inner:
            spike(20)
    assert (outer.peak_memory, inner.peak_memory) == (about(80), about(20))


@linux
def test_a_recycled_block_counts():
    for _ in range(3):
        spike(8)
    with measure() as result:
        spike(8)
    assert result.peak_memory == about(8)


@pytest.mark.skipif(not heap.glibc(), reason="it shapes glibc's heap")
def test_a_hole_that_became_resident_between_two_windows_counts():
    heap.steady()
    kept = [b"x" * (size * MB) for size in (30, 5)]
    del kept[0]
    heap.glibc().malloc_trim(0)
    with measure():
        pass
    spike(20)
    with measure() as result:
        spike(20)
    assert result.peak_memory == about(20)


@linux
def test_a_benchmarks_peak_does_not_depend_on_holes_in_the_heap():
    def growing():
        for size in (6, 7, 8, 9):
            spike(size)

    benchmark(growing, min_time=0, rounds=1)
    kept = [b"x" * (size * MB) for size in (9, 1, 8, 1, 7, 1, 6, 1)]
    del kept[::2]
    assert benchmark(growing, min_time=0, rounds=1).peak_memory == about(9)


def exactly(result):
    assert "peak_memory" not in result.unseen
    return result.peak_memory


def blocks(size, megabytes):
    return [b"x" * size for _ in range(megabytes * MB // (size + 48))]


@linux
@pytest.mark.parametrize("size", [40 * MB, 100_000, 208])
def test_garbage_from_before_does_not_hide_growth(size):
    gc.collect()
    gc.disable()
    try:
        garbage = blocks(size, 41)
        garbage.append(garbage)
        del garbage
        with measure() as result:
            gc.collect()
            blocks(100_000, 30)
    finally:
        gc.enable()
    assert exactly(result) == about(30)


@linux
def test_a_windows_own_garbage_counts_once_and_what_it_drops_is_no_garbage():
    old = [b"x" * (40 * MB)]
    with measure() as result:
        garbage = [b"x" * (40 * MB)]
        garbage.append(garbage)
        del garbage, old[0]
        gc.collect()
        spike(60)
    assert exactly(result) == about(40)


@linux
def test_a_benchmarks_peak_is_not_hidden_by_the_garbage_of_its_last_call():
    def call():
        gc.collect(0)
        garbage = [b"x" * (10 * MB)]
        garbage.append(garbage)

    assert exactly(benchmark(call, min_time=0, rounds=1)) == about(10)


@linux
@pytest.mark.parametrize(("size", "kept_one_in"), [(208, 1000), (208, 4), (5000, 8)])
def test_freed_blocks_between_living_ones_count_when_they_are_used_again(size, kept_one_in):
    # In a process of its own: the holes that earlier tests left would move a window's peak.
    code = f"""
from pytest_energy import benchmark, measure
def blocks():
    return [b"x" * size for size in [{size}] * {12 * MB // (size + 48)}]
kept, results = [], []
for _ in range(2):
    with measure(sources="estimate") as result:
        kept.append(blocks()[::{kept_one_in}])
    results.append(result)
results.append(last := benchmark(lambda: len(blocks()), min_time=0, rounds=1, sources="estimate"))
assert not any(each.unseen for each in results)
print(*(each.peak_memory for each in [*results, last.first_call]))"""
    assert list(map(int, check_output([sys.executable, "-c", code]).split())) == [about(12)] * 4


@linux
def test_each_of_many_small_holes_counts_as_the_heap_changes():
    code = """
from pytest_energy import measure
for size in range(2000, 2004):
    with measure(sources="estimate") as m:
        kept = [b"x" * size for _ in range(36_000)][::3]
    print(m.peak_memory)"""
    assert (
        list(map(int, check_output([sys.executable, "-c", code]).split()))
        == [pytest.approx(74 * MB, rel=0.1)] * 4
    )


@linux
def test_reuse_that_cannot_be_followed_gives_a_lower_bound():
    kept = blocks(208, 20)[::1000]
    tracemalloc.start()
    try:
        with measure() as result:
            kept.append(0)
    finally:
        tracemalloc.stop()
    assert result.unseen["peak_memory"] > 15 * MB


@linux
def test_brief_windows_do_not_visit_the_heap(monkeypatch):
    kept, cpu_seconds, reads = blocks(100_000, 50)[::100], [1e6], []
    monkeypatch.setattr(this_process(), "_parts", {})
    monkeypatch.setattr(recycled, "time", SimpleNamespace(process_time=lambda: cpu_seconds[0]))
    monkeypatch.setattr(recycled.Stamps, "_remove_spoilt", lambda self: reads.append(1) or 0)

    def visits():
        reads.clear()
        with measure():
            pass
        return len(reads)

    assert visits() and min(visits() for _ in range(3)) == 0
    cpu_seconds[0] += 0.01
    assert visits() and kept


def python(code):
    subprocess.run([sys.executable, "-S", "-c", code], check=True)


@linux
def test_a_brief_childs_peak_beside_a_larger_parent_and_after_a_larger_child():
    ballast, peaks = b"x" * (60 * MB), []
    for megabytes in (50, 0, 20, 20):
        with measure() as result:
            python(f"import os; x = b'x' * {megabytes * MB}; os._exit(0)")
        peaks.append(exactly(result))
    assert peaks[1] < 8 * MB < len(ballast)
    assert [peak - peaks[1] for peak in peaks] == [about(50), 0, about(20), about(20)]
    assert os.system is sys.modules["posix"].system  # and no longer wrapped


@linux
def test_children_add_up_only_while_they_live_together():
    code = f"x = b'x' * {20 * MB}; print(flush=True); open(0).read()"
    start = [sys.executable, "-S", "-c", code]
    with measure() as in_turn:
        spike(20)
        for _ in range(2):
            subprocess.run(start, input=b"", capture_output=True)
    with measure() as together:
        both = [subprocess.Popen(start, stdin=-1, stdout=-1) for _ in range(2)]
        for child in both:
            child.stdout.readline()
        with measure() as idle:
            pass
        for child in both:
            child.communicate()
    assert 20 * MB < exactly(in_turn) < 30 * MB and exactly(idle) == about(0)
    assert exactly(together) == pytest.approx(2 * in_turn.peak_memory, abs=4 * MB)


@not_on_windows
def test_a_living_workers_spike_under_an_earlier_one():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(spike, [70])
        with measure() as result:
            pool.apply(spike, [40, 0.1 if sys.platform == "linux" else 1])
    assert result.peak_memory == pytest.approx(40 * MB, abs=8 * MB)
    assert ("lower-bound" in codes(result)) == (sys.platform != "linux")


@linux
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_counts_what_it_takes_and_not_its_parents_memory():
    ballast, peaks = b"x" * (100 * MB), []
    for megabytes in (0, 40):
        with measure() as result:
            child = multiprocessing.get_context("fork").Process(target=spike, args=[megabytes])
            child.start()
            child.join()
        peaks.append(exactly(result))
    assert peaks[0] < len(ballast) / 5 and peaks[1] - peaks[0] == pytest.approx(40 * MB, rel=0.2)


def test_other_systems_sample_and_say_so(monkeypatch):
    monkeypatch.setattr(gauges, "own_gauge", gauges.ResidentSize)
    monkeypatch.setattr(this_process(), "_parts", {})
    with measure() as result:
        spike(60, 0.6)
    assert result.peak_memory == about(60) and "lower-bound" in codes(result)


@linux
def test_a_sampled_peak_is_bounded_by_the_record_and_by_page_faults(monkeypatch):
    monkeypatch.setattr(gauges, "own_gauge", gauges.ResidentSize)
    monkeypatch.setattr(gauges, "_COUNTS_EVERY_PAGE", True)
    monkeypatch.setattr(this_process(), "_parts", {})
    level = gauges.ResidentSize().reset()
    monkeypatch.setattr(gauges, "lifetime_peak", lambda: level)
    with measure() as record:
        level += 500 * MB
    with measure() as later:
        pass
    assert record.peak_memory == about(500) and record.unseen["peak_memory"] == 0
    assert later.peak_memory + later.unseen["peak_memory"] == about(0)


@pytest.mark.parametrize("kind", ["log records", "warnings", "output"])
def test_what_pytest_captures_is_named(kind, caplog, recwarn, capsys):
    warnings.simplefilter("always")
    emit = {"log records": logging.getLogger("a").error, "warnings": warnings.warn, "output": print}
    with measure() as few:
        emit[kind]("x" * 400)
    with measure() as many:
        for _ in range(3000):
            emit[kind]("x" * 400)
    (warning,) = (each for each in many.warnings if each.code == "captured")
    assert kind in warning and "captured" not in codes(few)
    assert len(caplog.records) + len(recwarn) + capsys.readouterr().out.count("\n") == 3001


@linux
def test_marked_bodies_under_a_budget(project):
    project.tests("""
        import gc, json, subprocess, sys
        TEXT, kept = json.dumps([{"id": i, "name": f"n{i}"} for i in range(100_000)]), []
        pytestmark = pytest.mark.energy(max_memory="15 MB")

        @pytest.fixture
        def garbage():
            ring = [b"x" * 40_000_000]
            ring.append(ring)

        def test_garbage(garbage):
            first = b"x" * 10_000_000
            gc.collect()
            hold(10)

        def test_loads(): kept.append(json.loads(TEXT)[::1000])
        def test_loads_again(): json.loads(TEXT)
        def test_child(): subprocess.run([sys.executable, "-S", "-c", "pass"])
        def test_large_child(): subprocess.run([sys.executable, "-S", "-c", "b'x' * 20_000_000"])
    """)
    project.run("--energy-report=out.json")
    results = {result["id"].partition("::test_")[2]: result for result in project.results()}
    verdicts = {name: result["checks"]["max_memory"]["verdict"] for name, result in results.items()}
    assert verdicts == dict.fromkeys(results, "regressed") | {"child": "pass"}
    assert results["garbage"]["peak_memory"] == about(20)
    assert results["loads_again"]["peak_memory"] == about(results["loads"]["peak_memory"] / MB)


def test_memory_can_be_left_out():
    with measure(memory=False) as result:
        pass
    assert result.peak_memory is None


class Cuda:
    """The part of `torch.cuda` that a window uses."""

    def __init__(self):
        self.level = self.peak = self.waits = 0

    def allocate(self, size):
        self.level += size
        self.peak = max(self.peak, self.level)

    def is_initialized(self):
        return True

    def device_count(self):
        return 2

    def memory_reserved(self, index):
        return index == 1

    def memory_allocated(self, index):
        return self.level

    def max_memory_allocated(self, index):
        return self.peak

    def reset_peak_memory_stats(self, index):
        self.peak = self.level

    def synchronize(self, index):
        assert index == 1, "waiting on an unused GPU would create a context on it"
        self.waits += 1


@pytest.mark.parametrize("backend", ["cuda", "xpu"])
def test_torchs_allocator_nested_and_synchronised(monkeypatch, backend):
    cuda = Cuda()
    cuda.allocate(1000)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(**{backend: cuda}))
    with measure() as outer:
        cuda.allocate(500)
        cuda.allocate(-500)
        with measure() as inner:
            cuda.allocate(70)
    assert (outer.peak_gpu_memory, inner.peak_gpu_memory, cuda.waits) == (500, 70, 4)


class TwoGpus(Cuda):
    """Each device has its own account, and `empty_cache` gives back what is not in use."""

    def __init__(self):
        self.gpus, self.reserved = [Cuda(), Cuda()], [0, 0]

    def spike(self, index, size):
        self.gpus[index].allocate(size)
        self.gpus[index].allocate(-size)
        self.reserved[index] = size

    def empty_cache(self):
        self.reserved = [0, 0]

    def memory_reserved(self, index):
        return self.reserved[index]

    def memory_allocated(self, index):
        return self.gpus[index].level

    def max_memory_allocated(self, index):
        return self.gpus[index].peak

    def reset_peak_memory_stats(self, index):
        self.gpus[index].reset_peak_memory_stats(index)


@pytest.mark.parametrize("erase", [lambda c: c.reset_peak_memory_stats(1), TwoGpus.empty_cache])
def test_the_program_cannot_erase_a_gpus_peak(monkeypatch, erase):
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=(cuda := TwoGpus())))
    with measure() as first:
        cuda.spike(1, 8000)
        erase(cuda)
    with measure() as second:
        cuda.spike(1, 5)
    assert (first.peak_gpu_memory, second.peak_gpu_memory) == (8000, 5)
    assert cuda.reset_peak_memory_stats.__func__ is TwoGpus.reset_peak_memory_stats


@pytest.mark.parametrize("backend", ["cuda", "xpu"])
@pytest.mark.parametrize("way", ["_accelerator_resetPeakStats", "_{}_resetPeakMemoryStats"])
def test_every_way_in_torch_to_reset_a_peak_is_seen(monkeypatch, backend, way):
    gpus = TwoGpus()
    names = "_accelerator_resetPeakStats", f"_{backend}_resetPeakMemoryStats"
    resets = dict.fromkeys(names, gpus.reset_peak_memory_stats)
    torch = SimpleNamespace(_C=SimpleNamespace(**resets), **{backend: gpus})
    monkeypatch.setitem(sys.modules, "torch", torch)
    with measure() as result:
        gpus.spike(1, 8000)
        getattr(torch._C, way.format(backend))(1)
    assert (result.peak_gpu_memory, vars(torch._C)) == (8000, resets)
    assert "peak_gpu_memory" not in result.unseen


def test_torchs_own_accelerator_module_resets_through_the_hook(monkeypatch):
    torch = pytest.importorskip("torch", minversion="2.10")
    monkeypatch.setattr(torch, "cuda", gpus := TwoGpus())
    monkeypatch.setattr(torch._C, "_accelerator_isAllocatorInitialized", lambda: True)
    monkeypatch.setattr(torch._C, "_accelerator_resetPeakStats", gpus.reset_peak_memory_stats)
    with measure() as result:
        gpus.spike(1, 8000)
        torch.accelerator.reset_peak_memory_stats(1)
    assert (result.peak_gpu_memory, gpus.max_memory_allocated(1)) == (8000, 0)


@pytest.mark.parametrize("backend", ["mtia", "npu"])
def test_torchs_other_devices_are_waited_for(monkeypatch, backend):
    waits = []
    device = SimpleNamespace(is_initialized=lambda: True, synchronize=lambda: waits.append(1))
    added = SimpleNamespace(_get_privateuse1_backend_name=lambda: "npu")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(_C=added, **{backend: device}))
    with measure(memory=False):
        pass
    assert len(waits) == 2


@linux
def test_taking_memory_adds_no_page_faults():
    """They were most of the joules of code that reuses a large block, as a convolution does."""
    code = """
import resource
from pytest_energy import measure

def faults(memory):
    with measure(sources="estimate", memory=memory) as m:
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        block = b"x" * 9_000_000
        del block
        count = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
    return count, m.peak_memory or 0

for memory in (False, True):
    print(*[faults(memory) for _ in range(5)][-1])"""
    without, _, with_memory, peak = map(int, check_output([sys.executable, "-c", code]).split())
    assert with_memory < without + 100  # the block has 2,200 pages
    assert peak == about(9)


@linux
def test_free_memory_that_is_not_reused_does_not_count():
    heap.steady()
    kept = [b"x" * (size * MB) for size in (20, 1, 10, 1)]
    del kept[::2]
    with measure() as outer:
        with measure() as empty:
            pass
        with measure() as inner:
            spike(8)
    assert [m.peak_memory for m in (empty, inner, outer)] == [about(0), about(8), about(8)]
