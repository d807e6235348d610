"""A pytest plugin for the simulated machine, whose calls spend whole joules in microseconds.

No real processor draws that, so its counter would rightly be distrusted.
"""

import gc
import os
import sys

import pytest

from pytest_energy import stats
from pytest_energy.gate import paired
from pytest_energy.results.metrics import BUILT_IN
from pytest_energy.sources import odometer

odometer.highest_watts = lambda domain: 1e9

# Its wall time is the real machine's, so only a test that asks for it has that judged.
for metric in BUILT_IN.values():
    if metric.unit == "s":
        step = max(metric.least_step, float(os.environ.get("LEAST_WAIT", 1e9)))
        object.__setattr__(metric, "least_step", step)


def without_slight_waits(metric, old, ratio, tolerance, judge=paired.judge_ratio):
    is_slight = metric.unit == "s" and old * (ratio.value - 1) < metric.least_step
    return judge(metric, old, stats.ratio_interval(1, 0) if is_slight else ratio, tolerance)


paired.judge_ratio = without_slight_waits

# Its figures have no noise, and processes are most of what the tests cost.
paired.FEWEST_PAIRS = int(os.environ.get("FEWEST_PAIRS", 1))


def reach_all(job, code):
    for key in job.tests:
        job.finding(key).reached = "nobody looked"
    return []


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Only a test that asks for blame, profiles or reach waits for the processes that give it."""
    if "REACH" not in os.environ and (module := sys.modules.get("pytest_energy.plugin.comparing")):
        module.find_reach = reach_all
    is_wanted = "BLAME" in os.environ or session.config.getoption("energy_profile", False)
    if not is_wanted and (module := sys.modules.get("pytest_energy.refs.comparison")):
        module.RefComparison.explain = lambda self, tests: None


def pytest_unconfigure():
    """The collections at pytest's end and at Python's would take a tenth of each run."""
    gc.freeze()
