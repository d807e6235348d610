import multiprocessing
import sys
import time
from types import SimpleNamespace

import pytest

from pytest_energy import benchmark, measure
from pytest_energy.measuring import gauges, memory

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
    monkeypatch.setattr(memory, "_trackers", {})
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
