import multiprocessing
import sys
import time
from subprocess import check_output
from types import SimpleNamespace

import pytest
from simulators import not_on_windows

from pytest_energy import benchmark, measure
from pytest_energy.instruments.memory import gauges, heap
from pytest_energy.sources.shared_state import this_process

MB = 10**6
linux = pytest.mark.skipif(sys.platform != "linux", reason="exact peaks need Linux")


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


@linux
def test_a_benchmarks_peak_does_not_depend_on_holes_in_the_heap():
    def growing():
        for size in (6, 7, 8, 9):
            spike(size)

    benchmark(growing, min_time=0, rounds=1)
    blocks = [b"x" * (size * MB) for size in (9, 1, 8, 1, 7, 1, 6, 1)]
    del blocks[::2]
    assert benchmark(growing, min_time=0, rounds=1).peak_memory == about(9)


@not_on_windows
def test_child_processes_are_sampled():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(spike, [1])
        with measure() as result:
            pool.apply(spike, [60, 1.0])
    assert result.peak_memory == pytest.approx(60 * MB, abs=8 * MB)
    assert any("lower bound" in warning for warning in result.warnings)


@linux
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_fork_does_not_count_its_parents_memory():
    ballast = b"x" * (100 * MB)
    with measure() as result:
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[0.3])
        child.start()
        child.join()
    assert result.peak_memory < len(ballast) / 3


def test_other_systems_sample_and_say_so(monkeypatch):
    monkeypatch.setattr(gauges, "own_gauge", gauges.ResidentSize)
    monkeypatch.setattr(this_process(), "_parts", {})
    with measure() as result:
        spike(60, 0.6)
    assert result.peak_memory == about(60)
    assert any("lower bound" in warning for warning in result.warnings)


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


def test_torchs_allocator_nested_and_synchronised(monkeypatch):
    cuda = Cuda()
    cuda.allocate(1000)
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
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
    blocks = [b"x" * (size * MB) for size in (20, 1, 10, 1)]
    del blocks[::2]
    with measure() as outer:
        with measure() as empty:
            pass
        with measure() as inner:
            spike(8)
    assert [m.peak_memory for m in (empty, inner, outer)] == [about(0), about(8), about(8)]
