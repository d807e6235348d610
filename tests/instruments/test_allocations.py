"""Small memory, and leaks."""

import ctypes
import functools
import gc
import itertools
import logging
import tracemalloc
import warnings
from collections import deque

import numpy as np
import pytest
from repositories import REPORT

from pytest_energy import benchmark
from pytest_energy.instruments.memory import heap


def quickly(function, **options):
    result = benchmark(function, min_time=0, sources="estimate", **options)
    assert not tracemalloc.is_tracing() and gc.get_freeze_count() < 1000
    return result


@pytest.mark.parametrize("make", [bytes, lambda size: np.ones(size, "u1")])
def test_the_peak_of_a_call_is_exact_and_leaves_out_its_setup(make):
    result = quickly(lambda _: make(200_000), setup=lambda: bytes(10**6))
    assert result.peak_allocated == pytest.approx(200_000, abs=3000)
    assert result.leaked_bytes == 0 and len(result.value) == 200_000


@pytest.mark.parametrize("make", [bytearray, lambda size: np.ones(size, "u1")])
def test_a_leak(monkeypatch, make):
    monkeypatch.setattr("pytest_energy.instruments.allocations._PATIENCE_SECONDS", 0.05)
    kept = []
    assert quickly(lambda: kept.append(make(5000))).leaked_bytes == pytest.approx(5000, rel=0.15)


@pytest.mark.skipif(not heap.glibc(), reason="it asks glibc")
@pytest.mark.parametrize(("size", "touched"), [(64_000, False), (64_000, True), (700, True)])
def test_a_leak_in_c(monkeypatch, size, touched):
    monkeypatch.setattr("pytest_energy.instruments.allocations._PATIENCE_SECONDS", 600)
    monkeypatch.setattr("pytest_energy.instruments.allocations._MOST_LOST_BYTES", 500 * size)
    libc, lost = heap.glibc(), (ctypes.c_void_p * 10**6)()
    count = itertools.count()

    def lose():
        sum(range(2000))
        lost[next(count)] = block = libc.malloc(size)
        ctypes.memset(block, 1, size if touched else 0)

    assert quickly(lose).leaked_bytes == pytest.approx(size, rel=0.15)
    for block in lost[: next(count)]:
        libc.free(block)
    assert quickly(lambda: libc.free(libc.malloc(size))).leaked_bytes == 0


def cycle():
    ring = [bytes(5000)]
    ring.append(ring)


@pytest.mark.parametrize("full", [False, True])
def test_what_is_bounded_is_no_leak(full):
    keys, cached = itertools.count(), functools.lru_cache(300)(lambda key: bytearray(5000))
    recent = deque(range(10**5 * full), maxlen=10**5 if full else 300)
    assert quickly(lambda: cached(next(keys))).leaked_bytes == 0
    if full:
        recent.extend(bytearray(100) for _ in range(10**5))
    assert quickly(lambda: recent.append(bytearray(100))).leaked_bytes == 0
    assert quickly(cycle).leaked_bytes == 0


def test_the_log_records_and_warnings_that_pytest_keeps_are_no_leak(caplog, recwarn):
    def noisy():
        logging.getLogger("noisy").warning("%s", "x" * 1000 + str(len(caplog.records)))
        warnings.warn("x" * 1000 + str(len(recwarn)), DeprecationWarning, stacklevel=1)

    warnings.simplefilter("always")
    assert quickly(noisy).leaked_bytes == 0
    logged, warned = len(caplog.records), len(recwarn)
    noisy()
    assert (len(caplog.records), len(recwarn)) == (logged + 1, warned + 1)


def test_code_that_uses_tracemalloc_works():
    def own_use():
        tracemalloc.start()
        data = bytes(100_000)
        assert tracemalloc.get_traced_memory()[0] >= len(data)
        tracemalloc.stop()

    result = quickly(own_use)
    assert result.rounds > 1 and (result.peak_allocated, result.leaked_bytes) == (None, None)
    assert "tracemalloc" in [warning.code for warning in result.warnings]


def test_both_are_gated_by_default(project):
    tests = """
        from pytest_energy.instruments import allocations
        allocations._PATIENCE_SECONDS = 0.05
        kept = []
        def test_more(energy): energy(lambda: spend(1) or bytes({size}))

        @pytest.mark.energy(max_leak="1 kB")
        def test_leak(energy): energy(lambda: kept.append(spend(1) or {leak}))
    """
    project.tests(tests.format(size=200_000, leak="None"))
    project.run("--energy-save=base.json").assert_outcomes(passed=2)
    project.tests(tests.format(size=300_000, leak="bytearray(5000)"))
    result = project.run("--energy-baseline=base.json", REPORT, "-k", "more")
    result.stdout.fnmatch_lines(["Peak allocated grew from 19? KiB to 29? KiB*"])
    project.run("--energy", "-k", "leak").stdout.fnmatch_lines(
        ["Leak of * is over its budget of * (max_leak)."]
    )


def test_the_attribute_names_that_python_caches_are_no_leak(monkeypatch):
    monkeypatch.setattr("pytest_energy.instruments.allocations._PATIENCE_SECONDS", 1e-9)
    monkeypatch.setattr("pytest_energy.instruments.allocations._LARGEST_FIRST_BATCH", 1)
    kinds, keys = [type("Visitor", (), {}) for _ in range(1000)], itertools.count()

    def visit():
        for _ in range(15):
            key = next(keys)
            getattr(kinds[key % 1000], f"visit_{key:080}", None)

    monkeypatch.setattr(
        "pytest_energy.instruments.allocations.Allocations._only_replaces", lambda self: False
    )
    assert quickly(visit).leaked_bytes == 0
