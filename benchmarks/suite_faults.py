"""A pytest plugin that plants ten faults in the workloads. None changes an operation count.

An energy fault copies arrays for half as long as the call took. A memory fault holds an array as
large as the call's own peak, which it reads from the results of an unchanged run.
"""

import json
import os
import re
import time
from functools import wraps
from pathlib import Path

import numpy as np
import pytest

FAULTS = {
    r"test_conv.py::test_forward\[lean-cp-": "max_ratio",
    r"test_conv.py::test_forward\[lean-tucker-": "max_memory_ratio",
    r"test_conv.py::test_training_step\[lean-tt-": "max_ratio",
    r"test_conv.py::test_training_step\[tltorch-cp-": "max_memory_ratio",
    r"test_linear.py::test_forward\[lean-svd-": "max_ratio",
    r"test_linear.py::test_training_step\[lean-tucker-": "max_ratio",
    r"test_ttr1.py::test_ttr1\[modes-": "max_ratio",
    r"test_sparse_cp.py::test_iteration\[apr-.*-fused": "max_ratio",
    r"test_sparse_cp.py::test_iteration\[als-.*-fused": "max_memory_ratio",
    r"test_backprop.py::test_iteration\[": "max_ratio",
}
"""Each fault's tests, and the budget that they should break."""
_SOURCE, _TARGET = np.ones(4096), np.ones(4096)


def dearer(function):
    @wraps(function)
    def call():
        began = time.thread_time()
        result = function()
        until = began + 1.5 * (time.thread_time() - began)
        while time.thread_time() < until:
            np.copyto(_TARGET, _SOURCE)
        return result

    return call


def hungrier(function, size):
    def call():
        held = np.ones(size, np.uint8)
        return function(), held.size

    return lambda: call()[0]


@pytest.fixture(autouse=True)
def _planted(request, monkeypatch):
    from pytest_energy import EnergyFixture

    test = request.node.nodeid
    budget = next((name for where, name in FAULTS.items() if re.search(where, test)), None)
    if not budget:
        return
    results = json.loads(Path(os.environ["UNCHANGED_RESULTS"]).read_bytes())["results"]
    peak = next(result["peak_memory"] for result in results if result["id"] == test)
    benchmark = EnergyFixture.benchmark

    def with_fault(self, function, **options):
        faulty = dearer(function) if budget == "max_ratio" else hungrier(function, peak)
        return benchmark(self, faulty, **options)

    monkeypatch.setattr(EnergyFixture, "benchmark", with_fault)
