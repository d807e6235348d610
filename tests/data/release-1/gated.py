"""The tests behind baseline.json and journal.jsonl. They need no torch."""

import os

import pytest
from load import hold, spend

WORK = float(os.environ.get("WORK", 1))


def test_plain(energy):
    energy(spend, 1 * WORK)


@pytest.mark.parametrize("joules", [2, 3])
def test_parametrized(energy, joules):
    energy(spend, joules * WORK)


def test_named(energy):
    energy.benchmark(lambda: spend(4 * WORK) or hold(5), name="held")


def test_last(energy):
    if os.environ.get("KILLED"):
        os._exit(9)
    energy(spend, 5 * WORK)
