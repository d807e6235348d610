"""A pytest plugin for the simulated machine, whose calls spend whole joules in microseconds.

No real processor draws that, so its counter would rightly be distrusted.
"""

import os

from pytest_energy.results.metrics import BUILT_IN
from pytest_energy.sources import odometer

odometer.highest_watts = lambda domain: 1e9

# Its wall time is the real machine's, so only a test that asks for it has that judged.
for metric in BUILT_IN.values():
    if metric.unit == "s":
        step = max(metric.least_step, float(os.environ.get("LEAST_WAIT", 1e9)))
        object.__setattr__(metric, "least_step", step)
